import { api, explainFailureToRun, lab, pause } from './lab.js';
import { hasEnded, Queue } from './queue.js';
import { kernelChecked } from './reconnecting.js';
import { Room } from './room.js';
import { savesWidgetState } from './widget-models.js';

const TRIES_FOR_A_NEW_CELL = 10;

/** JupyterLab asks for each cell of a "run all" in the same tick. They go to the server as one batch. */
export class ServerExecutor {
  #gathering = new WeakMap();
  #lastHandIn = Promise.resolve();

  async runCell(options) {
    const { cell, notebook, sessionContext } = options;
    const isInRoom = notebook.sharedModel.getState('document_id');
    if (cell.model.type !== 'code' || !cell.model.sharedModel.getSource().trim() || !sessionContext || !isInRoom) {
      return lab.notebook.runCell(options);
    }
    const room = Room.of(notebook);
    if (room?.isDown && !(await room.reconnect())) {
      room.decline('run');
      return false;
    }
    const { id } = cell.model;
    cell.outputHidden = false;
    const outcome = this.#batchFor(options).add(id, cell.model.sharedModel.getSource());
    options.onCellExecutionScheduled({ cell });

    const { request, success } = await outcome;
    if (cell.isDisposed || !request) return false;
    if (request.next_inputs[id]) setNextInput(notebook, cell, request.next_inputs[id]);
    const error = request.failed === id ? new lab.notebook.KernelError(request.error) : undefined;
    options.onCellExecuted({ cell, success, error });
    return success;
  }

  #batchFor(options) {
    const { notebook } = options;
    if (!this.#gathering.has(notebook)) {
      const batch = new Batch();
      const ready = Promise.resolve().then(() => {
        this.#gathering.delete(notebook);
        return kernelFor(options);
      });
      // Each waits for the one before, or two quick requests could swap on the way.
      this.#lastHandIn = Promise.all([ready, this.#lastHandIn])
        .then(async ([kernel]) => {
          if (!kernel) return batch.hear(null);
          Queue.of(options.sessionContext).follow(await submit(kernel, options, batch.sources), request => batch.hear(request));
        })
        .catch(error => {
          batch.hear(null);
          void explainFailureToRun('The cells could not be run', error, Room.of(notebook));
        });
      this.#gathering.set(notebook, batch);
    }
    return this.#gathering.get(notebook);
  }
}

/** Gives each of its cells an outcome as soon as that cell has one, without waiting for the rest or for the save. */
class Batch {
  sources = new Map();
  #outcomes = new Map();
  #resolvers = [];
  #settled = 0;

  add(id, source) {
    this.sources.set(id, source);
    if (!this.#outcomes.has(id)) this.#outcomes.set(id, new Promise(resolve => this.#resolvers.push(resolve)));
    return this.#outcomes.get(id);
  }

  /** Null if there is no request, or the server was restarted and has forgotten it. A strip says so. */
  hear(request) {
    const done = request?.steps_run ?? 0;
    const upTo = !request || request.failed || hasEnded(request) ? this.#resolvers.length : done;
    for (; this.#settled < upTo; this.#settled++) this.#resolvers[this.#settled]({ request, success: this.#settled < done });
  }
}

async function kernelFor({ sessionContext, sessionDialogs }) {
  await sessionContext.ready;
  await kernelChecked(sessionContext);
  if (sessionContext.hasNoKernel && (await sessionContext.startKernel())) {
    await sessionDialogs?.selectKernel(sessionContext);
  }
  while (!sessionContext.hasNoKernel && !sessionContext.session?.kernel && !sessionContext.isDisposed) await pause(50);
  return sessionContext.session?.kernel;
}

async function submit(kernel, { notebook, notebookConfig: { recordTiming } }, sources) {
  const metadata = { deletedCells: notebook.deletedCells.splice(0), recordTiming };
  const choices = { metadata, record_timing: recordTiming, save_widgets: savesWidgetState(notebook), save_if_large: false };
  for (let tries = 1; ; tries++) {
    const path = notebook.sharedModel.getState('path');
    try {
      const body = { path, cells: [...sources.keys()], sources: Object.fromEntries(sources), ...choices };
      return await api('POST', `kernels/${kernel.id}/execute`, body);
    } catch (error) {
      // A cell made a moment ago may still be on its way to the room.
      if (error.status !== 404 || tries === TRIES_FOR_A_NEW_CELL) throw error;
      await pause(100);
    }
  }
}

function setNextInput(notebook, cell, { text, replace }) {
  // The editor counts a CRLF as one character and Yjs as two, so later edits would land in the wrong place.
  const source = text.replace(/\r\n?/g, '\n');
  if (replace) {
    cell.model.sharedModel.setSource(source);
  } else {
    const position = notebook.sharedModel.cells.indexOf(cell.model.sharedModel) + 1;
    notebook.sharedModel.insertCell(position, { cell_type: 'code', source, metadata: { trusted: false } });
  }
}
