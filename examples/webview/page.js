// The hidden kernel page: a Worker for each run, and a relay between them and the app.
const INTERRUPT_GRACE_MS = 1000;

const tellApp = message => webkit.messageHandlers.app.postMessage(message);

class Run {
  #unanswered = new Set();
  #worker = new Worker('worker.js');

  constructor(kernelId, spec, launch) {
    Object.assign(this, { kernelId, launch });
    this.#worker.onerror = () => this.#end('exited');
    this.#worker.onmessage = ({ data }) => this.#hear(data);
    this.#worker.postMessage({ spec, launch });
  }

  send(channel, json) {
    const { msg_id: id, msg_type: type } = JSON.parse(json).header;
    this.#worker.postMessage({ channel, json });
    if (type === 'interrupt_request' || type === 'shutdown_request') {
      // Nothing but terminate() stops a busy Worker. That takes its variables, so Restore must be offered.
      this.#unanswered.add(id);
      setTimeout(() => this.#unanswered.has(id) && this.#end('lost'), INTERRUPT_GRACE_MS);
    }
  }

  stop() {
    this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker.terminate();
    this.#unanswered.clear();
  }

  #hear({ channel, json }) {
    if (channel === 'echo') return this.#worker.postMessage({ channel });
    if (channel === 'exit') return this.#end('exited');
    if (channel === 'control') this.#unanswered.delete(JSON.parse(json).parent_header.msg_id);
    tellApp({ event: 'message', runId: this.launch.run_id, channel, json });
  }

  #end(reason) {
    callbacks.stop(this.kernelId);
    tellApp({ event: reason, runId: this.launch.run_id });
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
