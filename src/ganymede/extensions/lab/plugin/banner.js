import { el, lab } from './lab.js';

const NARROWEST_PX = 300;

/** A strip between a notebook's toolbar and its cells. */
export class Banner {
  #widget = new lab.widgets.Widget();
  #actions = el('div', { className: 'gm-Banner-actions' });
  #body = el('div', { className: 'gm-Banner-body' }, this.#actions);
  #header;
  #key = null;
  #actionsKey = null;

  constructor(panel, className) {
    this.#header = panel.contentHeader;
    this.#widget.addClass('gm-Banner');
    this.#widget.addClass(className);
    this.#widget.node.role = 'status';
    this.#widget.node.append(this.#body);
    this.#widget.hide();
    this.#header.addWidget(this.#widget);
    const observer = new ResizeObserver(() => this.#fit());
    observer.observe(this.#body);
    panel.disposed.connect(() => observer.disconnect());
  }

  show({ id, tone, title, text, quote, actions = [], progress }) {
    // Drawn again only if it has changed, or a button could vanish under the pointer.
    const key = JSON.stringify([id, tone, title, text, quote, actions.map(action => action.textContent), progress]);
    if (key === this.#key) return;
    this.#key = key;
    this.#widget.node.dataset.tone = tone;
    // Buttons that stay are kept, or a tap on one would be lost whenever the text beside it moved on.
    const actionsKey = JSON.stringify([id, title, actions.map(action => action.textContent)]);
    if (!progress || actionsKey !== this.#actionsKey) this.#actions.replaceChildren(...actions);
    this.#actionsKey = actionsKey;
    while (this.#body.firstChild !== this.#actions) this.#body.firstChild.remove();
    this.#body.prepend(
      el('div', { className: 'gm-Banner-text' }, el('strong', {}, title), ' ', text, Boolean(quote) && el('pre', {}, quote)),
      ...(progress ? [el('progress', progress)] : []),
    );
    if (this.#widget.isHidden) void this.#makeRoom();
    this.#widget.show();
  }

  hide() {
    this.#key = this.#actionsKey = null;
    this.#widget.hide();
  }

  /** On a phone, an open side panel leaves the document too narrow to read a word in. */
  async #makeRoom() {
    const { shell, restored } = lab.app;
    await restored;
    if (!this.#header.parent.isVisible || this.#header.parent.node.offsetWidth >= NARROWEST_PX) return;
    shell.collapseLeft();
    shell.collapseRight();
  }

  /** The header gives each child its least height, so that must follow the text as it wraps. */
  #fit() {
    const height = this.#body.offsetHeight;
    if (!height) return;
    this.#widget.node.style.minHeight = `${height}px`;
    this.#header.fit();
    this.#header.parent.fit();
  }
}
