import { Banner } from './banner.js';
import { api, button, coalesced, el, lab } from './lab.js';

/** Says that a document's file is gone, and offers ways to keep what the tab holds. */
export function watchDeletion(panel, room, app) {
  const banner = new Banner(panel, 'gm-DeletedNotice');
  const { context } = panel;
  const { Dialog, showDialog, showErrorMessage } = lab.apputils;
  const { PathExt } = lab.coreutils;

  function leaveFor(path) {
    // JupyterLab would show this document again if any view of it were left.
    for (const view of [...app.shell.widgets('main')]) if (view.context === context) view.dispose();
    context.dispose();
    return app.commands.execute('docmanager:open', { path, factory: panel instanceof lab.notebook.NotebookPanel ? 'Notebook' : 'Editor' });
  }

  async function saveCopy() {
    const { folder, names } = await neighbours(context.path);
    const extension = PathExt.extname(context.path);
    const stem = `${PathExt.basename(context.path, extension)}-kept`;
    let name = stem + extension;
    for (let number = 2; names.includes(name); number++) name = `${stem}-${number}${extension}`;
    const path = PathExt.join(folder, name);
    await app.serviceManager.contents.save(path, context._createSaveOptions());
    await leaveFor(path);
  }

  function download() {
    const href = URL.createObjectURL(new Blob([context.model.toString()]));
    el('a', { href, download: PathExt.basename(context.path) }).click();
    URL.revokeObjectURL(href);
  }

  async function openNew() {
    const result = await showDialog({
      title: 'Close This Tab?',
      body: 'The new file opens in its place. What this tab holds is lost, unless you have downloaded it.',
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: 'Close and Open' })],
    });
    if (result.button.accept) await leaveFor(context.path);
  }

  // Each refused attempt to reconnect looks again, so a file that comes later is offered too.
  const draw = coalesced(async () => {
    const found = room.isGone && (await neighbours(context.path));
    if (panel.isDisposed) return;
    if (!found || !room.isGone) return banner.hide();
    const isReplaced = found.names.some(name => PathExt.join(found.folder, name) === context.path);
    banner.show({
      tone: 'warn',
      title: `This file was ${isReplaced ? 'replaced' : 'deleted'}.`,
      text: 'This tab is no longer saved. To keep what it holds, save a copy or download it.',
      actions: [
        button('Save a Copy', () => saveCopy().catch(error => showErrorMessage('The copy could not be saved', error)), true),
        button('Download', download),
        ...(isReplaced ? [button('Open the New File', openNew)] : []),
      ],
    });
  });
  room.addEventListener('down', draw);
  room.addEventListener('up', draw);
}

/** The names beside a path, or those at the root if its folder is gone too. */
async function neighbours(path) {
  const list = async folder => {
    const { content } = await api('GET', `contents/${lab.coreutils.URLExt.encodeParts(folder)}`);
    return { folder, names: content.map(entry => entry.name) };
  };
  return list(lab.coreutils.PathExt.dirname(path)).catch(() => list(''));
}
