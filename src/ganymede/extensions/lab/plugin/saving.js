import { Banner } from './banner.js';

/**
 * A room merges what changes on disk, so there is nothing for JupyterLab's "File Changed" dialog to ask.
 * It would appear whenever the user's save came just after one of the room's own.
 */
export function saveThroughTheRoom(context, room, contents) {
  const saveAgain = () => context.save().catch(error => console.debug('Ganymede:', error));
  context._maybeSave = options =>
    new Promise((resolve, reject) => {
      // With no socket the provider would report success, and it waits for ever on one that closes.
      const giveUp = () => {
        room.decline('save');
        room.addEventListener('up', saveAgain, { once: true });
        context.saveState.emit('failed');
        // JupyterLab shows no dialog for an error of this name, and leaves the document marked as unsaved.
        reject(Object.assign(new Error('The page is offline.'), { name: 'ModalCancelError' }));
      };
      if (room.isDown) {
        void room.reconnect();
        return giveUp();
      }
      room.addEventListener('down', giveUp, { once: true });
      room.claimPath();
      contents
        .save(context.path, { ...options, contentProviderId: context._contentProviderId })
        .then(resolve, error => reject(typeof error === 'string' ? new Error(room.saveRefusal ?? error) : error))
        .finally(() => room.removeEventListener('down', giveUp));
    });
}

/** The server saves by itself, so it must say when it cannot. */
export function watchSaves(panel) {
  const banner = new Banner(panel, 'gm-SaveNotice');
  const { ystate } = panel.context.model.sharedModel;
  const update = () => {
    const text = ystate.get('save_error');
    if (text) banner.show({ tone: 'warn', title: 'This file is not being saved.', text });
    else banner.hide();
  };
  ystate.observe(update);
  panel.disposed.connect(() => ystate.unobserve(update));
}
