import { Dialog, InputDialog, showDialog } from '@jupyterlab/apputils';
import { ServerConnection } from '@jupyterlab/services';
import { ISettingRegistry } from '@jupyterlab/settingregistry';

import { call } from './api';
import { element } from './dom';

type Purpose = 'completionModel' | 'editModel';
const LABELS: [Purpose, string, string][] = [
  ['completionModel', 'Inline completion', 'Off'],
  ['editModel', 'Fix, Explain and Edit', 'Ask when needed']
];

/** Which model helps in the editor. The choice is kept in JupyterLab's settings. */
export class ModelChoice {
  /** For the sidebar. */
  readonly controls: HTMLElement[] = [];

  private readonly _lists = new Map<Purpose, HTMLSelectElement>();
  private _names: string[] = [];

  constructor(
    private readonly _server: ServerConnection.ISettings,
    private readonly _settings: ISettingRegistry.ISettings,
    private readonly _offerDownloads: () => unknown
  ) {
    for (const [purpose, label, none] of LABELS) {
      const list = document.createElement('select');
      list.setAttribute('aria-label', label);
      list.append(new Option(none, ''));
      list.onchange = () => _settings.set(purpose, list.value);
      this._lists.set(purpose, list);
      this.controls.push(element('label', '', label, list));
    }
    _settings.changed.connect(() => this._show());
    this._show();
  }

  get(purpose: Purpose): string {
    return this._settings.composite[purpose] as string;
  }

  async refresh(): Promise<void> {
    const { names } = await call<{ names: string[] }>(this._server, 'writers');
    if (JSON.stringify(names) !== JSON.stringify(this._names)) {
      this._names = names;
      this._show();
    }
  }

  /** The model for Fix, Explain and Edit. The user is asked if there is none yet, or if it has gone. */
  async forEditing(): Promise<string | null> {
    await this.refresh();
    if (this._names.includes(this.get('editModel'))) {
      return this.get('editModel');
    }
    if (!this._names.length) {
      const buttons = [Dialog.cancelButton(), Dialog.okButton({ label: 'Insert Model Picker' })];
      const { button } = await showDialog({ title: 'No model yet', body: 'This machine has no model. The picker can fetch one.', buttons });
      if (button.accept) {
        await this._offerDownloads();
      }
      return null;
    }
    const current = Math.max(0, this._names.indexOf(this.get('completionModel')));
    const { value } = await InputDialog.getItem({ title: 'Choose a model', label: 'For Fix, Explain and Edit:', items: this._names, current });
    if (value) {
      await this._settings.set('editModel', value);
    }
    return value;
  }

  private _show(): void {
    for (const [purpose, list] of this._lists) {
      const names = new Set([...this._names, this.get(purpose)].filter(Boolean));
      list.replaceChildren(list.options[0], ...[...names].map(name => new Option(name, name)));
      list.value = this.get(purpose);
    }
  }
}
