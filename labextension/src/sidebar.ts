import { showErrorMessage } from '@jupyterlab/apputils';
import { ServerConnection } from '@jupyterlab/services';
import { Poll } from '@lumino/polling';
import { Widget } from '@lumino/widgets';

import { call, IModel, IRendered, IStatus, IWorker } from './api';

const OPEN_MS = 2000;
const CLOSED_MS = 15000;

function element(tag: string, className: string, ...children: (Node | string)[]): HTMLElement {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(className: string, label: string, action: () => unknown, ...children: (Node | string)[]): HTMLButtonElement {
  const made = element('button', className, ...children) as HTMLButtonElement;
  made.setAttribute('aria-label', label);
  made.onclick = action;
  return made;
}

function muted(text: string): HTMLElement {
  return element('div', 'jp-llm-muted', text);
}

export class Sidebar extends Widget {
  /** For the status bar. */
  readonly summary = button('', 'Show language models', () => this._reveal(), 'LLM');

  private readonly _devices = element('div', '');
  private readonly _workers = element('div', '');
  private readonly _noWorkers = muted('No model is loaded.');
  private readonly _models = element('div', '');
  private readonly _doctor = element('div', '');
  private readonly _rows = new Map<number, { row: HTMLElement; body: HTMLElement }>();
  private readonly _poll: Poll;

  constructor(
    private readonly _settings: ServerConnection.ISettings,
    private readonly _insert: (code: string) => void,
    private readonly _reveal: () => void
  ) {
    super();
    this.id = 'jupyter-llm-sidebar';
    this.addClass('jp-llm-sidebar');
    const again = button('jp-llm-action', 'Check again', () => this.refresh(), 'Check again');
    const sections = { Devices: [this._devices], Loaded: [this._noWorkers, this._workers], Available: [this._models], Doctor: [this._doctor, again] };
    for (const [title, content] of Object.entries(sections)) {
      this.node.append(element('h2', '', title), ...content);
    }
    this._poll = new Poll({
      factory: () => this._update(),
      frequency: { interval: CLOSED_MS, backoff: true, max: 60000 },
      // A closed sidebar asks only for the status bar's line, and a hidden tab for nothing.
      standby: () => document.hidden || !(this.isVisible || this.summary.offsetParent)
    });
  }

  async refresh(): Promise<void> {
    this._doctor.replaceChildren(muted('Checking…'));
    await Promise.all([
      this._poll.refresh(),
      this._fill(this._models, async () => this._showModels((await call<{ models: IModel[] }>(this._settings, 'models')).models)),
      this._fill(this._doctor, async () => {
        this._doctor.innerHTML = (await call<IRendered>(this._settings, 'doctor')).html;
      })
    ]);
  }

  dispose(): void {
    this._poll.dispose();
    super.dispose();
  }

  protected onAfterShow(): void {
    this._poll.frequency = { ...this._poll.frequency, interval: OPEN_MS };
    void this.refresh();
  }

  protected onAfterHide(): void {
    this._poll.frequency = { ...this._poll.frequency, interval: CLOSED_MS };
  }

  private async _fill(section: HTMLElement, fill: () => Promise<void>): Promise<void> {
    try {
      await fill();
    } catch (error) {
      section.replaceChildren(muted((error as Error).message));
    }
  }

  private _update(): Promise<void> {
    return this._fill(this._devices, async () => {
      const open = this.isVisible;
      const { workers, devices } = await call<IStatus>(this._settings, open ? 'status' : 'workers');
      const only = workers.length === 1 ? `${workers[0].name} · ${workers[0].where}` : `${workers.length} loaded`;
      this.summary.textContent = `LLM: ${only}`;
      this._showWorkers(workers);
      if (open) {
        this._devices.innerHTML = devices.html;
      }
    });
  }

  /** Rows are updated in place, so that a poll does not take the focus from a button. */
  private _showWorkers(workers: IWorker[]): void {
    this._noWorkers.hidden = workers.length > 0;
    for (const [pid, { row }] of this._rows) {
      if (!workers.some(worker => worker.pid === pid)) {
        row.remove();
        this._rows.delete(pid);
      }
    }
    for (const worker of workers) {
      (this._rows.get(worker.pid) ?? this._addWorker(worker)).body.innerHTML = worker.html;
    }
  }

  private _addWorker({ name, pid }: IWorker): { row: HTMLElement; body: HTMLElement } {
    const unload = button('jp-llm-action', `Unload ${name}`, async () => {
      unload.disabled = true;
      await call(this._settings, 'unload', { pid }).catch(error => showErrorMessage(`Cannot unload ${name}`, error));
      unload.disabled = false;
      await this._poll.refresh();
    }, 'Unload');
    const body = element('div', '');
    const row = element('div', 'jp-llm-worker', element('div', 'jp-llm-row', element('b', '', name), unload), body);
    this._workers.append(row);
    this._rows.set(pid, { row, body });
    return { row, body };
  }

  private _showModels(models: IModel[]): void {
    const rows = models.map(({ name, detail, code }) => {
      const row = button('jp-llm-model', `Insert a cell that loads ${name}`, () => code && this._insert(code), name, muted(detail));
      row.disabled = !code;
      return row;
    });
    const hint = rows.length ? 'Click one to insert the cell that loads it.' : 'None found. %llm_picker offers some.';
    this._models.replaceChildren(muted(hint), ...rows);
  }
}
