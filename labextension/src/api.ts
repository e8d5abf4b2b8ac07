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

export async function call<T>(settings: ServerConnection.ISettings, route: string, body?: object): Promise<T> {
  const init = body ? { method: 'POST', body: JSON.stringify(body) } : {};
  const response = await ServerConnection.makeRequest(URLExt.join(settings.baseUrl, 'jupyter-llm', route), init, settings);
  if (response.status === 404) {
    throw new Error('The server extension is off. Run `jupyter server extension enable jupyter_llm.server.sidebar`.');
  }
  if (!response.ok) {
    throw await ServerConnection.ResponseError.create(response);
  }
  return (await response.json()) as T;
}
