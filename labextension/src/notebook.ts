import { Cell, CodeCellModel, ICellModel } from '@jupyterlab/cells';
import { Notebook } from '@jupyterlab/notebook';

function outputs(cell: ICellModel): Record<string, unknown>[] {
  return cell instanceof CodeCellModel ? cell.outputs.toJSON() : [];
}

function joined(text: unknown, separator = ''): string {
  return Array.isArray(text) ? text.join(separator) : String(text ?? '');
}

/** The traceback of a cell that failed, or else an empty text. */
export function errorOf(cell: ICellModel): string {
  const error = outputs(cell).find(output => output.output_type === 'error');
  return error ? joined(error.traceback, '\n') || `${error.ename}: ${error.evalue}` : '';
}

export function outputOf(cell: ICellModel): string {
  const texts = outputs(cell).map(output => {
    if (output.output_type === 'error') {
      return `${output.ename}: ${output.evalue}\n`;
    }
    return output.output_type === 'stream' ? joined(output.text) : `${joined((output.data as Record<string, unknown>)['text/plain'])}\n`;
  });
  return texts.join('');
}

/** Whether it holds code, and not Markdown or a prompt. */
export function isCode(cell: ICellModel): boolean {
  return cell.type === 'code' && !/^\s*%%(chat|llm_)/.test(cell.sharedModel.getSource());
}

/** The nearest code above a cell, up to more than a model would be given. */
export function codeAbove(notebook: Notebook, cell: Cell): string[] {
  const above: string[] = [];
  let room = 8000;
  for (let index = notebook.widgets.indexOf(cell) - 1; index >= 0 && room > 0; index--) {
    const { model } = notebook.widgets[index];
    const source = model.sharedModel.getSource();
    if (isCode(model) && source.trim()) {
      above.unshift(source);
      room -= source.length;
    }
  }
  return above;
}
