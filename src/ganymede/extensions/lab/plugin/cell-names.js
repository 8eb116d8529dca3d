/** A function that names a cell by its place in the notebook, which is how every message about Restore does. */
export function cellNamer(panel) {
  const positions = new Map(panel.content.widgets.map((cell, position) => [cell.model.id, position]));
  return id => (positions.has(id) ? `cell ${positions.get(id) + 1}` : 'code outside the notebook');
}

export const capitalized = text => text[0].toUpperCase() + text.slice(1);

export const hasCell = (panel, id) => panel.content.widgets.some(cell => cell.model.id === id);

export function goToCell(panel, id) {
  const position = panel.content.widgets.findIndex(cell => cell.model.id === id);
  if (position < 0) return;
  panel.content.activeCellIndex = position;
  panel.content.deselectAll();
  void panel.content.scrollToItem(position, 'start').catch(error => console.debug('Ganymede:', error));
}
