import { api, el, lab } from './lab.js';

const COLOUR_CODES = /\x1b\[[0-9;]*m/g;
const ROUTINE = /^(idle -> busy|busy -> idle)$/;

export const plain = text => text.replace(COLOUR_CODES, '');

export async function logLines(kernelId) {
  const { lines } = await api('GET', `kernels/${kernelId}/log`);
  return lines.filter(line => !ROUTINE.test(line.text)).map(({ time, source, text }) =>
    el(
      'div',
      { className: `gm-Log-${source}` },
      el('time', {}, new Date(time).toLocaleTimeString([], { hour12: false })),
      el('span', {}, plain(text)),
    ),
  );
}

export async function showLog(kernelId) {
  const { Dialog, showDialog } = lab.apputils;
  const lines = await logLines(kernelId).catch(error => [error.message]);
  const node = el('div', {}, el('div', { className: 'gm-Log', tabIndex: 0 }, el('div', {}, lines)));
  await showDialog({ title: 'Kernel Log', body: new lab.widgets.Widget({ node }), buttons: [Dialog.okButton({ label: 'Close' })] });
}
