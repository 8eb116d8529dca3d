/** JupyterLab's own packages, by short name. entry.js fills this in before any other module loads. `app` comes later. */
export const lab = {};

/** An element. Strings among the children are always text, never markup. */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child !== null && child !== undefined && child !== false));
  return element;
}

export function button(label, onclick, isPrimary = false) {
  const look = isPrimary ? 'jp-mod-accept' : 'gm-mod-quiet';
  return el('button', { className: `jp-mod-styled gm-Button ${look}`, onclick }, label);
}

export const count = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;

export const pause = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

const SLOW_MS = 3000;

/** Its event `slow` says that a call has long gone unanswered, as it would by a frozen server. */
export const calls = new EventTarget();

export const isOutOfReach = error => error instanceof lab.services.ServerConnection.NetworkError;

/** If the server could not be reached, the document's offline strip says so better than a dialog would. */
export async function explainFailureToRun(title, error, room) {
  if (room && isOutOfReach(error)) room.decline('run');
  else await lab.apputils.showErrorMessage(title, error);
}

/** Calls the server. Throws an error with `status` if it refuses. */
export async function api(method, path, body) {
  const { ServerConnection } = lab.services;
  const settings = ServerConnection.makeSettings();
  const init = { method, body: body && JSON.stringify(body) };
  const timer = setTimeout(() => calls.dispatchEvent(new Event('slow')), SLOW_MS);
  const response = await ServerConnection.makeRequest(`${settings.baseUrl}api/${path}`, init, settings).finally(() => clearTimeout(timer));
  const text = await response.text();
  if (response.status >= 400) {
    throw Object.assign(new Error(JSON.parse(text).message), { status: response.status });
  }
  return text ? JSON.parse(text) : null;
}

/** A function that runs `action`, never twice at once, and once more if it was called meanwhile. */
export function coalesced(action) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await action().catch(error => console.debug('Ganymede:', error));
    }
    isRunning = false;
  };
}
