import { news } from './events.js';
import { api, button, coalesced, count, el, lab, pause } from './lab.js';
import { logLines } from './log.js';
import { badges } from './picker.js';

const LOG_READ_EVERY_MS = 2000;

export class KernelsPanel extends lab.widgets.Widget {
  #list = el('div', { className: 'gm-Kernels-list' });
  #cards = new Map();

  constructor(sessions) {
    super();
    this.id = 'ganymede-kernels';
    this.title.caption = 'Kernels';
    this.addClass('gm-Kernels');
    this.node.append(el('h2', {}, 'Kernels'), this.#list);
    news.on(['open', 'lifecycle'], this, this.#refresh);
    sessions.runningChanged.connect(this.#refresh);
  }

  onAfterShow() {
    this.#refresh();
  }

  #refresh = coalesced(async () => {
    if (!this.isVisible) return;
    const [kernels, sessions, { kernelspecs }] = await Promise.all(['kernels', 'sessions', 'kernelspecs'].map(path => api('GET', path)));
    for (const [id, card] of this.#cards) {
      if (kernels.some(kernel => kernel.id === id)) continue;
      card.node.remove();
      this.#cards.delete(id);
    }
    for (const kernel of kernels) {
      if (!this.#cards.has(kernel.id)) {
        this.#cards.set(kernel.id, new Card(kernel.id));
        this.#list.append(this.#cards.get(kernel.id).node);
      }
      const paths = sessions.filter(session => session.kernel.id === kernel.id).map(session => session.path);
      await this.#cards.get(kernel.id).update(kernel, kernelspecs[kernel.name]?.spec.display_name, paths);
    }
    await pause(100); // A run of quick cells is a storm of events.
  });
}

class Card {
  #id;
  #timer;
  #facts = el('div');
  #lines = el('div');
  #log = el('details', { ontoggle: () => this.#readLog() }, el('summary', {}, 'Log'), el('div', { className: 'gm-Log' }, this.#lines));

  constructor(id) {
    this.#id = id;
    const lose = () =>
      api('POST', `testing/kernels/${id}/end`, { reason: 'lost' }).catch(error => lab.apputils.Notification.info(error.message));
    const isTesting = lab.coreutils.PageConfig.getOption('ganymedeTesting') === 'true';
    this.node = el('section', { className: 'gm-Kernel' }, this.#facts, this.#log, isTesting && button('Lose Kernel', lose));
  }

  async update({ name, lifecycle, capabilities }, displayName, paths) {
    const { run, crashes, losses } = lifecycle;
    const state = lifecycle.waits_for_demand ? 'waiting' : lifecycle.state;
    const declared = Object.fromEntries(Object.entries(capabilities).filter(([, value]) => value));
    this.#facts.replaceChildren(
      el('header', {}, el('strong', {}, displayName ?? name), el('span', { className: `gm-State gm-mod-${state}` }, state.replaceAll('_', ' '))),
      el('div', {}, paths.join(', ')),
      el('div', { className: 'gm-Muted' }, `Run ${run} · ${count(crashes, 'crash', 'crashes')} · ${count(losses, 'loss', 'losses')}`),
      el('div', { className: 'gm-Badges' }, badges(declared)),
    );
    await this.#readLog();
  }

  async #readLog() {
    clearTimeout(this.#timer);
    if (!this.#log.open || !this.#log.offsetParent) return;
    // New lines are no event, so a log that is on screen is read again.
    this.#timer = setTimeout(() => this.#readLog().catch(error => console.debug('Ganymede:', error)), LOG_READ_EVERY_MS);
    const lines = await logLines(this.#id);
    const text = lines.map(line => line.textContent).join('');
    if (text !== this.#lines.textContent) this.#lines.replaceChildren(...lines); // Or a selection would be lost.
  }
}
