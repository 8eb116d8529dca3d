import { Banner } from './banner.js';
import { KernelLinks } from './kernel-links.js';
import { api, calls, coalesced, el, lab, pause } from './lab.js';

/** A socket that is back sooner than this is not worth moving the document for. */
const GRACE_MS = 500;
const LOOK_AGAIN_MS = 1000;

const DECLINED = { save: 'Not saved yet.', run: 'Cells cannot run yet.', restart: 'The kernel was not restarted.' };

/** Says that a document's room is out of reach, for as long as it is. */
export function watchConnection(panel, room) {
  const banner = new Banner(panel, 'gm-OfflineNotice');
  let declined = null;
  let timer;

  function draw() {
    if (panel.isDisposed) return;
    if (!room.isDown || room.isGone) return banner.hide();
    const isRefused = room.refusal !== null;
    const title = isRefused ? 'The server cannot open this file.' : 'This page is offline.';
    const until = isRefused ? 'the file can be opened' : 'the server is back';
    const reason = room.refusal ? room.refusal.replace(/\.?$/, '. ') : '';
    banner.show({
      tone: isRefused || declined ? 'warn' : 'info',
      title: `${title} ${DECLINED[declined] ?? ''}`.trim(),
      text: `${reason}What you type is kept in this browser and merges when ${until}.`,
    });
  }

  room.addEventListener('down', () => {
    timer ??= setTimeout(() => {
      timer = null;
      draw();
    }, GRACE_MS);
  });
  room.addEventListener('declined', ({ detail }) => {
    declined = detail;
    draw();
  });
  room.addEventListener('up', () => {
    declined = null;
    draw();
  });
  draw();
}

/** Stands in for the dialog "Server Connection Error", which takes the keyboard at each poll that fails. */
export function markWhileOffline(app) {
  const title = 'The server cannot be reached. The page keeps trying.';
  const badge = el('span', { className: 'gm-Badge gm-mod-warn', title }, 'Offline');
  const mark = new lab.widgets.Widget({ node: el('div', { id: 'ganymede-offline', role: 'status' }, badge) });
  mark.addClass('gm-OfflineMark');
  mark.hide();
  app.shell.add(mark, 'top', { rank: 1000 });
  const isBack = () => api('GET', 'sessions').then(() => true, () => false);
  const look = coalesced(async () => {
    const timer = setTimeout(() => mark.show(), LOOK_AGAIN_MS); // A frozen server neither answers nor fails.
    let wasOut = false;
    while (!(await isBack())) {
      wasOut = true;
      mark.show();
      await pause(LOOK_AGAIN_MS);
    }
    clearTimeout(timer);
    mark.hide();
    await links.mend(wasOut);
  });
  const links = new KernelLinks(app, look);
  calls.addEventListener('slow', look);
  return look;
}
