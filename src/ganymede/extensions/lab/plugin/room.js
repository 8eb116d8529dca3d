import { api } from './lab.js';

/** The close codes with which a server that is up turns a room's socket away. */
const REFUSALS = [4400, 4404, 4500];
const FAILURES_FOR_THE_LONGEST_WAIT = 5;
const rooms = new WeakMap();

/**
 * A document's link to its room. Its events are `down` and `up`, which come only after the first sync, and
 * `declined`, when the user asks for something that needs the link while it is down.
 */
export class Room extends EventTarget {
  isDown = false;
  /** The server's reason, if the link is down because the server will not open the room. */
  refusal = null;
  /** Resolves with an error if the room cannot be opened in the first place, and with null if it can. */
  openingError;

  /** Undefined for a document that has no room. */
  static of(model) {
    return rooms.get(model);
  }

  static watch(context, app) {
    const { fileFormat: format, contentType: type } = app.docRegistry.getModelFactory(context.factoryName);
    const registry = app.serviceManager.contents.defaultDrive.contentProviderRegistry;
    const provider = registry.getProvider(context._contentProviderId)?.providers?.get(`${format}:${type}:${context.localPath}`);
    if (provider && !rooms.has(context.model)) rooms.set(context.model, new Room(provider, context.localPath, { format, type }));
    return rooms.get(context.model);
  }

  constructor(provider, path, kind) {
    super();
    // The provider asks the same, but only logs a refusal and goes on waiting.
    this.openingError = api('PUT', `collaboration/session/${encodeURIComponent(path)}`, kind).then(() => null, error => error);
    provider.ready.then(() => this.#follow(provider), () => {});
  }

  decline(what) {
    this.dispatchEvent(new CustomEvent('declined', { detail: what }));
  }

  #follow(provider) {
    const socket = provider.wsProvider;
    socket.on('connection-close', ({ code, reason }) => {
      if (provider.isDisposed) return;
      this.isDown = true;
      this.refusal = REFUSALS.includes(code) ? reason : null;
      // A refused socket did open, so y-websocket would try again ten times a second.
      if (this.refusal !== null) socket.wsUnsuccessfulReconnects = FAILURES_FOR_THE_LONGEST_WAIT;
      this.dispatchEvent(new Event('down'));
    });
    socket.on('sync', isSynced => {
      if (!isSynced) return;
      this.isDown = false;
      this.refusal = null;
      this.dispatchEvent(new Event('up'));
    });
  }
}
