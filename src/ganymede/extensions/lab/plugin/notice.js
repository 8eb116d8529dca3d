import { Banner } from './banner.js';
import { cellNamer, goToCell, hasCell } from './cell-names.js';
import { showDifferences } from './differences-dialog.js';
import { news } from './events.js';
import { api, button, coalesced, explainFailureToRun, lab } from './lab.js';
import { showLog } from './log.js';
import { ADOPTION_TEXT, lossText, progressText, stopText, successText } from './notice-text.js';
import { confirmRestore } from './restore-dialog.js';
import { Room } from './room.js';
import { checkWaiting } from './waiting.js';

const DISMISSED_KEY = 'ganymede:dismissed';
const DISMISSALS_KEPT = 200;

const notices = new WeakMap();

const dismissed = () => localStorage.getItem(DISMISSED_KEY)?.split(' ') ?? [];

/** Says why a notebook's kernel ended, offers Restore, and says how that went. The server keeps all three. */
export class LossNotice {
  #panel;
  #queue;
  #banner;
  #plan = null;
  #death = null;
  #lifecycle = {};
  #restoring = null;
  #isAsking = false;

  static of(panel) {
    return notices.get(panel);
  }

  constructor(panel, queue) {
    notices.set(panel, this);
    this.#panel = panel;
    this.#queue = queue;
    this.#banner = new Banner(panel, 'gm-LossNotice');
    const context = panel.sessionContext;
    // This is what shows the dialog "The kernel appears to have died".
    context.statusChanged.disconnect(panel._onSessionStatusChanged, panel);
    context.kernelChanged.connect((_, { newValue }) => this.#follow(newValue));
    context.connectionStatusChanged.connect(this.#refresh);
    news.on(['lifecycle', 'restore'], panel, ({ path, kernel_id, state, previous_state }) => {
      const isOurs = path === panel.context.localPath || path === this.#plan?.path || kernel_id === this.#kernel?.id;
      const isRoutine = [state, previous_state].every(it => ['busy', 'idle'].includes(it));
      if (isOurs && !isRoutine) this.#refresh();
    });
    news.on(['open'], panel, () => panel.context.isReady && this.#refresh());
    queue.addEventListener('change', () => this.#followRestore());
    void panel.context.ready.then(() => this.#follow(this.#kernel));
  }

  get canRestore() {
    return Boolean(this.#plan?.steps.length) && !this.#restoring;
  }

  /** Resolves with whether the server has a plan with anything in it. */
  async hasPlan() {
    await this.#read();
    return this.canRestore;
  }

  /** Lists the plan first. */
  async restore() {
    if (this.#isAsking) return;
    this.#isAsking = true;
    await this.#reportingErrors(async () => {
      const { context } = this.#panel;
      if (!Room.of(context.model) && context.model.dirty) await context.save(); // The server reads the file.
      if (!(await this.hasPlan())) return;
      const answer = await confirmRestore(this.#panel, this.#plan);
      if (answer === 'discard') await this.#discard();
      else if (answer) await this.#start(answer);
    });
    this.#isAsking = false;
  }

  get #kernel() {
    const kernel = this.#panel.sessionContext.session?.kernel;
    return kernel && !kernel.isDisposed && kernel.status !== 'dead' ? kernel : null;
  }

  get #route() {
    const { localPath } = this.#panel.context;
    return this.#kernel ? `kernels/${this.#kernel.id}/restore` : `restore/${lab.coreutils.URLExt.encodeParts(localPath)}`;
  }

  #follow(kernel) {
    this.#refresh();
    if (!kernel) return;
    this.#death = null;
    kernel.anyMessage.connect((_, { msg: { content } }) => {
      if (['starting', 'restarting', 'dead'].includes(content.execution_state)) this.#refresh();
      if (content.execution_state !== 'dead') return;
      // Its session is gone too, which JupyterLab would not learn until its next poll.
      void this.#panel.sessionContext.sessionManager.refreshRunning();
      if (content.reason === 'launch_failed') this.#death = { ...content, kernel_id: kernel.id, gave_up: true, last_lines: [] };
    });
  }

  #refresh = coalesced(() => this.#read());

  async #read() {
    if (this.#panel.isDisposed) return;
    const plan = await api('GET', this.#route);
    this.#lifecycle = await checkWaiting(this.#panel.sessionContext);
    this.#plan = plan;
    this.#draw();
  }

  #followRestore() {
    const request = this.#queue.requests.find(request => request.is_restore);
    if (request) {
      this.#restoring = request;
      this.#draw();
    } else if (this.#restoring) {
      // Not drawn until the outcome has been read, or the old offer would flash up.
      this.#restoring = null;
      this.#refresh();
    }
  }

  #draw() {
    if (this.#panel.isDisposed) return;
    const notice = this.#restoring ? this.#progress(this.#restoring) : this.#notice();
    if (!notice || dismissed().includes(notice.id)) return this.#banner.hide();
    const dismiss = notice.id && button('Dismiss', () => this.#dismiss(notice.id));
    this.#banner.show({ ...notice, actions: [...notice.actions, dismiss].filter(Boolean) });
  }

  #notice() {
    const plan = this.#plan;
    const last = plan?.last?.is_current && plan.last;
    if (this.#lifecycle.is_being_adopted) return { ...ADOPTION_TEXT, actions: [button('Interrupt', () => this.#reportingErrors(() => this.#kernel.interrupt()))] };
    if (this.#death) return this.#offer({ steps: [], ...plan, ...this.#death }, this.#death.kernel_id);
    if (plan?.reason) return last && last.status !== 'ok' ? this.#stop(last) : this.#offer(plan, plan.ended_at);
    return last?.status === 'ok' ? this.#success(last) : null;
  }

  #progress(request) {
    const stop = () => this.#reportingErrors(() => api('DELETE', `kernels/${this.#kernel.id}/requests/${request.request_id}`));
    return { ...progressText(request, cellNamer(this.#panel)), actions: [button('Stop', stop)] };
  }

  #offer(plan, id) {
    const text = lossText(plan, { hasKernel: Boolean(this.#kernel), isWaiting: this.#lifecycle.waits_for_demand });
    const hasLog = text.tone === 'warn';
    const actions = [plan.steps.length && button('Restore…', () => this.restore(), true), hasLog && button('Show Log', () => showLog(plan.kernel_id))];
    return { ...text, id, actions };
  }

  #stop(last) {
    const goOn = (label, skip, isPrimary) =>
      last.stopped_at && button(label, () => this.#reportingErrors(() => this.#start({ from: last.stopped_at, skip })), isPrimary);
    const hasFailed = last.status === 'error';
    const actions = [
      goOn(hasFailed ? 'Try Again' : 'Go On', [], hasFailed),
      goOn('Skip It', [last.stopped_at], false),
      hasCell(this.#panel, last.failed) && button('Go to Cell', () => goToCell(this.#panel, last.failed)),
      button('Start Over…', () => this.restore(), !hasFailed),
    ];
    return { ...stopText(last, cellNamer(this.#panel)), id: last.request_id, actions };
  }

  #success(last) {
    const compare = last.differs.length && button('Show Differences…', () => showDifferences(this.#panel, last.differs), true);
    return { ...successText(last, cellNamer(this.#panel)), id: last.request_id, actions: [compare] };
  }

  async #start(body) {
    if (!this.#kernel) await this.#panel.sessionContext.changeKernel({ name: this.#plan.kernel_name });
    const { id } = this.#kernel;
    try {
      this.#restoring = await api('POST', `kernels/${id}/restore`, body);
    } catch (error) {
      // Another window, or an earlier tap, may have finished this very Restore.
      if (error.status === 409 && !(await this.hasPlan())) return;
      throw error;
    }
    this.#draw();
    this.#queue.follow(this.#restoring, () => {});
  }

  async #discard() {
    const { Dialog, showDialog } = lab.apputils;
    const { button: pressed } = await showDialog({
      title: 'Discard the Plan?',
      body: 'Restore will no longer be able to bring back the variables that were lost.',
      buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: 'Discard' })],
    });
    if (pressed.accept) await api('DELETE', this.#route);
    await this.#read();
  }

  #dismiss(id) {
    localStorage.setItem(DISMISSED_KEY, [...dismissed(), id].slice(-DISMISSALS_KEPT).join(' '));
    this.#draw();
  }

  async #reportingErrors(action) {
    try {
      await action();
    } catch (error) {
      await explainFailureToRun('Restore could not go ahead', error, Room.of(this.#panel.context.model));
    }
  }
}
