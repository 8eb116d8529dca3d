import { el, lab } from './lab.js';

/** A strip between a notebook's toolbar and its cells. */
export class Banner {
  #widget = new lab.widgets.Widget();
  #body = el('div', { className: 'gm-Banner-body' });
  #header;
  #key = null;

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

  show({ tone, title, text, actions = [], progress }) {
    // Drawn again only if it has changed, or a button could vanish under the pointer.
    const key = JSON.stringify([tone, title, text, actions.map(action => action.textContent), progress]);
    if (key === this.#key) return;
    this.#key = key;
    this.#widget.node.dataset.tone = tone;
    this.#body.replaceChildren(
      el('div', { className: 'gm-Banner-text' }, el('strong', {}, title), ' ', text),
      ...(progress ? [el('progress', progress)] : []),
      el('div', { className: 'gm-Banner-actions' }, actions),
    );
    this.#widget.show();
  }

  hide() {
    this.#key = null;
    this.#widget.hide();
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
