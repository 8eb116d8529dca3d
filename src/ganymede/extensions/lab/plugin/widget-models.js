import { lab } from './lab.js';

const SAVE_STATE_AFTER_MS = 300;
const RESTS_PER_SAVE = 20;

const managers = new WeakMap();

/** Whether the setting "Save Widget State Automatically" is on for this notebook. */
export const savesWidgetState = notebook => Boolean(managers.get(notebook)?._settings.saveState);

export const hasModel = (notebook, id) => Boolean(managers.get(notebook)?.has_model(id));

/** The server sends an Output widget whole. Drawing it all again would run its scripts again, and lose what was typed in it. */
function drawOnlyWhatIsNew({ prototype }) {
  const { setOutputs } = prototype;
  prototype.setOutputs = function (model, value, options) {
    if (!options?.newMessage && !grow(this.outputs, this.previous('outputs'), this.get('outputs'))) setOutputs.call(this, model, value, options);
  };
}

/** False, with nothing changed, unless `wanted` is `shown` and more. Its last stream may have any new text. */
function grow(area, shown, wanted) {
  if (shown?.length !== area.length) return false;
  const [last, grown] = [shown.at(-1), wanted[shown.length - 1]];
  if (!grown || area.clearNext) return false;
  const isSameStream = [last, grown].every(it => it.output_type === 'stream' && typeof it.text === 'string') && last.name === grown.name;
  const settled = isSameStream ? shown.slice(0, -1) : shown;
  if (!settled.every((output, position) => lab.lumino.JSONExt.deepEqual(output, wanted[position]))) return false;
  if (isSameStream && grown.text !== last.text) {
    const { text } = area.get(area.length - 1).streamText;
    const kept = grown.text.startsWith(text) ? text.length : 0;
    if (!kept) area.removeStreamOutput(text.length);
    area.appendStreamOutput(grown.text.slice(kept));
    area._streamIndex = grown.text.length;
  }
  wanted.slice(shown.length).forEach(output => area.add(output));
  return true;
}

/** The manager puts its state in the notebook only when the page saves, and here it is the server that does. */
function keepStateInTheRoom({ prototype }) {
  const { register_model, restoreWidgets, setDirty } = prototype;
  const due = new WeakSet();
  let tookMs = 0;
  prototype.restoreWidgets = function (notebook, ...rest) {
    managers.set(notebook, this);
    return restoreWidgets.call(this, notebook, ...rest);
  };
  prototype.register_model = function (id, promise) {
    promise.then(model => model.on('change', () => this.setDirty()), () => {});
    register_model.call(this, id, promise);
  };
  prototype.setDirty = function () {
    const isInRoom = this.context.model.sharedModel.getState('document_id');
    if (!isInRoom) return setDirty.call(this);
    if (!this._settings.saveState || !this.restoredStatus || due.has(this)) return;
    due.add(this);
    setTimeout(() => {
      const began = performance.now();
      due.delete(this);
      if (!this.isDisposed && !this.context.isDisposed) this._saveState();
      tookMs = performance.now() - began;
    }, Math.max(SAVE_STATE_AFTER_MS, tookMs * RESTS_PER_SAVE));
  };
}

if (lab.widgetManager) {
  drawOnlyWhatIsNew(lab.widgetManager.output.OutputModel);
  keepStateInTheRoom(lab.widgetManager.WidgetManager);
}
