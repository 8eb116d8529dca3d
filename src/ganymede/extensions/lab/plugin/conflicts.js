import { Banner } from './banner.js';
import { button, count } from './lab.js';

/** Names each conflict copy that the room writes. If there are several, the latest comes first. */
export function watchConflicts(panel, commands) {
  const banner = new Banner(panel, 'gm-ConflictNotice');
  const { ystate } = panel.context.model.sharedModel;
  let known = [];
  let unread = [];

  function draw() {
    const path = unread.at(-1);
    if (!path) return banner.hide();
    const dismiss = () => {
      unread.pop();
      draw();
    };
    const open = () => {
      dismiss();
      void commands.execute('filebrowser:open-path', { path, dontShowBrowser: true });
    };
    const rest = unread.length > 1 ? ` Dismiss this to see ${count(unread.length - 1, 'earlier copy', 'earlier copies')}.` : '';
    banner.show({
      tone: 'warn',
      title: 'This file was changed in two places at once.',
      text: `The other version is in “${path}”.${rest}`,
      actions: [button('Open Copy', open, true), button('Dismiss', dismiss)],
    });
  }

  const update = ({ keysChanged }) => {
    if (!keysChanged.has('conflict_copies')) return;
    const value = ystate.get('conflict_copies');
    const copies = Array.isArray(value) ? value.filter(path => typeof path === 'string') : [];
    const added = addedTo(known, copies);
    known = copies;
    unread = [...new Set([...unread.filter(path => !added.includes(path)), ...added])];
    draw();
  };
  ystate.observe(update);
  panel.disposed.connect(() => ystate.unobserve(update));
}

/** By position and not by name, because a deleted copy's name is used again. Old entries drop off the front. */
function addedTo(before, after) {
  let kept = Math.min(before.length, after.length - 1);
  while (kept > 0 && before.slice(-kept).some((path, position) => path !== after[position])) kept--;
  return after.slice(kept);
}
