import { api, lab } from './lab.js';

/** Resolves with the lifecycle of this session's kernel. JupyterLab's status bar would call one that waits "Unknown". */
export async function checkWaiting(context) {
  const id = context.session?.kernel?.id;
  const kernel = id && (await api('GET', 'kernels')).find(kernel => kernel.id === id);
  const isWaiting = Boolean(kernel?.lifecycle?.waits_for_demand);
  if (isWaiting !== waiting.has(context)) {
    waiting[isWaiting ? 'add' : 'delete'](context);
    context.statusChanged.emit(context.session?.kernel?.status ?? 'unknown');
  }
  return kernel?.lifecycle ?? {};
}

const waiting = new WeakSet();
const { prototype } = lab.apputils.KernelStatus.Model;
const { get: usualStatus } = Object.getOwnPropertyDescriptor(prototype, 'status');
Object.defineProperty(prototype, 'status', {
  get() {
    return waiting.has(this.sessionContext) ? 'Waiting' : usualStatus.call(this);
  },
});
