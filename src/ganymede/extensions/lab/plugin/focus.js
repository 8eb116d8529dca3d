/** A cell that is moved from elsewhere is deleted and made anew, which would drop the focus to the page's body. */
export function keepFocus(panel) {
  const notebook = panel.content;
  const { ydoc } = panel.context.model.sharedModel;
  const changesCells = transaction => transaction.changed.has(ydoc.getArray('cells'));
  const readIds = () => notebook.widgets.map(cell => cell.model.id);
  // Noted in advance, because a deleted cell no longer has its id.
  let ids = readIds();
  let held = null;

  const remember = transaction => {
    if (transaction.local || !changesCells(transaction)) return;
    const cell = notebook.activeCell;
    if (!cell?.node.contains(document.activeElement)) return;
    held = {
      cell,
      ids,
      position: notebook.activeCellIndex,
      selection: cell.editor?.hasFocus() ? cell.editor.editor.state.selection.main : null,
    };
  };

  const restore = transaction => {
    if (!changesCells(transaction)) return;
    ids = readIds();
    const before = held;
    held = null;
    if (!before || notebook.widgets.includes(before.cell)) return;
    const areAllNew = !ids.some(id => before.ids.includes(id));
    const position = areAllNew ? Math.min(before.position, ids.length - 1) : ids.indexOf(before.ids[before.position]);
    if (position >= 0) focus(notebook, position, before.selection).catch(error => console.debug('Ganymede:', error));
  };

  ydoc.on('beforeObserverCalls', remember);
  ydoc.on('afterTransaction', restore);
  panel.disposed.connect(() => {
    ydoc.off('beforeObserverCalls', remember);
    ydoc.off('afterTransaction', restore);
  });
}

async function focus(notebook, position, selection) {
  const cell = notebook.widgets[position];
  notebook.activeCellIndex = position;
  notebook.deselectAll();
  // A cell that is out of view has no editor yet.
  if (!cell.inViewport) await notebook.scrollToItem(position);
  await cell.ready;
  const isElsewhere = document.activeElement !== document.body && !notebook.node.contains(document.activeElement);
  if (notebook.activeCell !== cell || isElsewhere) return;
  if (!selection) return cell.node.focus();
  notebook.mode = 'edit';
  if (cell.rendered) cell.rendered = false;
  const view = cell.editor.editor;
  const within = offset => Math.min(offset, view.state.doc.length);
  view.dispatch({ selection: { anchor: within(selection.anchor), head: within(selection.head) } });
  view.focus();
}
