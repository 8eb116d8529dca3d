import { capitalized, cellNamer, goToCell, hasCell } from './cell-names.js';
import { button, count, el, lab } from './lab.js';

const CELLS_SHOWN = 100;

/** Shows what each cell gave in the Restore, where that was not what it gave before. */
export async function showDifferences(panel, differs) {
  const { Dialog } = lab.apputils;
  const { OutputArea, OutputAreaModel } = lab.outputarea;
  const { Panel, Widget } = lab.widgets;
  const nameOf = cellNamer(panel);
  const list = new Panel();
  list.addClass('gm-List');
  const paragraph = (text, className = '') => new Widget({ node: el('p', { className }, text) });

  for (const { id, outputs } of differs.slice(0, CELLS_SHOWN)) {
    const go = () => {
      dialog.reject();
      goToCell(panel, id);
    };
    const heading = el('header', {}, el('strong', {}, capitalized(nameOf(id))), hasCell(panel, id) && button('Go to Cell', go));
    list.addWidget(new Widget({ node: heading }));
    if (outputs?.length) {
      list.addWidget(new OutputArea({ model: new OutputAreaModel({ values: outputs }), rendermime: panel.content.rendermime }));
    } else {
      list.addWidget(paragraph(outputs ? 'It gave no output this time.' : 'Its new output is too large to keep.', 'gm-Muted'));
    }
  }
  const rest = differs.slice(CELLS_SHOWN).map(({ id }) => nameOf(id));
  if (rest.length) list.addWidget(paragraph(`And ${count(rest.length, 'other')}: ${rest.join(', ')}.`, 'gm-Muted'));

  const body = new Panel();
  body.addClass('gm-Differences');
  body.addWidget(paragraph('This is what they gave this time. The notebook still shows what they gave before.'));
  body.addWidget(list);
  const dialog = new Dialog({ title: 'Outputs That Differ', body, buttons: [Dialog.okButton({ label: 'Close' })] });
  await dialog.launch();
}
