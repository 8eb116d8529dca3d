import { api, pause } from './lab.js';
import { keepUnsentTyping } from './unsent.js';

const NO_SUCH_FILE = 4404;
/** The close codes with which a server that is up turns a room's socket away. */
const REFUSALS = [4400, NO_SUCH_FILE, 4500];
const FAILURES_FOR_THE_LONGEST_WAIT = 5;
const LOGGED_OUT = 1008;
const TIME_TO_KEEP_TYPING_MS = 300;
const CUSTOM_MESSAGE = 2;
const RECONNECT_MS = 10_000;
const rooms = new WeakMap();

const keyOf = (context, { format, type }) => `${format}:${type}:${context.localPath}`;

/**
 * A document's link to its room. Its events are `down` and `up`, which come only after the first sync, and
 * `declined`, when the user asks for something that needs the link while it is down.
 */
export class Room extends EventTarget {
  isDown = false;
  /** Whether the link is down because the file was deleted. A new file at its path has another room. */
  isGone = false;
  /** The server's reason, if the link is down because the server will not open the room. */
  refusal = null;
  /** Resolves with an error if the room cannot be opened in the first place, and with null if it can. */
  openingError;
  /** The server's reason, if it refused the last save that this page asked for. */
  saveRefusal = null;
  contentProvider;
  #context;
  #kind;
  #provider;
  #reconnecting = null;

  /** Undefined for a document that has no room. */
  static of(model) {
    return rooms.get(model);
  }

  static watch(context, app) {
    const { fileFormat: format, contentType: type } = app.docRegistry.getModelFactory(context.factoryName);
    const registry = app.serviceManager.contents.defaultDrive.contentProviderRegistry;
    const contentProvider = registry.getProvider(context._contentProviderId);
    if (!rooms.has(context.model) && contentProvider?.providers?.has(keyOf(context, { format, type }))) {
      rooms.set(context.model, new Room(context, contentProvider, { format, type }));
    }
    return rooms.get(context.model);
  }

  constructor(context, contentProvider, kind) {
    super();
    const path = context.localPath;
    const provider = contentProvider.providers.get(keyOf(context, kind));
    this.contentProvider = contentProvider;
    this.#context = context;
    this.#kind = kind;
    this.#provider = provider;
    // The provider asks the same, but only logs a refusal and goes on waiting.
    this.openingError = api('PUT', `collaboration/session/${encodeURIComponent(path)}`, kind).then(() => null, error => error);
    provider.ready.then(() => this.#follow(provider), () => {});
  }

  /** Where the server says that the file is. */
  get path() {
    return this.#context.model.sharedModel.getState('path');
  }

  /** Providers are filed by path, so two documents that have one path for a moment displace each other's. */
  claimPath() {
    this.contentProvider.providers.set(keyOf(this.#context, this.#kind), this.#provider);
  }

  /** Tries the link now, since the socket's own next try may be seconds away. Resolves with whether it is up. */
  reconnect() {
    this.#reconnecting ??= Promise.race([this.#tryLink(), pause(RECONNECT_MS)]).then(() => {
      this.#reconnecting = null;
      return !this.isDown;
    });
    return this.#reconnecting;
  }

  async #tryLink() {
    const socket = this.#provider.wsProvider;
    // A try that is under way may have begun before the server was back.
    for (let tries = socket?.ws ? 2 : 1; tries && this.isDown && !this.isGone; tries--) {
      const done = new AbortController();
      await new Promise(resolve => {
        for (const event of ['up', 'down']) this.addEventListener(event, resolve, { signal: done.signal });
        socket?.connect();
      });
      done.abort();
    }
  }

  decline(what) {
    this.dispatchEvent(new CustomEvent('declined', { detail: what }));
  }

  #follow(provider) {
    const socket = provider.wsProvider;
    keepUnsentTyping(this, socket);
    socket.on('connection-close', ({ code, reason }) => {
      if (provider.isDisposed) return;
      // The server sends a page with no login to the login page, and from there back here.
      if (code === LOGGED_OUT) setTimeout(() => location.reload(), TIME_TO_KEEP_TYPING_MS);
      this.isDown = true;
      this.isGone ||= code === NO_SUCH_FILE;
      this.refusal = REFUSALS.includes(code) ? reason : null;
      // A refused socket did open, so y-websocket would try again ten times a second.
      if (this.refusal !== null) socket.wsUnsuccessfulReconnects = FAILURES_FOR_THE_LONGEST_WAIT;
      this.dispatchEvent(new Event('down'));
    });
    // The provider reads a save's answer too, but drops its message.
    socket.messageHandlers[CUSTOM_MESSAGE] = (_, { arr, pos }) => {
      while (arr[pos++] & 0x80); // The text's length comes first, in as many bytes as it needs.
      const answer = JSON.parse(new TextDecoder().decode(arr.subarray(pos)));
      if (answer.type === 'save') this.saveRefusal = answer.message ?? null;
    };
    socket.on('sync', isSynced => {
      if (!isSynced) return;
      this.isDown = false;
      this.isGone = false;
      this.refusal = null;
      this.dispatchEvent(new Event('up'));
    });
  }
}
