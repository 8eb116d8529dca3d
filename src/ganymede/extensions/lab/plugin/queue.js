import { api, coalesced } from './lab.js';

const QUICKEST_MS = 50;
const SLOWEST_MS = 700;
const queues = new WeakMap();

/** The server's execute queue for one notebook's kernel, whichever window filled it. */
export class Queue extends EventTarget {
  requests = [];
  #context;
  #awaited = new Map();
  #delay = QUICKEST_MS;
  #timer;

  static of(sessionContext) {
    if (!queues.has(sessionContext)) queues.set(sessionContext, new Queue(sessionContext));
    return queues.get(sessionContext);
  }

  constructor(sessionContext) {
    super();
    this.#context = sessionContext;
    for (const signal of ['statusChanged', 'kernelChanged', 'connectionStatusChanged']) {
      sessionContext[signal].connect(() => this.#hurry());
    }
  }

  /** Resolves with the request's last state. */
  finished(kernelId, request) {
    return new Promise((resolve, reject) => {
      this.#awaited.set(request.request_id, { kernelId, resolve, reject });
      this.#hurry();
    });
  }

  #hurry() {
    this.#delay = QUICKEST_MS;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#poll, QUICKEST_MS);
  }

  #poll = coalesced(async () => {
    try {
      await this.#read();
    } finally {
      clearTimeout(this.#timer);
      if (!this.#context.isDisposed && (this.requests.length || this.#awaited.size)) {
        this.#delay = Math.min(this.#delay * 1.5, SLOWEST_MS);
        this.#timer = setTimeout(this.#poll, this.#delay);
      }
    }
  });

  async #read() {
    const kernel = this.#context.session?.kernel;
    const awaited = [...this.#awaited];
    this.requests = kernel ? await api('GET', `kernels/${kernel.id}/execute`) : [];
    for (const [id, { kernelId, resolve, reject }] of awaited) {
      if (this.requests.some(request => request.request_id === id)) continue;
      try {
        const request = await api('GET', `kernels/${kernelId}/requests/${id}`);
        if (['queued', 'running'].includes(request.status)) continue;
        resolve(request);
      } catch (error) {
        if (!error.status) throw error;
        reject(error);
      }
      this.#awaited.delete(id);
    }
    this.dispatchEvent(new Event('change'));
  }
}
