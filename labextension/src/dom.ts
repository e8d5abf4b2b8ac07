/** Strings go in as text, never as HTML. */
export function element(tag: string, className: string, ...children: (Node | string)[]): HTMLElement {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export function button(className: string, label: string, action: () => unknown, ...children: (Node | string)[]): HTMLButtonElement {
  const made = element('button', className, ...children) as HTMLButtonElement;
  made.setAttribute('aria-label', label);
  made.onclick = action;
  return made;
}

export function muted(text: string): HTMLElement {
  return element('div', 'jp-llm-muted', text);
}

export function problem(...children: (Node | string)[]): HTMLElement {
  return element('div', 'jp-llm-problem', ...children);
}
