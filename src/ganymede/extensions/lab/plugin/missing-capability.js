import { Banner } from './banner.js';
import { button } from './lab.js';
import { capabilitiesOf, kernelspecs } from './picker.js';

/** When a cell fails for want of a capability, offers the kernels that have it. */
export function watchCapabilities(panel) {
  const banner = new Banner(panel, 'gm-CapabilityNotice');
  const context = panel.sessionContext;
  context.kernelChanged.connect(() => banner.hide());
  context.iopubMessage.connect(async (_, { header, content }) => {
    const missing = header.msg_type === 'error' && content.missing_capability;
    if (typeof missing !== 'string') return;
    const able = (await kernelspecs()).filter(
      spec => Object.hasOwn(capabilitiesOf(spec), missing) && spec.name !== context.session?.kernel?.name,
    );
    const offers = able.map(({ name, spec }) => button(`Use ${spec.display_name}`, () => context.changeKernel({ name }), true));
    banner.show({
      tone: 'info',
      title: `This kernel lacks “${missing}”.`,
      text: able.length ? 'Another has it. Changing kernel keeps outputs, but not variables.' : 'No other kernel here has it.',
      actions: [...offers, button('Dismiss', () => banner.hide())],
    });
  });
}
