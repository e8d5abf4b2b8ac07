import { showErrorMessage } from '@jupyterlab/apputils';
import { ServerConnection } from '@jupyterlab/services';
import { Poll } from '@lumino/polling';
import { Widget } from '@lumino/widgets';

import { call, IModel, IRendered, IStatus, IWorker } from './api';
import { ModelChoice } from './choice';
import { button, element, muted, problem } from './dom';

const OPEN_MS = 2000;
const CLOSED_MS = 15000;
const MODELS_MS = 10000;

export class Sidebar extends Widget {
  /** For the status bar. */
  readonly summary = button('', 'Show language models', () => this._reveal(), 'LLM');

  private readonly _devices = element('div', '');
  private readonly _workers = element('div', '');
  private readonly _noWorkers = muted('Checking…');
  private readonly _models = element('div', '');
  private readonly _doctor = element('div', '');
  private readonly _rows = new Map<number, { row: HTMLElement; body: HTMLElement }>();
  private readonly _poll: Poll;
  private readonly _modelsPoll: Poll;
  private _shownModels = '';
  private _loaded = '[]';
  private _failed = false;

  constructor(
    private readonly _settings: ServerConnection.ISettings,
    private readonly _insert: (code: string) => unknown,
    private readonly _reveal: () => void,
    private readonly _choice: ModelChoice
  ) {
    super();
    this.id = 'jupyter-llm-sidebar';
    this.addClass('jp-llm-sidebar');
    const again = button('jp-llm-action', 'Check again', () => this.refresh(), 'Check again');
    const sections = {
      Devices: [this._devices],
      Loaded: [this._noWorkers, this._workers],
      'In the editor': _choice.controls,
      Available: [this._models],
      Doctor: [this._doctor, again]
    };
    for (const [title, content] of Object.entries(sections)) {
      this.node.append(element('h2', '', title), ...content);
    }
    this._poll = new Poll({
      factory: () => this._update(),
      frequency: { interval: CLOSED_MS, backoff: false },
      // A closed sidebar asks only for the status bar's line, and a hidden tab for nothing.
      standby: () => document.hidden || !(this.isVisible || this.summary.offsetParent)
    });
    this._modelsPoll = new Poll({
      factory: () => this._updateModels(),
      frequency: { interval: MODELS_MS, backoff: false },
      standby: () => document.hidden || !this.isVisible
    });
  }

  async refresh(): Promise<void> {
    await Promise.all([this._poll.refresh(), this._modelsPoll.refresh(), this._updateDoctor()]);
  }

  async unload(clicked: HTMLButtonElement, name: string, pid: number): Promise<void> {
    clicked.disabled = true;
    try {
      // A kernel on another machine has workers of its own, whose pids mean something else here.
      const { workers } = await call<IStatus>(this._settings, 'workers');
      if (!workers.some(worker => worker.pid === pid && worker.name === name)) {
        throw new Error('The Jupyter server does not see it: it has stopped already, or it runs on another machine.');
      }
      await call(this._settings, 'unload', { pid });
    } catch (error) {
      void showErrorMessage(`Cannot unload ${name}`, error as Error);
      clicked.disabled = false;
    }
    await this._poll.refresh();
  }

  dispose(): void {
    this._poll.dispose();
    this._modelsPoll.dispose();
    super.dispose();
  }

  protected onAfterShow(): void {
    this._poll.frequency = { ...this._poll.frequency, interval: OPEN_MS };
    void this.refresh();
  }

  protected onAfterHide(): void {
    this._poll.frequency = { ...this._poll.frequency, interval: CLOSED_MS };
  }

  private async _update(): Promise<void> {
    const open = this.isVisible;
    let status: IStatus;
    try {
      status = await call<IStatus>(this._settings, open ? 'status' : 'workers');
    } catch (error) {
      this._showFailure(error as Error);
      return;
    }
    const { workers, devices } = status;
    const loaded = JSON.stringify(workers.map(worker => [worker.pid, worker.where]));
    const changed = this._failed || loaded !== this._loaded;
    this._loaded = loaded;
    const only = workers.length === 1 ? `${workers[0].name} · ${workers[0].where}` : `${workers.length} loaded`;
    this.summary.textContent = `LLM: ${only}`;
    this._showWorkers(workers, 'No model is loaded.');
    if (open) {
      this._devices.innerHTML = devices.html;
    }
    if (open && changed) {
      void this._modelsPoll.refresh(); // a load may have followed a download
      void this._updateDoctor();
    }
    this._failed = false;
  }

  /** What was last seen may be untrue by now, so none of it stays. */
  private _showFailure(error: Error): void {
    this._failed = true;
    this.summary.textContent = 'LLM: unknown';
    this._devices.replaceChildren(problem(error.message));
    this._showWorkers([], 'Unknown until the server answers.');
  }

  private async _updateDoctor(): Promise<void> {
    this._doctor.replaceChildren(muted('Checking…'));
    try {
      this._doctor.innerHTML = (await call<IRendered>(this._settings, 'doctor')).html;
    } catch (error) {
      this._doctor.replaceChildren(problem((error as Error).message));
    }
  }

  private async _updateModels(): Promise<void> {
    try {
      this._showModels((await call<{ models: IModel[] }>(this._settings, 'models')).models);
      await this._choice.refresh();
    } catch (error) {
      this._shownModels = '';
      this._models.replaceChildren(problem((error as Error).message));
    }
  }

  /** Rows are updated in place, so that a poll does not take the focus from a button. */
  private _showWorkers(workers: IWorker[], ifNone: string): void {
    this._noWorkers.textContent = ifNone;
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
    const unload: HTMLButtonElement = button('jp-llm-action', `Unload ${name}`, () => this.unload(unload, name, pid), 'Unload');
    const body = element('div', '');
    const row = element('div', 'jp-llm-worker', element('div', 'jp-llm-row', element('b', '', name), unload), body);
    this._workers.append(row);
    this._rows.set(pid, { row, body });
    return { row, body };
  }

  /** An unchanged list is left alone, for the same reason. */
  private _showModels(models: IModel[]): void {
    const listed = JSON.stringify(models);
    if (listed === this._shownModels) {
      return;
    }
    this._shownModels = listed;
    const rows = models.map(({ name, detail, code }) => {
      if (!code) {
        return problem(name, element('div', '', detail));
      }
      return button('jp-llm-model', `Insert a cell that loads ${name}`, () => this._insert(code), name, muted(detail));
    });
    const hint = rows.length ? 'Click one to insert the cell that loads it.' : 'None found. %llm_picker offers some.';
    this._models.replaceChildren(muted(hint), ...rows);
  }
}
