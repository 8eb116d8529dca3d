import { Banner } from './banner.js';
import { api, button, coalesced, count, lab } from './lab.js';
import { showLog } from './log.js';
import { confirmRestore, nameOfCell } from './restore-dialog.js';

const LOOK_AGAIN_MS = 2000;

const HEADLINES = {
  lost: { tone: 'info', title: 'The system stopped the kernel.' },
  culled: { tone: 'info', title: 'The kernel was shut down while it was idle.' },
  exited: { tone: 'warn', title: 'The kernel crashed.' },
  launch_failed: { tone: 'warn', title: 'The kernel could not start.' },
};

/** Says why a notebook's kernel ended, and offers Restore. The server keeps the plan, so any window can. */
export class LossNotice {
  #panel;
  #queue;
  #banner;
  #kernel = null;
  #plan = null;
  #death = null;
  #restoring = null;
  #stoppedAt = null;
  #timer;

  constructor(panel, queue) {
    this.#panel = panel;
    this.#queue = queue;
    this.#banner = new Banner(panel, 'gm-LossNotice');
    const context = panel.sessionContext;
    // This is what shows the dialog "The kernel appears to have died".
    context.statusChanged.disconnect(panel._onSessionStatusChanged, panel);
    context.kernelChanged.connect((_, { newValue }) => this.#follow(newValue));
    context.statusChanged.connect((_, status) => ['busy', 'idle'].includes(status) || this.#refresh());
    context.connectionStatusChanged.connect(this.#refresh);
    queue.addEventListener('change', () => this.#followRestore());
    this.#follow(context.session?.kernel);
  }

  #follow(kernel) {
    if (!kernel) return;
    this.#kernel = { id: kernel.id, name: kernel.name };
    this.#death = null;
    kernel.anyMessage.connect((_, { msg: { content } }) => {
      if (content.execution_state !== 'dead') return;
      // Its session is gone too, which JupyterLab would not learn until its next poll.
      void this.#panel.sessionContext.sessionManager.refreshRunning();
      if (content.reason === 'launch_failed') {
        this.#death = { ...content, kernel_id: kernel.id, cells: [] };
        this.#draw();
      }
    });
    this.#refresh();
  }

  #refresh = coalesced(async () => {
    clearTimeout(this.#timer);
    if (!this.#kernel || this.#panel.isDisposed) return;
    this.#plan = await api('GET', `kernels/${this.#kernel.id}/restore`).catch(error => {
      if (error.status === 404) return {}; // A restarted server knows neither the kernel nor its plan.
      if (this.#plan?.reason) return this.#plan; // So that it looks again.
      throw error;
    });
    // Another window may restore it or dismiss it.
    if (this.#plan.reason) this.#timer = setTimeout(this.#refresh, LOOK_AGAIN_MS);
    else this.#stoppedAt = null;
    this.#draw();
  });

  #followRestore() {
    const request = this.#queue.requests.find(request => request.is_restore);
    if (request && !this.#restoring) this.#await(request);
    if (request && this.#restoring) this.#restoring = request;
    this.#draw();
  }

  async #await(request) {
    this.#restoring = request;
    this.#draw();
    try {
      const ended = await this.#queue.finished(this.#kernel.id, request);
      this.#stoppedAt = ended.status === 'ok' ? null : ended;
      this.#plan = await api('GET', `kernels/${this.#kernel.id}/restore`);
    } finally {
      this.#restoring = null;
      this.#draw();
    }
  }

  #draw() {
    const plan = this.#death ?? this.#plan;
    if (this.#restoring) this.#drawProgress(this.#restoring);
    else if (HEADLINES[plan?.reason]) this.#drawOffer(plan);
    else this.#banner.hide();
  }

  #drawProgress({ ran, total, request_id }) {
    const stop = () => api('DELETE', `kernels/${this.#kernel.id}/requests/${request_id}`);
    this.#banner.show({
      tone: 'info',
      title: 'Restoring.',
      text: `Running cell ${Math.min(ran.length + 1, total)} of ${total}.`,
      progress: { value: ran.length, max: total },
      actions: [button('Stop', stop)],
    });
  }

  #drawOffer(plan) {
    const headline = HEADLINES[plan.reason];
    const isCrash = headline.tone === 'warn';
    const offer = plan.cells.length
      ? `Your outputs are safe. Restore runs ${count(plan.cells.length, 'cell')} again to bring your variables back.`
      : 'Your outputs are safe.';
    this.#banner.show({
      ...headline,
      text: `${isCrash ? plan.detail : ''} ${offer}`.trim(),
      ...(this.#stoppedAt && this.#describeStop(this.#stoppedAt)),
      actions: [
        plan.cells.length && button('Restore…', () => this.#restore(), true),
        isCrash && button('Show Log', () => showLog(plan.kernel_id)),
        button('Dismiss', () => this.#dismiss()),
      ].filter(Boolean),
    });
  }

  #describeStop({ failed, error, ran, total }) {
    return {
      tone: 'warn',
      title: failed ? `Restore stopped at ${nameOfCell(this.#panel, failed)}.` : 'Restore was stopped.',
      text: `${error ? `${error.ename}: ${error.evalue.replace(/\.?$/, '.')} ` : ''}${ran.length} of ${count(total, 'cell')} ran.`,
    };
  }

  async #restore() {
    const context = this.#panel.sessionContext;
    try {
      const plan = await api('GET', `kernels/${this.#kernel.id}/restore`);
      if (!(await confirmRestore(this.#panel, plan))) return;
      if (!context.session?.kernel) await context.changeKernel({ name: this.#kernel.name });
      const cells = plan.cells.map(cell => cell.id);
      const request = await api('POST', `kernels/${this.#kernel.id}/restore`, { cells });
      if (!this.#restoring) await this.#await(request);
    } catch (error) {
      await lab.apputils.showErrorMessage('Restore failed', error);
    }
  }

  async #dismiss() {
    if (this.#death) this.#death = null;
    else await api('DELETE', `kernels/${this.#kernel.id}/restore`);
    await this.#refresh();
  }
}
