import { capitalized, cellNamer } from './cell-names.js';
import { button, count, el, lab } from './lab.js';
import { leftOutText } from './notice-text.js';

const LINES_SHOWN = 3;
const CHARACTERS_SHOWN = 200;
const ROWS_AT_ONCE = 500;

/** Lists what a Restore would run. Resolves with the request's body, with 'discard', or with null. */
export async function confirmRestore(panel, plan) {
  const { Dialog, showDialog } = lab.apputils;
  const node = el('div', { className: 'gm-Restore' });
  const choice = new Choice(node, plan, cellNamer(panel));
  const discard = Dialog.createButton({ label: 'Discard Plan', accept: false, className: 'gm-Restore-discard', actions: ['discard'] });
  const { button: pressed } = await showDialog({
    title: "Restore the Kernel's State",
    body: new lab.widgets.Widget({ node }),
    buttons: [discard, Dialog.cancelButton(), Dialog.okButton({ label: 'Restore' })],
  });
  if (pressed.actions.includes('discard')) return 'discard';
  return pressed.accept ? choice.body : null;
}

class Choice {
  #plan;
  #nameOf;
  #mode = 'history';
  #skipped = new Set();
  #summary = el('p', { className: 'gm-Restore-summary', role: 'status' });
  #list = el('div', { className: 'gm-List' });
  #leftOut = el('p', { className: 'gm-Muted gm-Restore-leftOut' });
  #modes;

  constructor(node, plan, nameOf) {
    this.#plan = plan;
    this.#nameOf = nameOf;
    const seconds = new Map(plan.steps.map(step => [step.step, step.seconds]));
    const latest = plan.cells.map((cell, position) => {
      const step = plan.cell_steps[position];
      return { ...cell, step, seconds: seconds.get(step) };
    });
    this.#modes = {
      history: { steps: plan.steps, leftOut: plan.left_out, label: 'Everything, as it ran' },
      latest: { steps: latest, leftOut: plan.skipped, label: 'Each cell once, as it is now' },
    };
    const differs = latest.length > 0 && String(plan.cell_steps) !== String([...seconds.keys()]);
    const cut = 'Some steps were not kept, so the state may come back incomplete.';
    const parts = [
      this.#summary,
      plan.is_cut && el('p', { className: 'gm-Restore-cut' }, cut),
      differs && el('div', { className: 'gm-Restore-modes' }, Object.keys(this.#modes).map(mode => this.#radio(mode))),
      this.#list,
      this.#leftOut,
    ];
    node.append(...parts.filter(Boolean));
    this.#draw();
  }

  get body() {
    return { version: this.#plan.version, mode: this.#mode, skip: [...this.#skipped] };
  }

  #radio(mode) {
    const onchange = () => {
      this.#mode = mode;
      this.#draw();
    };
    const radio = el('input', { type: 'radio', name: 'mode', checked: mode === this.#mode, onchange });
    return el('label', {}, radio, this.#modes[mode].label);
  }

  #draw() {
    const { steps, leftOut } = this.#modes[this.#mode];
    const numbered = steps.map((step, position) => ({ ...step, turn: position + 1 }));
    const gone = numbered.filter(step => step.gone);
    const sections = [
      gone.length && this.#section('No longer in the notebook', gone),
      gone.length < steps.length && this.#section('In the notebook', numbered.filter(step => !step.gone)),
    ];
    this.#list.replaceChildren(...sections.filter(Boolean));
    this.#leftOut.textContent = leftOutText(leftOut, this.#nameOf);
    this.#sumUp();
  }

  #sumUp() {
    const chosen = this.#modes[this.#mode].steps.filter(({ step }) => !this.#skipped.has(step));
    const seconds = chosen.reduce((sum, step) => sum + step.seconds, 0);
    this.#summary.replaceChildren(
      el('strong', {}, `${count(chosen.length, 'step')}, ${roughly(seconds)}.`),
      ' They run in the order of their numbers, on a fresh kernel. Whatever else they did, such as writing a file, happens again.',
    );
  }

  #section(title, steps) {
    const rows = el('ol');
    const all = el('input', { type: 'checkbox' });
    const mirror = () => {
      const skipped = steps.filter(({ step }) => this.#skipped.has(step)).length;
      all.checked = skipped === 0;
      all.indeterminate = skipped > 0 && skipped < steps.length;
    };
    const tick = (these, isTicked) => {
      for (const { step } of these) this.#skipped[isTicked ? 'delete' : 'add'](step);
      mirror();
      this.#sumUp();
    };
    all.onchange = () => {
      for (const box of rows.querySelectorAll('input')) box.checked = all.checked;
      tick(steps, all.checked);
    };
    const showMore = () => {
      const shown = rows.children.length;
      rows.append(...steps.slice(shown, shown + ROWS_AT_ONCE).map(step => this.#row(step, tick)));
      if (rows.children.length === steps.length) more.remove();
    };
    const more = button('Show More', showMore);
    const section = el('section', {}, el('label', { className: 'gm-Restore-heading' }, all, `${title} (${steps.length})`), rows, more);
    showMore();
    mirror();
    return section;
  }

  #row(step, tick) {
    const box = el('input', { type: 'checkbox', checked: !this.#skipped.has(step.step), onchange: () => tick([step], box.checked) });
    const badge = (text, title, look = '') => el('span', { className: `gm-Badge ${look}`, title }, text);
    const name = this.#nameOf(step.id);
    const heading = el(
      'label',
      {},
      box,
      el('span', {}, `${step.turn}. ${capitalized(name)}`),
      step.gone && name.startsWith('cell') && badge('earlier version', 'The cell was changed and run again', 'gm-mod-warn'),
      step.edited && badge('edited', 'Changed since it last ran. It runs as it is now', 'gm-mod-warn'),
      step.failed && badge('failed', 'What came before its error took effect. It may fail again'),
      step.seconds >= 1 && el('span', { className: 'gm-Muted gm-Restore-time' }, duration(step.seconds)),
    );
    return el('li', {}, heading, code(step.source));
  }
}

/** All of it can be read, since it is about to be run. */
function code(source) {
  const start = source.slice(0, CHARACTERS_SHOWN).split('\n', LINES_SHOWN).join('\n');
  const pre = el('pre', {}, start);
  const expand = el('button', { className: 'gm-Link', onclick: () => pre.replaceChildren(source) }, '… show all');
  if (start !== source.trimEnd() && start !== source) pre.append(expand);
  return pre;
}

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const roughly = seconds => (seconds < 2 ? 'a moment' : `about ${duration(seconds)}`);
