import { lab } from './lab.js';

// At each change of a cell's outputs, JupyterLab measures the cell twice, and so has the browser lay out the whole
// notebook. That was most of the cost of Run All. A cell that is off screen is now measured once it comes into view.

const cells = new WeakMap();
const { prototype: codeCell } = lab.cells.CodeCell;
const { prototype: outputArea } = lab.outputarea.OutputArea;
const { updatePromptOverlayIcon: drawIcon } = codeCell;
const { _preventHeightChangeJitter: holdHeight } = outputArea;

const observer = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) {
    const known = cells.get(target);
    known.isOnScreen = isIntersecting;
    drawIfDue(known);
  }
});

function drawIfDue(known) {
  if (!known.isOnScreen || !known.isDue || known.cell.isDisposed) return;
  known.isDue = false;
  drawIcon.call(known.cell);
}

codeCell.updatePromptOverlayIcon = function () {
  if (!cells.has(this.node)) {
    cells.set(this.node, { cell: this });
    observer.observe(this.node);
    this.disposed.connect(() => observer.unobserve(this.node));
  }
  const known = cells.get(this.node);
  known.isDue = true;
  if (known.isOnScreen) requestAnimationFrame(() => drawIfDue(known));
};

outputArea._preventHeightChangeJitter = function () {
  if (cells.get(this.node.closest('.jp-Cell'))?.isOnScreen !== false) holdHeight.call(this);
};
