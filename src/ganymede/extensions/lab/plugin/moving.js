import { api, coalesced, lab, pause } from './lab.js';

const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 5000;

/** Each open document that has a room, with the last path that its room gave. */
const paths = new Map();
const quietened = new WeakSet();

/**
 * Keeps a document at its own room's path. JupyterLab applies a rename to whatever has the old path, which
 * mixes two documents up if one takes the other's name.
 */
export function followMoves(context, room) {
  if (paths.has(room)) return;
  const { sessionContext } = context;
  const { ystate } = context.model.sharedModel;
  const moveSession = coalesced(() => bringSession(context));
  paths.set(room, context.localPath);
  keepMovesQuiet(room.contentProvider);
  // A session may wait under a throw-away path, and the document must not follow it there.
  sessionContext.propertyChanged.disconnect(context._onSessionChanged, context);

  ystate.observe(() => {
    const { path } = room;
    if (!path || path === paths.get(room)) return;
    paths.set(room, path);
    moveWithoutSession(context, path);
    claimAll();
    void moveSession();
  });

  // The provider that is filed under this path is disposed of too, so it must be this document's.
  const dispose = context.dispose.bind(context);
  context.dispose = () => {
    if (paths.delete(room)) room.claimPath();
    dispose();
    claimAll();
  };
}

function claimAll() {
  for (const room of paths.keys()) room.claimPath();
}

/** Reports a room's move as a new file, which refreshes the file browser and renames no other document. */
function keepMovesQuiet({ fileChanged }) {
  if (quietened.has(fileChanged)) return;
  quietened.add(fileChanged);
  const emit = fileChanged.emit.bind(fileChanged);
  fileChanged.emit = change => {
    const { type, oldValue, newValue } = change;
    const isMove = type === 'rename' && [...paths].some(([room, path]) => path === oldValue.path && room.path === newValue.path);
    emit(isMove ? { type: 'new', oldValue: null, newValue } : change);
  };
}

/** JupyterLab would ask once for the session's new path, which another session may still have. */
function moveWithoutSession(context, path) {
  const { sessionContext } = context;
  const session = sessionContext.session ?? {};
  session.setPath = session.setName = () => {};
  try {
    context._updatePath(path);
  } finally {
    delete session.setPath;
    delete session.setName;
  }
  // A kernel that starts later takes these.
  sessionContext._path = path;
  sessionContext._name = lab.coreutils.PathExt.basename(path);
}

async function bringSession(context) {
  for (let wait = FIRST_WAIT_MS; ; wait = Math.min(2 * wait, LONGEST_WAIT_MS)) {
    const sessions = await api('GET', 'sessions');
    const { session } = context.sessionContext;
    if (context.isDisposed || !session) return;
    const { path } = context;
    const isTaken = sessions.some(other => other.path === path && other.id !== session.id);
    // Stepping aside frees the old path, for which the other session may be waiting.
    const wanted = isTaken ? `${path}-${session.id}` : path;
    const name = lab.coreutils.PathExt.basename(path);
    try {
      if (session.name !== name) await session.setName(name);
      if (session.path !== wanted) await session.setPath(wanted);
      if (!isTaken) return;
    } catch (error) {
      if (error.response?.status !== 409) throw error;
    }
    await pause(wait);
  }
}
