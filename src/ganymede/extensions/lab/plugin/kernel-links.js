import { Banner } from './banner.js';
import { api, button, lab } from './lab.js';

const CUT_OFF = 'The server was ended while this cell ran, so it was cut off.';

/** The websocket of each kernel that the page uses, consoles' too. JupyterLab may wait half a minute to retry one. */
export class KernelLinks {
  #app;
  #kernels = new Set();
  /** By kernel, the cells that it had when its link broke. */
  #unanswered = new Map();
  #banners = new WeakMap();
  #serverStarted = startOfServer().catch(() => null);

  constructor(app, onBreak) {
    this.#app = app;
    const manager = app.serviceManager.kernels;
    const connectTo = manager.connectTo.bind(manager);
    manager.connectTo = options => {
      const kernel = connectTo(options);
      this.#kernels.add(kernel);
      kernel.disposed.connect(() => this.#kernels.delete(kernel));
      kernel.connectionStatusChanged.connect((_, status) => {
        if (status !== 'connecting') return;
        if (!this.#unanswered.has(kernel)) this.#unanswered.set(kernel, unansweredCells(kernel));
        onBreak();
      });
      return kernel;
    };
  }

  /** The server answers again. `wasOut` is false if it never failed to. */
  async mend(wasOut) {
    const [before, now] = [await this.#serverStarted, await startOfServer()];
    this.#serverStarted = now;
    const isAnother = before !== null && before !== now;
    for (const kernel of this.#kernels) {
      if (isAnother) this.#unanswered.get(kernel)?.forEach(future => cutOff(kernel, future));
      if (wasOut && kernel.connectionStatus !== 'connected') kernel.reconnect().catch(error => console.debug('Ganymede:', error));
    }
    this.#unanswered.clear();
    if (isAnother) await this.#tellConsoles();
  }

  async #tellConsoles() {
    const lost = (await api('GET', 'kernels')).filter(({ lifecycle }) => lifecycle.reason === 'lost').map(({ id }) => id);
    for (const panel of this.#app.shell.widgets('main')) {
      if (!panel.console || !lost.includes(panel.sessionContext.session?.kernel?.id)) continue;
      const banner = this.#banners.get(panel) ?? new Banner(panel, 'gm-KernelGoneNotice');
      this.#banners.set(panel, banner);
      const actions = [button('Dismiss', () => banner.hide())];
      banner.show({ tone: 'info', title: 'The system stopped the kernel.', text: 'Your variables are gone.', actions });
    }
  }
}

const startOfServer = async () => (await api('GET', 'status')).started;

/** Those that were sent. JupyterLab sends the others once it has reconnected. */
function unansweredCells(kernel) {
  const isSent = ({ msg }) => msg.header.msg_type === 'execute_request' && !kernel._pendingMessages.includes(msg);
  return [...kernel._futures.values()].filter(isSent);
}

/** The server that had the request is gone, so nothing else will ever answer it. */
function cutOff(kernel, future) {
  if (future.isDisposed) return;
  const error = { ename: 'KernelLost', evalue: CUT_OFF, traceback: [`KernelLost: ${CUT_OFF}`] };
  const answers = [
    ['iopub', 'error', error],
    ['shell', 'execute_reply', { ...error, status: 'error', execution_count: null }],
    ['iopub', 'status', { execution_state: 'idle' }],
  ];
  kernel.removeInputGuard();
  for (const [channel, msgType, content] of answers) {
    const options = { channel, msgType, content, session: kernel.clientId, parentHeader: future.msg.header };
    void future.handleMsg(lab.services.KernelMessage.createMessage(options));
  }
}
