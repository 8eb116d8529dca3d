import { coalesced, lab, pause } from './lab.js';

/** The number is the format's version. Each record is a whole Yjs document, under [root, room, tab]. */
const DATABASE = ['ganymede-unsent', 1];
const TABLE = 'documents';
/** Typing this recent may have gone into a link that was dead already. */
const IN_DOUBT_MS = 120_000;
const TIME_TO_STORE_MS = 2000;
const RESTS_PER_WRITE = 5;

const tab = crypto.getRandomValues(new Uint32Array(3)).join('-');
const root = () => lab.coreutils.PageConfig.getOption('serverRoot');
const handedIn = new Set();
let database;

const settled = request =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function inTable(action) {
  if (!database) {
    const opening = indexedDB.open(...DATABASE);
    opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE);
    database = settled(opening);
  }
  const transaction = (await database).transaction(TABLE, 'readwrite');
  const result = settled(action(transaction.objectStore(TABLE)));
  transaction.commit();
  return result;
}

/** Keeps what is typed offline in the browser, so that it outlives the tab. `socket` is the room's. */
export function keepUnsentTyping(room, socket) {
  const key = [root(), socket.roomname, tab];
  let typedAt = -Infinity;
  let outages = 0;

  const store = coalesced(async () => {
    const began = performance.now();
    const whole = lab.yjs.encodeStateAsUpdate(socket.doc);
    await inTable(table => table.put(whole, key));
    await pause((performance.now() - began) * RESTS_PER_WRITE);
  });

  socket.doc.on('update', (_, origin) => {
    if (origin === socket) return;
    typedAt = performance.now();
    if (room.isDown) void store();
  });
  let wasDown = false;
  room.addEventListener('down', () => {
    if (wasDown) return;
    wasDown = true;
    outages++;
    if (performance.now() - typedAt < IN_DOUBT_MS) void store();
  });
  room.addEventListener('up', async () => {
    const outagesThen = outages;
    wasDown = false;
    await pause(TIME_TO_STORE_MS);
    if (outages === outagesThen) inTable(table => table.delete(key)).catch(error => console.debug('Ganymede:', error));
  });
  handInForClosedTabs(socket).catch(error => console.debug('Ganymede:', error));
}

/** Each copy joins the room as the client that it was, so the server merges it as it would have then. */
async function handInForClosedTabs(socket) {
  const address = socket.url.split(`/${socket.roomname}`)[0];
  for (const key of await inTable(table => table.getAllKeys())) {
    // Its file may have another room by now. Another root may be served at this address, or this root may have moved.
    const [itsRoot, roomname, itsTab] = key;
    if (itsTab === tab || handedIn.has(String(key)) || (itsRoot !== root() && roomname !== socket.roomname)) continue;
    handedIn.add(String(key));
    const whole = await inTable(table => table.get(key));
    if (!whole) continue;
    const doc = new lab.yjs.Doc();
    lab.yjs.applyUpdate(doc, whole);
    const visitor = new socket.constructor(address, roomname, doc, { disableBc: true });
    visitor.awareness.setLocalState(null);
    let hasDropped = false;
    await new Promise(resolve => {
      visitor.once('sync', resolve);
      visitor.once('connection-close', () => resolve((hasDropped = true)));
    });
    await pause(TIME_TO_STORE_MS);
    if (hasDropped) handedIn.delete(String(key));
    else await inTable(table => table.delete(key));
    visitor.destroy();
    doc.destroy();
  }
}
