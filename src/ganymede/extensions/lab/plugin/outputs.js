const OUTPUT_WRITERS = ['updateOutputs', 'clearOutputs', 'appendStreamOutput', 'removeStreamOutput'];

/** Has each code cell show the room's outputs as they are, and leave them so. */
export function followOutputs(panel) {
  const { cells } = panel.context.model;
  const follow = cell => {
    if (cell.type !== 'code') return;
    followDisplayUpdates(cell, keepRedrawsToThePage(cell));
    followTrust(cell);
  };
  [...cells].forEach(follow);
  cells.changed.connect((_, { newValues }) => newValues.forEach(follow));
}

/**
 * The server trusts a cell once it has cleared the cell to run it. JupyterLab reads that mark only as it
 * makes a cell, and would show a widget or a plot from the new run as plain text.
 */
function followTrust(cell) {
  cell.sharedModel.metadataChanged.connect((_, { key }) => {
    // Later, so that the old outputs, which the same update clears, are never drawn as trusted.
    if (key === 'trusted') queueMicrotask(() => cell.isDisposed || (cell.trusted = Boolean(cell.getMetadata('trusted'))));
  });
}

/** The server updates a display where it stands, which JupyterLab would not notice. */
function followDisplayUpdates(cell, asRedraw) {
  const { youtputs } = cell.sharedModel;
  const redraw = asRedraw((position, output) => cell.outputs.set(position, output.toJSON()));
  // The cell's observer, which adds and removes outputs, was there first and is called before this one.
  cell.sharedModel.ymodel.observeDeep(events => {
    for (const { target, path, keysChanged } of events) {
      const isUpdate = target.parent === youtputs && (keysChanged?.has('data') || keysChanged?.has('metadata'));
      if (isUpdate && !cell.isDisposed && path.at(-1) < cell.outputs.length) redraw(path.at(-1), target);
    }
  });
}

/**
 * JupyterLab takes its own redraws for edits. A change of trust would replace the room's outputs with the
 * page's copy, which may be behind, and joining two streams would write the second one twice.
 */
function keepRedrawsToThePage(cell) {
  const shared = cell.sharedModel;
  let redraws = 0;
  const asRedraw = action => (...args) => {
    redraws++;
    try {
      action.apply(cell, args);
    } finally {
      redraws--;
    }
  };
  for (const name of OUTPUT_WRITERS) {
    const write = shared[name];
    shared[name] = (...args) => void (redraws || write.apply(shared, args));
  }
  const { onTrustedChanged } = cell;
  cell.onTrustedChanged = asRedraw((...args) => {
    // Drawn afresh: a stream that is redrawn in place no longer grows.
    cell.outputs.clear();
    onTrustedChanged.apply(cell, args);
    cell.outputs.fromJSON(shared.getOutputs());
  });
  shared.changed.disconnect(cell._onSharedModelChanged, cell);
  const follow = cell._onSharedModelChanged;
  cell._onSharedModelChanged = asRedraw((sender, change) => {
    // Gaining trust draws all the outputs as they now are, so it spares drawing this change first.
    const gainsTrust = change.outputsChange && !cell.trusted && shared.getMetadata('trusted');
    if (gainsTrust) cell.trusted = true;
    follow.call(cell, sender, gainsTrust ? { ...change, outputsChange: undefined, streamOutputChange: undefined } : change);
  });
  shared.changed.connect(cell._onSharedModelChanged, cell);
  return asRedraw;
}
