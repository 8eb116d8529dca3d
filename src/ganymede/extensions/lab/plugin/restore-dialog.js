import { count, el, lab } from './lab.js';

const LINES_SHOWN = 3;

export function nameOfCell(panel, id) {
  const position = panel.content.widgets.findIndex(cell => cell.model.id === id);
  return position < 0 ? 'a deleted cell' : `cell ${position + 1}`;
}

/** Lists what a Restore would run, and resolves with whether the user wants it. */
export async function confirmRestore(panel, plan) {
  const { Dialog, showDialog } = lab.apputils;
  const isPlanned = id => plan.cells.some(cell => cell.id === id);
  const leftOut = [
    ...plan.skipped.map(({ id, why }) => nameOfCell(panel, id) + (why === 'failed' ? ', which failed' : '')),
    ...(plan.cut_off && !isPlanned(plan.cut_off) ? [`${nameOfCell(panel, plan.cut_off)}, which was cut off`] : []),
  ];
  const node = el(
    'div',
    { className: 'gm-Restore' },
    el('p', {}, 'These cells run again in this order, as they are now. Whatever else they did happens again too.'),
    el('ol', { className: 'gm-List' }, plan.cells.map(row)),
    leftOut.length > 0 && el('p', { className: 'gm-Muted' }, `Left out: ${leftOut.join('; ')}.`),
  );
  const result = await showDialog({
    title: "Restore the Kernel's State",
    body: new lab.widgets.Widget({ node }),
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: `Run ${count(plan.cells.length, 'Cell')}` })],
  });
  return result.button.accept;
}

function row({ execution_count, source, edited }) {
  const lines = source.split('\n');
  return el(
    'li',
    {},
    el('span', { className: 'gm-Restore-count' }, `[${execution_count ?? ' '}]`),
    el('pre', {}, [...lines.slice(0, LINES_SHOWN), ...(lines.length > LINES_SHOWN ? ['…'] : [])].join('\n')),
    edited && el('span', { className: 'gm-Badge gm-mod-warn', title: 'Changed since it last ran' }, 'edited'),
  );
}
