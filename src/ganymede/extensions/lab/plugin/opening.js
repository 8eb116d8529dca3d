import { lab } from './lab.js';

/** Closes a document whose room cannot open, and says why. JupyterLab would leave it blank and loading. */
export async function explainFailureToOpen(panel, room, commands) {
  const error = await room.openingError;
  if (!error || panel.isDisposed || panel.context.isReady) return;
  const { Dialog, showDialog } = lab.apputils;
  const { path } = panel.context;
  const canBeMended = error.status === 400 && panel instanceof lab.notebook.NotebookPanel;
  panel.dispose(); // close() would wait three seconds for it to load.
  const result = await showDialog({
    title: `Cannot Open ${lab.coreutils.PathExt.basename(path)}`,
    body: error.message,
    buttons: [Dialog.cancelButton({ label: 'Close' }), ...(canBeMended ? [Dialog.okButton({ label: 'Open as Text' })] : [])],
  });
  if (result.button.accept) await commands.execute('docmanager:open', { path, factory: 'Editor' });
}
