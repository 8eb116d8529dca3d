import { Banner } from './banner.js';

/**
 * A room merges what changes on disk, so there is nothing for JupyterLab's "File Changed" dialog to ask.
 * It would appear whenever the user's save came just after one of the room's own.
 */
export function leaveConflictsToTheRoom(context, contents) {
  const saveUnlessChanged = context._maybeSave.bind(context);
  const isInRoom = () => context.model.sharedModel.getState('document_id');
  context._maybeSave = options =>
    isInRoom()
      ? contents.save(context.path, { ...options, contentProviderId: context._contentProviderId })
      : saveUnlessChanged(options);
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
