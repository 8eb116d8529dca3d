/**
 * The server trusts a cell once it has cleared the cell to run it. JupyterLab reads that mark only as it
 * makes a cell, and would show a widget or a plot from the new run as plain text.
 */
export function followTrust(panel) {
  const { cells } = panel.context.model;
  const follow = cell =>
    cell.sharedModel.metadataChanged.connect((_, { key }) => {
      // Later, so that the old outputs, which the same update clears, are never drawn as trusted.
      if (key === 'trusted') queueMicrotask(() => cell.isDisposed || (cell.trusted = Boolean(cell.getMetadata('trusted'))));
    });
  [...cells].forEach(follow);
  cells.changed.connect((_, { newValues }) => newValues.forEach(follow));
}
