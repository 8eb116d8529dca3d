import { Banner } from './banner.js';
import { button } from './lab.js';
import { capabilitiesOf, kernelspecs } from './picker.js';

/** When a cell fails for want of a capability, offers the kernels of its language that have it. */
export function watchCapabilities(panel) {
  const banner = new Banner(panel, 'gm-CapabilityNotice');
  const context = panel.sessionContext;
  context.kernelChanged.connect(() => banner.hide());
  context.iopubMessage.connect(async (_, { header, content }) => {
    const missing = header.msg_type === 'error' && content.missing_capability;
    if (typeof missing !== 'string') return;
    const specs = await kernelspecs();
    const own = specs.find(({ name }) => name === context.session?.kernel?.name);
    const language = own?.spec.language ?? '';
    const able = specs.filter(
      other => other !== own && other.spec.language.toLowerCase() === language.toLowerCase() && Object.hasOwn(capabilitiesOf(other), missing),
    );
    const offers = able.map(({ name, spec }) => button(`Use ${spec.display_name}`, () => context.changeKernel({ name }), true));
    banner.show({
      tone: 'info',
      title: `This kernel lacks “${missing}”.`,
      text: able.length
        ? 'Another has it. Changing kernel keeps outputs, but not variables.'
        : `No other ${language ? `${language} ` : ''}kernel here has it.`,
      actions: [...offers, button('Dismiss', () => banner.hide())],
    });
  });
}
