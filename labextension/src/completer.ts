import { Notification } from '@jupyterlab/apputils';
import {
  CompletionHandler,
  IInlineCompletionContext,
  IInlineCompletionItem,
  IInlineCompletionList,
  IInlineCompletionProvider
} from '@jupyterlab/completer';
import { NotebookPanel } from '@jupyterlab/notebook';
import { ServerConnection } from '@jupyterlab/services';

import { IPiece, stream } from './api';
import { ModelChoice } from './choice';
import { codeAbove, isCode } from './notebook';

const NOTHING = { items: [] };

/** Suggests the rest of the line. It asks the Jupyter server, so a busy kernel does not hold it up. */
export class LineCompleter implements IInlineCompletionProvider {
  readonly identifier = 'jupyter-llm:inline';
  readonly name = 'Language Models';
  // It is enabled, as it asks nothing until a model is chosen. The first request may wait for a load.
  readonly schema = { default: { enabled: true, autoFillInMiddle: true, debouncerDelay: 0, timeout: 60000 } };

  private _abort = new AbortController();
  private _rest: { text: string; pieces: AsyncGenerator<IPiece> } | null = null;
  private _lastProblem = '';

  constructor(
    private readonly _server: ServerConnection.ISettings,
    private readonly _choice: ModelChoice
  ) {}

  async fetch({ text, offset }: CompletionHandler.IRequest, { widget }: IInlineCompletionContext): Promise<IInlineCompletionList> {
    this._abort.abort();
    const model = this._choice.get('completionModel');
    const notebook = widget instanceof NotebookPanel ? widget.content : null;
    const cell = notebook?.activeCell;
    if (!model || (cell && !isCode(cell.model))) {
      return NOTHING;
    }
    const abort = (this._abort = new AbortController());
    if (cell) {
      // Not every keystroke brings another request, but each one outdates this.
      const cancel = (): void => abort.abort();
      queueMicrotask(() => cell.model.sharedModel.changed.connect(cancel));
      abort.signal.addEventListener('abort', () => cell.model.sharedModel.changed.disconnect(cancel));
    }
    const after = text.slice(offset);
    const body = { model, before: text.slice(0, offset), after, cells: cell ? codeAbove(notebook, cell) : [] };
    const pieces = stream(this._server, 'complete', body, abort.signal);
    try {
      const item = await this._firstOf(pieces, after.split('\n')[0].trim());
      this._lastProblem = '';
      return item.insertText ? { items: [item] } : NOTHING;
    } catch (error) {
      this._report(error as Error, abort.signal);
      return NOTHING;
    }
  }

  async *stream(): AsyncGenerator<{ response: IInlineCompletionItem }> {
    const { signal } = this._abort;
    let { text, pieces } = this._rest!;
    try {
      for await (const piece of pieces) {
        text += piece.text ?? '';
        yield { response: { insertText: text } };
      }
    } catch (error) {
      this._report(error as Error, signal);
    }
  }

  /** In the middle of a line it waits for all of it, to leave out what already follows the cursor. */
  private async _firstOf(pieces: AsyncGenerator<IPiece>, restOfLine: string): Promise<IInlineCompletionItem> {
    let text = '';
    for (let next = await pieces.next(); !next.done; next = await pieces.next()) {
      text += next.value.text ?? '';
      if (!restOfLine && text.trim()) {
        this._rest = { text, pieces };
        return { insertText: text, isIncomplete: true, token: this.identifier };
      }
    }
    const repeated = restOfLine ? text.lastIndexOf(restOfLine) : -1;
    return { insertText: repeated >= 0 ? text.slice(0, repeated) : text.trimEnd() };
  }

  private _report({ message }: Error, signal: AbortSignal): void {
    if (!signal.aborted && message !== this._lastProblem) {
      this._lastProblem = message;
      Notification.warning(`Inline completion: ${message}`, { autoClose: 10000 });
    }
  }
}
