import { Notebook } from '@jupyterlab/notebook';

const PROMPT = /^\s*%%(chat|llm_map|llm_tokens)(\s|$)/;
const MARKDOWN = 'text/x-ipythongfm';

/** Cells that hold a prompt are highlighted as Markdown. */
export function highlightPrompts(notebook: Notebook): void {
  const watched = new WeakSet<object>();
  const update = (): void => {
    for (const cell of notebook.model?.cells ?? []) {
      if (cell.type !== 'code' || watched.has(cell)) {
        continue;
      }
      const apply = (): void => {
        if (PROMPT.test(cell.sharedModel.getSource())) {
          cell.mimeType = MARKDOWN;
        } else if (cell.mimeType === MARKDOWN) {
          cell.mimeType = notebook.codeMimetype;
        }
      };
      watched.add(cell);
      cell.contentChanged.connect(apply);
      // The notebook resets every cell's language when it hears from its kernel.
      cell.mimeTypeChanged.connect(() => queueMicrotask(apply));
      apply();
    }
  };
  notebook.modelContentChanged.connect(update);
  update();
}
