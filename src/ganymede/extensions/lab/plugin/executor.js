import { api, explainFailureToRun, lab, pause } from './lab.js';
import { Queue } from './queue.js';
import { kernelChecked } from './reconnecting.js';
import { Room } from './room.js';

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
    const batch = this.#batchFor(options);
    const id = cell.model.id;
    batch.sources.set(id, cell.model.sharedModel.getSource());
    options.onCellExecutionScheduled({ cell });

    const request = await batch.finished;
    if (cell.isDisposed || !request) return false;
    if (request.next_inputs[id]) setNextInput(notebook, cell, request.next_inputs[id]);
    const success = request.ran.includes(id);
    const error = request.failed === id ? new lab.notebook.KernelError(request.error) : undefined;
    options.onCellExecuted({ cell, success, error });
    return success;
  }

  #batchFor(options) {
    const { notebook } = options;
    if (!this.#gathering.has(notebook)) {
      const sources = new Map();
      const ready = Promise.resolve().then(() => {
        this.#gathering.delete(notebook);
        return kernelFor(options);
      });
      // Each waits for the one before, or two quick requests could swap on the way.
      const handIn = Promise.all([ready, this.#lastHandIn]).then(([kernel]) => kernel && submit(kernel, notebook, sources));
      this.#lastHandIn = handIn.catch(() => {});
      const finished = Promise.all([ready, handIn])
        .then(([kernel, request]) => request && outcomeOf(request, kernel, options.sessionContext))
        .catch(error => void explainFailureToRun('The cells could not be run', error, Room.of(notebook)));
      this.#gathering.set(notebook, { sources, finished });
    }
    return this.#gathering.get(notebook);
  }
}

/** Null if the server was restarted meanwhile and has forgotten the request. A strip says so. */
async function outcomeOf(request, kernel, sessionContext) {
  try {
    return await Queue.of(sessionContext).finished(kernel.id, request);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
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

async function submit(kernel, notebook, sources) {
  for (let tries = 1; ; tries++) {
    const path = notebook.sharedModel.getState('path');
    try {
      const body = { path, cells: [...sources.keys()], sources: Object.fromEntries(sources) };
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
