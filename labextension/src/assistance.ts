import { JupyterFrontEnd } from '@jupyterlab/application';
import { InputDialog, showErrorMessage } from '@jupyterlab/apputils';
import { Cell } from '@jupyterlab/cells';
import { IEditorServices } from '@jupyterlab/codeeditor';
import { INotebookTracker, NotebookActions, NotebookPanel } from '@jupyterlab/notebook';
import { bugIcon, editIcon, infoIcon } from '@jupyterlab/ui-components';

import { stream } from './api';
import { ModelChoice } from './choice';
import { codeAbove, errorOf } from './notebook';
import { ISubject, Proposal } from './proposal';

type Action = 'fix' | 'explain' | 'edit';
const ACTIONS = [
  { action: 'fix', verb: 'Fix', label: 'Fix Failed Cell', icon: bugIcon },
  { action: 'explain', verb: 'Explain', label: 'Explain Cell or Selection', icon: infoIcon },
  { action: 'edit', verb: 'Edit', label: 'Edit Cell or Selection…', icon: editIcon }
] as const;

/** The selection, or else the whole cell. One of several lines takes in the first line's indentation. */
function subjectOf(cell: Cell, action: Action): ISubject {
  const source = cell.model.sharedModel.getSource();
  const { editor } = cell;
  if (action !== 'fix' && editor) {
    const selection = editor.getSelection();
    const [start, end] = [selection.start, selection.end].map(position => editor.getOffsetAt(position)).sort((a, b) => a - b);
    if (start < end) {
      const line = source.slice(0, start).lastIndexOf('\n') + 1;
      return { source, start: source.slice(line, start).trim() ? start : line, end };
    }
  }
  return { source, start: 0, end: source.length };
}

function applies(action: Action, cell: Cell | null): boolean {
  if (!cell || (action !== 'explain' && cell.readOnly)) {
    return false;
  }
  return action !== 'fix' || errorOf(cell.model) !== '';
}

/** Adds Fix, Explain and Edit, and returns their commands. None of them runs anything. */
export function addAssistance(app: JupyterFrontEnd, tracker: INotebookTracker, editors: IEditorServices, choice: ModelChoice): string[] {
  const assist = async ({ content: notebook }: NotebookPanel, cell: Cell, action: Action, verb: string): Promise<void> => {
    const subject = subjectOf(cell, action);
    const model = await choice.forEditing();
    if (!model) {
      return;
    }
    let instruction: string | null = '';
    if (action === 'edit') {
      instruction = (await InputDialog.getText({ title: 'What should change?', okLabel: 'Ask' })).value;
      if (!instruction?.trim()) {
        return;
      }
    }
    const code = subject.source.slice(subject.start, subject.end);
    const task = {
      model,
      action,
      code,
      instruction,
      cell: code === subject.source ? '' : subject.source,
      language: cell.model.type === 'code' ? notebook.model?.defaultKernelLanguage || 'python' : cell.model.type,
      error: errorOf(cell.model),
      cells: codeAbove(notebook, cell)
    };
    const proposal = new Proposal(cell, `${verb} · ${model}`, editors);
    const pieces = stream(app.serviceManager.serverSettings, 'assist', task, proposal.abort.signal);
    await proposal.follow(pieces, action === 'explain' ? null : subject);
  };

  const commands = ACTIONS.map(({ action, verb, label, icon }) => {
    const command = `jupyter-llm:${action}`;
    const isEnabled = (): boolean => Boolean(tracker.currentWidget?.isVisible) && applies(action, tracker.activeCell);
    app.commands.addCommand(command, {
      label,
      caption: `${label.replace('…', '')}, with a language model`,
      icon,
      isEnabled,
      isVisible: () => action !== 'fix' || isEnabled(),
      execute: () => assist(tracker.currentWidget!, tracker.activeCell!, action, verb).catch(error => showErrorMessage(`Cannot ${action}`, error))
    });
    return command;
  });
  const update = (): void => commands.forEach(command => app.commands.notifyCommandChanged(command));
  tracker.activeCellChanged.connect(update);
  NotebookActions.executed.connect(update);
  return commands;
}
