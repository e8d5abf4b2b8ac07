import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, Notification } from '@jupyterlab/apputils';
import { INotebookTracker, NotebookActions } from '@jupyterlab/notebook';
import { IStatusBar } from '@jupyterlab/statusbar';
import { LabIcon } from '@jupyterlab/ui-components';
import { Widget } from '@lumino/widgets';

import { highlightPrompts } from './highlight';
import { Sidebar } from './sidebar';

const icon = new LabIcon({
  name: 'jupyter-llm:chat',
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path class="jp-icon3" fill="#616161" fill-rule="evenodd" ' +
    'd="M4 3h16a2 2 0 0 1 2 2v11a2 2 0 0 1-2 2H9l-5 4v-4a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2zm2 4v2h12V7zm0 5v2h8v-2z"/></svg>'
});

/** Adds a cell and leaves it for the user to run: nothing here executes code. */
function insertCell(tracker: INotebookTracker | null, code: string): void {
  const notebook = tracker?.currentWidget?.content;
  if (!notebook) {
    Notification.info('Open a notebook first.', { autoClose: 3000 });
    return;
  }
  const active = notebook.activeCell?.model;
  if (active?.type !== 'code' || active.sharedModel.getSource()) {
    NotebookActions.insertBelow(notebook);
  }
  const loaded = notebook.widgets.some(cell => cell.model.sharedModel.getSource().includes('%load_ext jupyter_llm'));
  if (!loaded) {
    // In a cell of its own, as a cell magic must come first.
    notebook.activeCell?.model.sharedModel.setSource('%load_ext jupyter_llm');
    NotebookActions.insertBelow(notebook);
  }
  notebook.activeCell?.model.sharedModel.setSource(code);
  notebook.activate();
}

function activate(
  app: JupyterFrontEnd,
  tracker: INotebookTracker | null,
  palette: ICommandPalette | null,
  statusBar: IStatusBar | null,
  restorer: ILayoutRestorer | null
): void {
  const reveal = (): void => app.shell.activateById(sidebar.id);
  const sidebar = new Sidebar(app.serviceManager.serverSettings, code => insertCell(tracker, code), reveal);
  sidebar.title.icon = icon;
  sidebar.title.caption = 'Language Models';
  app.shell.add(sidebar, 'left', { rank: 450 });
  restorer?.add(sidebar, sidebar.id);

  const status = new Widget();
  status.addClass('jp-llm-status');
  status.node.append(sidebar.summary);
  statusBar?.registerStatusItem('jupyter-llm:status', { item: status, align: 'right', rank: 10 });

  const commands: [string, string, () => void][] = [
    ['show', 'Show Language Models', reveal],
    ['picker', 'Insert Model Picker', () => insertCell(tracker, '%llm_picker')],
    ['chat', 'Insert Chat Cell', () => insertCell(tracker, '%%chat\n')],
    ['monitor', 'Insert Model Monitor', () => insertCell(tracker, '%llm_monitor')],
    ['doctor', 'Insert Model Doctor', () => insertCell(tracker, '%llm_doctor')]
  ];
  for (const [name, label, execute] of commands) {
    app.commands.addCommand(`jupyter-llm:${name}`, { label, execute });
    palette?.addItem({ command: `jupyter-llm:${name}`, category: 'Language Models' });
  }

  tracker?.forEach(panel => highlightPrompts(panel.content));
  tracker?.widgetAdded.connect((_, panel) => highlightPrompts(panel.content));
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyter-llm:plugin',
  description: 'Shows devices, loaded models and available models.',
  autoStart: true,
  optional: [INotebookTracker, ICommandPalette, IStatusBar, ILayoutRestorer],
  activate
};

export default plugin;
