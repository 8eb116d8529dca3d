import { news } from './events.js';
import { api, coalesced } from './lab.js';

const ENDED_KEPT = 100;
const queues = new WeakMap();

export const hasEnded = request => !['queued', 'running'].includes(request.status);

/** The server's execute queue for one notebook's kernel, whichever window filled it. */
export class Queue extends EventTarget {
  #context;
  /** The latest state of each request. Some that have ended stay, since news can overtake the answer to a POST. */
  #states = new Map();
  #followers = new Map();
  #heardDuringRead = new Set();

  static of(sessionContext) {
    if (!queues.has(sessionContext)) queues.set(sessionContext, new Queue(sessionContext));
    return queues.get(sessionContext);
  }

  constructor(sessionContext) {
    super();
    this.#context = sessionContext;
    sessionContext.kernelChanged.connect(this.#refresh);
    news.on(['open'], sessionContext, this.#refresh);
    news.on(['job'], sessionContext, request => {
      if (request.kernel_id !== this.#kernelId && !this.#states.has(request.request_id)) return;
      this.#heardDuringRead.add(request.request_id);
      this.#take(request);
    });
  }

  /** Those that have not ended. */
  get requests() {
    return [...this.#states.values()].filter(request => !hasEnded(request) && request.kernel_id === this.#kernelId);
  }

  /** Calls `hear` with each state of a request up to its last, which is null if the server has forgotten it. */
  follow(request, hear) {
    this.#followers.set(request.request_id, hear);
    this.#take(this.#states.get(request.request_id) ?? request);
    if (request.kernel_id !== this.#kernelId) void this.#refresh();
  }

  get #kernelId() {
    return this.#context.session?.kernel?.id;
  }

  #take(request) {
    const id = request.request_id;
    this.#states.set(id, request);
    this.#followers.get(id)?.(request);
    if (hasEnded(request)) {
      this.#followers.delete(id);
      this.#heardDuringRead.delete(id);
      const ended = [...this.#states.values()].filter(hasEnded);
      if (ended.length > ENDED_KEPT) this.#states.delete(ended[0].request_id);
    }
    this.dispatchEvent(new Event('change'));
  }

  #isStale(id) {
    return this.#heardDuringRead.has(id) || hasEnded(this.#states.get(id) ?? { status: 'queued' });
  }

  #refresh = coalesced(async () => {
    this.#heardDuringRead.clear();
    const unlisted = new Map([...this.#states].filter(([, request]) => !hasEnded(request)));
    for (const request of this.#kernelId ? ((await ifKnown(`kernels/${this.#kernelId}/execute`)) ?? []) : []) {
      unlisted.delete(request.request_id);
      if (!this.#isStale(request.request_id)) this.#take(request);
    }
    for (const [id, { kernel_id }] of unlisted) {
      const request = await ifKnown(`kernels/${kernel_id}/requests/${id}`);
      if (this.#isStale(id)) continue;
      if (request) {
        this.#take(request);
      } else {
        this.#followers.get(id)?.(null);
        this.#followers.delete(id);
        this.#states.delete(id);
      }
    }
    this.dispatchEvent(new Event('change'));
  });
}

const ifKnown = path => api('GET', path).catch(error => (error.status === 404 ? null : Promise.reject(error)));
