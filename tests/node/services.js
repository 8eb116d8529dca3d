// Drives a server with the stock @jupyterlab/services client, and prints what it saw as JSON.
const { KernelManager, ServerConnection, SessionManager } = require('@jupyterlab/services');

const [scenario, address] = process.argv.slice(2);
const url = new URL(address);
const serverSettings = ServerConnection.makeSettings({
  baseUrl: url.origin + url.pathname,
  wsUrl: `ws://${url.host}${url.pathname}`,
  token: url.searchParams.get('token'),
  appendToken: true,
});
const report = console.log;
console.log = console.debug = console.warn = () => {};

async function run(kernel, code, { onOutput = () => {}, answer } = {}) {
  const future = kernel.requestExecute({ code, allow_stdin: true });
  const outputs = [];
  future.onIOPub = ({ header, content }) => {
    if (header.msg_type === 'stream') outputs.push(content.text.trim());
    else if (header.msg_type === 'execute_result') outputs.push(content.data['text/plain']);
    else if (header.msg_type === 'error') outputs.push(content.ename);
    else return;
    onOutput();
  };
  future.onStdin = prompt => future.sendInputReply({ status: 'ok', value: answer }, prompt.header);
  const reply = await future.done;
  return [reply.content.status, ...outputs.filter(Boolean)];
}

const scenarios = {
  async loss(start) {
    const { kernel } = await start('echo');
    const reasons = [];
    kernel.anyMessage.connect((_, { msg }) => {
      if (msg.content.execution_state === 'restarting') reasons.push(msg.content.reason);
    });
    const reconnected = new Promise(resolve =>
      kernel.connectionStatusChanged.connect((_, status) => status === 'connected' && reasons.length && resolve()),
    );
    const first = await run(kernel, 'one');
    const second = await run(kernel, 'lose');
    await reconnected;
    return { first, second, third: await run(kernel, 'three'), reasons, id: kernel.id };
  },

  async ipykernel(start) {
    const session = await start('python3');
    const { kernel } = session;
    const ran = await run(kernel, 'x = 6 * 7; x');
    let interrupting;
    const interrupted = await run(kernel, 'print("looping", flush=True)\nwhile True: pass', {
      onOutput: () => (interrupting ??= kernel.interrupt()),
    });
    await kernel.restart();
    const forgot = await run(kernel, '"x" in dir()');
    const answered = await run(kernel, 'input("name? ")', { answer: 'Io' });
    await session.shutdown();
    return { ran, interrupted, forgot, answered };
  },
};

const sessions = new SessionManager({ kernelManager: new KernelManager({ serverSettings }), serverSettings });
const start = name => sessions.startNew({ path: 'a.ipynb', name: 'a.ipynb', type: 'notebook', kernel: { name } });
scenarios[scenario](start).then(seen => {
  report(JSON.stringify(seen));
  process.exit(0);
});
