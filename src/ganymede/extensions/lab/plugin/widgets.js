import { wrapRenderer } from './renderers.js';
import { hasModel } from './widget-models.js';

const WIDGET_VIEW = 'application/vnd.jupyter.widget-view+json';
const QUIET_MS = 5000;

/**
 * A widget's output comes by the room and its model by the kernel's socket, so the output can be first.
 * This holds its drawing back until that socket has brought the same output, or has gone quiet.
 */
export function drawWidgetsInOrder(panel) {
  const arrived = new Set();
  const waiting = new Map();
  let mayBeBehind = false;
  let timer;

  function release(id) {
    arrived.add(id);
    waiting.get(id)?.resolve();
    waiting.delete(id);
  }

  function awaitQuiet() {
    clearTimeout(timer);
    if (waiting.size) timer = setTimeout(() => [...waiting.keys()].forEach(release), QUIET_MS);
  }

  function arrival(id) {
    if (!waiting.has(id)) {
      const wait = {};
      wait.promise = new Promise(resolve => (wait.resolve = resolve));
      waiting.set(id, wait);
    }
    awaitQuiet();
    return waiting.get(id).promise;
  }

  // JupyterLab emits this once it has handled the message, and so every message before it.
  panel.sessionContext.iopubMessage.connect((_, { content }) => {
    const id = content.data?.[WIDGET_VIEW]?.model_id;
    if (id) release(id);
    awaitQuiet();
  });

  const { cells, sharedModel } = panel.context.model;
  // The outputs that the notebook had when it was opened are no news to the kernel's socket.
  void panel.context.ready.then(() => {
    for (const cell of cells) {
      for (const output of cell.sharedModel.youtputs ?? []) arrived.add(output.get?.('data')?.[WIDGET_VIEW]?.model_id);
    }
    mayBeBehind = !sharedModel.isDisposed;
  });

  wrapRenderer(panel, WIDGET_VIEW, async (model, draw) => {
    const id = model.data[WIDGET_VIEW]?.model_id;
    if (mayBeBehind && !arrived.has(id) && !hasModel(panel.context.model, id)) await arrival(id);
    await draw(model);
  });
}
