import { api, el, lab } from './lab.js';

const ORIGINS = { 'in-app': 'In this app', local: 'On this machine', remote: 'Remote' };

export async function kernelspecs() {
  return Object.values((await api('GET', 'kernelspecs')).kernelspecs);
}

/** Those that it declares, and what any subprocess has. */
export function capabilitiesOf({ spec: { metadata = {} }, origin }) {
  const all = { fs: origin === 'local', debugger: metadata.debugger, ...metadata.capabilities };
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value));
}

export function badges(capabilities) {
  return Object.entries(capabilities).map(([name, value]) =>
    el('span', { className: 'gm-Badge', title: value === true ? '' : JSON.stringify(value) }, name),
  );
}

export async function selectKernel(context) {
  const { Dialog, showDialog } = lab.apputils;
  const specs = await kernelspecs();
  const current = context.session?.kernel;
  const preferred = current?.name ?? context.kernelPreference.name;
  const others = [...context.sessionManager.running()].filter(({ kernel }) => kernel && kernel.id !== current?.id);
  const choices = new Map();

  function choice(model, title, aside, extras = []) {
    const radio = el('input', { type: 'radio', name: 'kernel', checked: Boolean(model?.name) && model.name === preferred });
    choices.set(radio, model);
    const name = el('span', { className: 'gm-Picker-name' }, title, el('small', { className: 'gm-Muted' }, aside));
    return el('li', {}, el('label', {}, radio, name, el('span', { className: 'gm-Badges' }, extras)));
  }

  const list = el(
    'ul',
    { className: 'gm-List gm-Picker' },
    specs.map(spec => choice({ name: spec.name }, spec.spec.display_name, ORIGINS[spec.origin], badges(capabilitiesOf(spec)))),
    others.map(({ kernel, name }) => choice({ id: kernel.id }, name, `Share its running ${kernel.name} kernel`)),
    choice(null, 'No Kernel', ''),
  );
  const radios = [...choices.keys()];
  if (!radios.some(radio => radio.checked)) radios[0].checked = true;
  const result = await showDialog({
    title: 'Select Kernel',
    body: new lab.widgets.Widget({ node: el('div', {}, el('p', {}, `For ${context.name}`), list) }),
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: 'Select' })],
    focusNodeSelector: 'input:checked',
  });
  if (context.isDisposed || !result.button.accept) return;
  const model = choices.get(radios.find(radio => radio.checked));
  if (!model) await context.shutdown();
  // Choosing the kernel that is running must not cost the user its variables.
  else if (!current || model.name !== current.name) await context.changeKernel(model);
}
