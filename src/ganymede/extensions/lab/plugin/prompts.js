import { goToCell } from './cell-names.js';
import { api, lab } from './lab.js';

/** Shows JupyterLab's own input box under the cell that the server says is waiting. */
export class Prompts {
  #panel;
  #queue;
  #shown = null;

  constructor(panel, queue) {
    this.#panel = panel;
    this.#queue = queue;
    queue.addEventListener('change', () => this.#update());
  }

  #update() {
    const path = this.#panel.context.localPath;
    const request = this.#queue.requests.find(request => request.input_request && request.path === path);
    const { widgets } = this.#panel.content;
    // A Restore may run code that no cell has.
    const cell = request && (widgets.find(cell => cell.model.id === request.current) ?? (request.is_restore && widgets[0]));
    const id = cell && request.parent_header.msg_id;
    if (this.#shown && (this.#shown.id !== id || this.#shown.cell !== cell)) {
      const hadFocus = this.#shown.row.node.contains(document.activeElement);
      this.#shown.row.dispose();
      this.#shown = null;
      if (hadFocus) this.#panel.content.activate();
    }
    if (!cell || this.#shown) return;
    this.#shown = { id, cell, row: this.#show(cell, request) };
    if (request.is_restore) goToCell(this.#panel, cell.model.id);
  }

  #show(cell, { input_request, parent_header }) {
    const { OutputPrompt, Stdin } = lab.outputarea;
    const kernelId = this.#panel.sessionContext.session.kernel.id;
    const sendInputReply = ({ value }) => {
      box.node.querySelector('input').readOnly = true;
      api('POST', `kernels/${kernelId}/input`, { input: value }).catch(error => console.debug('Ganymede:', error));
    };
    const box = new Stdin({ ...input_request, parent_header, future: { sendInputReply } });
    const gutter = new OutputPrompt();
    const row = new lab.widgets.Panel();
    box.addClass('jp-OutputArea-output');
    gutter.addClass('jp-OutputArea-prompt');
    row.node.classList.add('jp-OutputArea-child', 'jp-OutputArea-stdin-item', 'gm-Prompt');
    row.addWidget(gutter);
    row.addWidget(box);
    // Beside the output area, not in it, whose children must match the room's outputs one for one.
    cell.layout.addWidget(row);
    return row;
  }
}
