import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

/** Fields called `html` are rendered and escaped by the server, with the blocks that the magics use. */
export interface IRendered {
  html: string;
}

export interface IWorker extends IRendered {
  name: string;
  pid: number;
  where: string;
}

export interface IStatus {
  devices: IRendered;
  workers: IWorker[];
}

export interface IModel {
  name: string;
  detail: string;
  /** The cell that loads it; null if it is broken. */
  code: string | null;
}

/** A connection that is lost without a word would otherwise keep a request waiting for minutes. */
const TIMEOUT_MS: Record<string, number> = { status: 20000, workers: 20000 };
const SLOW_TIMEOUT_MS = 120000;

export async function call<T>(settings: ServerConnection.ISettings, route: string, body?: object): Promise<T> {
  const signal = AbortSignal.timeout(TIMEOUT_MS[route] ?? SLOW_TIMEOUT_MS);
  return (await (await request(settings, route, signal, body)).json()) as T;
}

/** One line of a streamed answer. All of it is plain text. */
export interface IPiece {
  text?: string;
  result?: string;
  warnings?: string[];
  error?: string;
}

/** Aborting the signal hangs up, which cancels the answer. */
export async function* stream(settings: ServerConnection.ISettings, route: string, body: object, signal: AbortSignal): AsyncGenerator<IPiece> {
  const reader = (await request(settings, route, signal, body)).body!.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split('\n');
    unfinished = lines.pop()!;
    for (const line of lines) {
      const piece = JSON.parse(line) as IPiece;
      if (piece.error) {
        throw new Error(piece.error);
      }
      yield piece;
    }
  }
}

async function request(settings: ServerConnection.ISettings, route: string, signal: AbortSignal, body?: object): Promise<Response> {
  const init = body ? { signal, method: 'POST', body: JSON.stringify(body) } : { signal };
  const url = URLExt.join(settings.baseUrl, 'jupyter-llm', route);
  const response = await ServerConnection.makeRequest(url, init, settings).catch(() => {
    throw new Error('The Jupyter server is not answering.');
  });
  if (response.status === 404) {
    throw new Error('The server extension is off. Run `jupyter server extension enable jupyter_llm.server.sidebar`.');
  }
  if (!response.ok) {
    throw await ServerConnection.ResponseError.create(response);
  }
  return response;
}
