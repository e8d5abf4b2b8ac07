import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IEditorServices } from '@jupyterlab/codeeditor';
import { ICompletionProviderManager } from '@jupyterlab/completer';
import { INotebookTracker } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { IStatusBar } from '@jupyterlab/statusbar';
import { LabIcon } from '@jupyterlab/ui-components';
import { Widget } from '@lumino/widgets';

import { addAssistance } from './assistance';
import { CellInserter } from './cells';
import { ModelChoice } from './choice';
import { LineCompleter } from './completer';
import { highlightPrompts } from './highlight';
import { sendOutlines } from './outline';
import { Sidebar } from './sidebar';

const ID = 'jupyter-llm:plugin';
const icon = new LabIcon({
  name: 'jupyter-llm:chat',
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path class="jp-icon3" fill="#616161" fill-rule="evenodd" ' +
    'd="M4 3h16a2 2 0 0 1 2 2v11a2 2 0 0 1-2 2H9l-5 4v-4a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2zm2 4v2h12V7zm0 5v2h8v-2z"/></svg>'
});

/** While a cell runs, the monitor shows a button for us to handle, as its kernel would not hear the click. */
async function unloadForMonitor(sidebar: Sidebar, { target }: MouseEvent): Promise<void> {
  if (target instanceof HTMLButtonElement && target.matches('.jp-llm-panel .jp-llm-unload')) {
    await sidebar.unload(target, target.dataset.name ?? '', Number(target.dataset.pid));
  }
}

async function activate(
  app: JupyterFrontEnd,
  registry: ISettingRegistry,
  editors: IEditorServices,
  completers: ICompletionProviderManager | null,
  tracker: INotebookTracker | null,
  palette: ICommandPalette | null,
  statusBar: IStatusBar | null,
  restorer: ILayoutRestorer | null
): Promise<void> {
  const server = app.serviceManager.serverSettings;
  const cells = new CellInserter(tracker);
  const choice = new ModelChoice(server, await registry.load(ID), () => cells.insert('%llm_picker'));
  const reveal = (): void => app.shell.activateById(sidebar.id);
  const sidebar = new Sidebar(server, code => cells.insert(code), reveal, choice);
  sidebar.title.icon = icon;
  sidebar.title.caption = 'Language Models';
  app.shell.add(sidebar, 'left', { rank: 450 });
  restorer?.add(sidebar, sidebar.id);
  document.addEventListener('click', event => unloadForMonitor(sidebar, event));

  const status = new Widget();
  status.addClass('jp-llm-status');
  status.node.append(sidebar.summary);
  statusBar?.registerStatusItem('jupyter-llm:status', { item: status, align: 'right', rank: 10 });

  const commands: [string, string, () => unknown][] = [
    ['show', 'Show Language Models', reveal],
    ['picker', 'Insert Model Picker', () => cells.insert('%llm_picker')],
    ['chat', 'Insert Chat Cell', () => cells.insert('%%chat\n')],
    ['monitor', 'Insert Model Monitor', () => cells.insert('%llm_monitor')],
    ['doctor', 'Insert Model Doctor', () => cells.insert('%llm_doctor')]
  ];
  for (const [name, label, execute] of commands) {
    app.commands.addCommand(`jupyter-llm:${name}`, { label, execute });
    palette?.addItem({ command: `jupyter-llm:${name}`, category: 'Language Models' });
  }

  completers?.registerInlineProvider(new LineCompleter(server, choice));
  if (tracker) {
    sendOutlines(tracker);
    for (const command of addAssistance(app, tracker, editors, choice)) {
      palette?.addItem({ command, category: 'Language Models' });
    }
  }
  tracker?.forEach(panel => highlightPrompts(panel.content));
  tracker?.widgetAdded.connect((_, panel) => highlightPrompts(panel.content));
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: 'Shows devices and models, and brings a model into the editor.',
  autoStart: true,
  requires: [ISettingRegistry, IEditorServices],
  optional: [ICompletionProviderManager, INotebookTracker, ICommandPalette, IStatusBar, ILayoutRestorer],
  activate
};

export default plugin;
