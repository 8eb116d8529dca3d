// Two stock Yjs clients type in one notebook while the server runs its first cell. Prints what each ends with.
const { WebsocketProvider } = require('y-websocket');
const Y = require('yjs');

const [address, kernelId] = process.argv.slice(2);
const url = new URL(address);
const token = url.searchParams.get('token');
const pause = () => new Promise(resolve => setTimeout(resolve, 5));
const call = async (method, path, body) =>
  (await fetch(`${url.origin}/api/${path}?token=${token}`, { method, body: JSON.stringify(body) })).json();

async function join(room) {
  const doc = new Y.Doc();
  const options = { params: { token }, WebSocketPolyfill: require('ws'), disableBc: true };
  const provider = new WebsocketProvider(`ws://${url.host}/api/collaboration/room`, room, doc, options);
  provider.awareness.setLocalState({ user: {} });
  await new Promise(resolve => provider.once('sync', resolve));
  const [run, typed] = doc.getArray('cells').toArray();
  const view = () => ({
    printed: run.get('outputs').get(0)?.get('text').toString(),
    typed: typed.get('source').toString(),
    others: provider.awareness.getStates().size - 1,
  });
  return { view, type: text => typed.get('source').insert(0, text), isDone: () => run.get('execution_count') && run.get('execution_state') === 'idle' };
}

(async () => {
  const { fileId } = await call('PUT', 'collaboration/session/a.ipynb', { format: 'json', type: 'notebook' });
  const room = `json:notebook:${fileId}`;
  const clients = [await join(room), await join(room)];
  await call('POST', `kernels/${kernelId}/execute`, { cell_id: 'run', document_id: room });
  for (; !clients.every(client => client.isDone()); await pause()) {
    clients[0].type('🪐');
    clients[1].type('x');
  }
  while (clients[0].view().typed !== clients[1].view().typed) await pause();
  console.log(JSON.stringify(clients.map(client => client.view())));
  process.exit(0);
})();
