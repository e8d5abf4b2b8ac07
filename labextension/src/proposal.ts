import { unifiedMergeView } from '@codemirror/merge';
import { Cell } from '@jupyterlab/cells';
import { CodeEditor, IEditorServices } from '@jupyterlab/codeeditor';
import { PanelLayout, Widget } from '@lumino/widgets';

import { IPiece } from './api';
import { button, element, muted, problem } from './dom';

/** The part of a cell that was asked about, in the source as it was then. */
export interface ISubject {
  source: string;
  start: number;
  end: number;
}

const shown = new WeakMap<Cell, Proposal>();

/** A model's answer under a cell: an explanation, or a change to accept or reject. It is not saved in the notebook. */
export class Proposal extends Widget {
  readonly abort = new AbortController();

  private readonly _close = button('jp-mod-styled jp-mod-reject', 'Stop', () => this._leave(), 'Stop');
  private readonly _body = element('div', '', muted('Loading the model and reading the cell…'));
  private _editor: CodeEditor.IEditor | null = null;

  constructor(
    private readonly _cell: Cell,
    title: string,
    private readonly _editors: IEditorServices
  ) {
    super();
    this.addClass('jp-llm-proposal');
    this.node.setAttribute('role', 'region');
    this.node.setAttribute('aria-label', title);
    this.node.dataset.lmSuppressShortcuts = 'true'; // or the notebook would take Enter from our buttons
    this.node.append(element('div', 'jp-llm-row', element('b', '', title), this._close), this._body);
    this.node.addEventListener('keydown', event => event.key === 'Escape' && this._leave());
    shown.get(_cell)?.dispose();
    shown.set(_cell, this);
    const layout = _cell.layout as PanelLayout;
    layout.insertWidget(layout.widgets.findIndex(widget => widget.hasClass('jp-Cell-inputWrapper')) + 1, this);
    this._close.focus();
  }

  /** Without a `subject` to change, the answer is only shown. */
  async follow(pieces: AsyncGenerator<IPiece>, subject: ISubject | null): Promise<void> {
    const text = element('div', 'jp-llm-text');
    try {
      for await (const { text: more, result, warnings } of pieces) {
        text.append(more ?? '');
        this._body.replaceChildren(text);
        if (result !== undefined && subject) {
          this._offer(subject, result);
        }
        this._body.append(...(warnings ?? []).map(muted));
      }
    } catch (error) {
      this._body.replaceChildren(problem((error as Error).message));
    }
    const label = this._editor ? 'Reject' : 'Close';
    this._close.textContent = label;
    this._close.setAttribute('aria-label', label);
  }

  dispose(): void {
    this.abort.abort();
    this._editor?.model.dispose();
    this._editor?.dispose();
    super.dispose();
  }

  private _offer(subject: ISubject, replacement: string): void {
    const { source, start, end } = subject;
    const changed = source.slice(0, start) + replacement + source.slice(end);
    if (changed === source) {
      this._body.replaceChildren(muted('The model changed nothing. Say more with Edit, or choose a larger model.'));
      return;
    }
    const host = element('div', '');
    this._body.replaceChildren(host);
    const model = new CodeEditor.Model({ mimeType: this._cell.model.mimeType });
    model.sharedModel.setSource(changed);
    const extensions = [unifiedMergeView({ original: source, mergeControls: false, gutter: false })];
    this._editor = this._editors.factoryService.newInlineEditor({ host, model, extensions, config: { readOnly: true } });
    const accept = button('jp-mod-styled jp-mod-accept', 'Accept', () => this._accept(subject, replacement), 'Accept');
    this._close.before(accept);
    if (this.node.contains(document.activeElement)) {
      accept.focus();
    }
  }

  private _accept({ source, start, end }: ISubject, replacement: string): void {
    const { sharedModel } = this._cell.model;
    if (sharedModel.getSource() !== source) {
      this._body.append(problem('The cell has changed since you asked, so this no longer fits it. Ask again.'));
      return;
    }
    // Yjs would join it with typing that is close in time.
    const { undoManager } = sharedModel as { undoManager?: { stopCapturing(): void } };
    undoManager?.stopCapturing();
    sharedModel.updateSource(start, end, replacement);
    undoManager?.stopCapturing();
    this._leave();
  }

  private _leave(): void {
    this.dispose();
    if (this._cell.inputHidden || !this._cell.editor?.host.offsetParent) {
      this._cell.node.focus();
    } else {
      this._cell.editor.focus();
    }
  }
}
