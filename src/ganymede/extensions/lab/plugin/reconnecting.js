import { Banner } from './banner.js';
import { button, isOutOfReach } from './lab.js';

const LONGEST_STOP_MS = 10_000;

const checks = new WeakMap();

/** Resolves once the page knows whether its kernel outlived the last break in the connection. */
export const kernelChecked = sessionContext => checks.get(sessionContext);

/** Checks on a notebook's kernel when its room is back. JupyterLab's own polls may be minutes apart by then. */
export function recheckKernel(panel, room, lossNotice) {
  const banner = new Banner(panel, 'gm-KernelGoneNotice');
  const context = panel.sessionContext;
  // Remembered, because a server that stops ends its kernels before it closes its rooms.
  let name = context.session?.kernel?.name;
  let forgetting;

  async function look() {
    // JupyterLab does not refresh its sessions in a hidden tab.
    if (document.hidden) await new Promise(resolve => document.addEventListener('visibilitychange', resolve, { once: true }));
    await context.sessionManager.refreshRunning();
    if (panel.isDisposed || !name) return;
    const kernel = context.session?.kernel;
    if (kernel && !kernel.isDisposed) {
      if (kernel.connectionStatus !== 'connected') kernel.reconnect().catch(error => console.debug('Ganymede:', error));
      return;
    }
    context.kernelPreference = { ...context.kernelPreference, id: undefined, name };
    name = null;
    if (await lossNotice.hasPlan()) return;
    banner.show({
      tone: 'info',
      title: 'The kernel is no longer running.',
      text: 'Your outputs are safe, but your variables are gone. Running a cell starts a new kernel.',
      actions: [button('Dismiss', () => banner.hide())],
    });
  }

  room.addEventListener('up', () => checks.set(context, look().catch(error => console.debug('Ganymede:', error))));
  context.kernelChanged.connect((_, { newValue }) => {
    clearTimeout(forgetting);
    if (newValue) {
      name = newValue.name;
      banner.hide();
    } else if (!room.isDown) {
      // If the server stays, it was the person who ended the kernel.
      forgetting = setTimeout(() => (name = null), LONGEST_STOP_MS);
    }
  });
  room.addEventListener('down', () => clearTimeout(forgetting));

  const restart = context.restartKernel.bind(context);
  context.restartKernel = () =>
    restart().catch(error => {
      if (isOutOfReach(error)) room.decline('restart');
      throw error;
    });
}
