import { INotebookTracker, NotebookActions } from '@jupyterlab/notebook';
import { KernelMessage } from '@jupyterlab/services';
import { UUID } from '@lumino/coreutils';

import { outputOf } from './notebook';

const NEEDS_ORDER = /%%chat\b|%llm_history\b|run_cell_magic\(\s*['"]chat/;
const LONGEST_OUTPUT = 100000;

/**
 * Tells the kernel where a chat cell stands, just before that cell is queued.
 *
 * The messages are sent by hand: a `Comm` may go through a subshell, and so arrive out of turn.
 */
export function sendOutlines(tracker: INotebookTracker): void {
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => {
    const source = cell.model.sharedModel.getSource();
    const kernel = tracker.find(panel => panel.content === notebook)?.sessionContext.session?.kernel;
    if (!kernel || !NEEDS_ORDER.test(source)) {
      return;
    }
    const withContent = /--notebook\b/i.test(source) ? notebook.widgets.indexOf(cell) : 0;
    const cells = notebook.widgets.map(({ model }, index): Record<string, string> => {
      const id = model.sharedModel.getId();
      if (index >= withContent) {
        return { id };
      }
      return { id, type: model.type, source: model.sharedModel.getSource(), output: outputOf(model).slice(-LONGEST_OUTPUT) };
    });
    const comm = { comm_id: UUID.uuid4(), data: {} };
    const common = { channel: 'shell', session: kernel.clientId, username: kernel.username } as const;
    const content = { ...comm, target_name: 'jupyter_llm.outline', data: { cell: cell.model.sharedModel.getId(), cells } };
    kernel.sendShellMessage(KernelMessage.createMessage<KernelMessage.ICommOpenMsg<'shell'>>({ ...common, msgType: 'comm_open', content }));
    kernel.sendShellMessage(KernelMessage.createMessage<KernelMessage.ICommCloseMsg<'shell'>>({ ...common, msgType: 'comm_close', content: comm }));
  });
}
