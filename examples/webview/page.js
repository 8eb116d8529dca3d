// The hidden kernel page: a Worker for each run, and a relay between them and the app.
const INTERRUPT_GRACE_MS = 1000;

const tellApp = message => webkit.messageHandlers.app.postMessage(message);

class Run {
  #unanswered = new Map();
  #executionCount = 0;
  #worker;

  constructor(kernelId, spec, launch) {
    Object.assign(this, { kernelId, spec, launch });
    this.#startWorker();
  }

  send(channel, json) {
    const { msg_id: id, msg_type: type } = JSON.parse(json).header;
    if (channel !== 'stdin') this.#unanswered.set(id, { id, type, channel, json });
    this.#worker.postMessage({ channel, json });
    if (type === 'interrupt_request' || type === 'shutdown_request') {
      setTimeout(() => this.#unanswered.has(id) && this.#replaceWorker(id), INTERRUPT_GRACE_MS);
    }
  }

  stop() {
    this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker.terminate();
    this.#unanswered.clear();
  }

  #startWorker(predecessor) {
    this.#worker = new Worker('worker.js');
    this.#worker.onerror = () => this.#exit();
    this.#worker.onmessage = ({ data }) => this.#hear(data);
    this.#worker.postMessage({ spec: this.spec, launch: this.launch, predecessor });
  }

  #hear({ channel, json }) {
    if (channel === 'echo') return this.#worker.postMessage({ channel });
    if (channel === 'exit') return this.#exit();
    const { header, parent_header: parent, content } = JSON.parse(json);
    if (header.msg_type === 'execute_input') this.#executionCount = content.execution_count;
    if (content.execution_state === 'idle') this.#unanswered.delete(parent.msg_id);
    tellApp({ event: 'message', runId: this.launch.run_id, channel, json });
  }

  // Nothing but terminate() stops a busy Worker. Its successor answers the requests that it left.
  #replaceWorker(interruptId) {
    const left = [...this.#unanswered.values()];
    const first = left.find(({ id, type }) => type === 'execute_request' || id === interruptId);
    this.stop();
    this.#startWorker({ executionCount: this.#executionCount, cutOffId: first.id === interruptId ? null : first.id });
    left.forEach(({ channel, json }) => this.send(channel, json));
  }

  #exit() {
    callbacks.stop(this.kernelId);
    tellApp({ event: 'exited', runId: this.launch.run_id });
  }
}

const runs = new Map();

const callbacks = {
  start(kernelId, specJson, launchJson) {
    callbacks.stop(kernelId);
    runs.set(kernelId, new Run(kernelId, JSON.parse(specJson), JSON.parse(launchJson)));
  },
  send(kernelId, channel, json) {
    runs.get(kernelId)?.send(channel, json);
  },
  stop(kernelId) {
    runs.get(kernelId)?.stop();
    runs.delete(kernelId);
  },
};

window.callbacks = callbacks;
tellApp({ event: 'ready' });
