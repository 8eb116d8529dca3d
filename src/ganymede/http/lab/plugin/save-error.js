import { Banner } from './banner.js';

/** The server saves by itself, so it must say when it cannot. */
export function watchSaves(panel) {
  const banner = new Banner(panel, 'gm-SaveNotice');
  const { ystate } = panel.context.model.sharedModel;
  const update = () => {
    const text = ystate.get('save_error');
    if (text) banner.show({ tone: 'warn', title: 'This notebook is not being saved.', text });
    else banner.hide();
  };
  ystate.observe(update);
  panel.disposed.connect(() => ystate.unobserve(update));
}
