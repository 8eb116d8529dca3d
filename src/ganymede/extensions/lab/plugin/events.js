import { lab } from './lab.js';

const QUICKEST_RETRY_MS = 500;
const SLOWEST_RETRY_MS = 15_000;

/**
 * The server's news. Its events are `lifecycle`, `restore` and `job`, and `open`, after which whatever was
 * missed must be read again. JupyterLab has such a socket too, but does not say when it has had a gap.
 */
class News extends EventTarget {
  #socket = null;
  #retryMs = QUICKEST_RETRY_MS;
  #timer;

  /** For when there has been an outage, which may have killed the socket without closing it. */
  reconnect() {
    if (this.#socket?.readyState === WebSocket.CONNECTING) return;
    clearTimeout(this.#timer);
    this.#socket?.close();
    const socket = new WebSocket(`${lab.services.ServerConnection.makeSettings().wsUrl}api/events/subscribe`);
    this.#socket = socket;
    socket.onopen = () => {
      this.#retryMs = QUICKEST_RETRY_MS;
      this.dispatchEvent(new Event('open'));
    };
    socket.onmessage = ({ data }) => {
      const detail = JSON.parse(data);
      const kind = detail.schema_id.match(/(\w+):v1$/)?.[1];
      if (socket === this.#socket) this.dispatchEvent(new CustomEvent(kind, { detail }));
    };
    socket.onclose = () => {
      if (socket !== this.#socket) return;
      this.#timer = setTimeout(() => this.reconnect(), this.#retryMs);
      this.#retryMs = Math.min(2 * this.#retryMs, SLOWEST_RETRY_MS);
    };
  }

  /** For as long as `owner`, which has a `disposed` signal, lives. */
  on(kinds, owner, hear) {
    const done = new AbortController();
    for (const kind of kinds) this.addEventListener(kind, ({ detail }) => hear(detail), { signal: done.signal });
    owner.disposed.connect(() => done.abort());
  }
}

export const news = new News();
