"""A Restore under way: what it answers for each step, and what it makes of the step's output."""

from ganymede.actors.execution.handle import RunRestore
from ganymede.actors.execution.notebook import Notebook, ScratchNotebook
from ganymede.actors.execution.output_writer import OutputWriter, Target
from ganymede.actors.execution.planner import Choice
from ganymede.notebooks.cells import CodeCell
from ganymede.notebooks.edits import LinkDisplays
from ganymede.notebooks.output_digest import OutputDigest
from ganymede.notebooks.outputs import WIDGET_VIEW
from ganymede.notebooks.plan import Planned
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message

DIFFERING_BYTES_KEPT = 16 * 2**20


class Replay:
    """Only its job's executor writes to it."""

    def __init__(self, request: RunRestore, choice: Choice) -> None:
        self.request = request
        self.choice = choice
        self.is_preparing = False
        self.is_prepared = request.cells is not None
        self.output_bytes = 0
        self._differs: dict[object, tuple[Json, int]] = {}
        self._links: dict[str, LinkDisplays] = {}
        self._step: Planned
        self._output = OutputDigest()
        self._answers: list[tuple[str, str | None]] = []

    @property
    def keeps_saved_outputs(self) -> bool:
        """Cells that were asked for by id run as in any batch."""
        return self.request.cells is None

    @property
    def cells(self) -> list[CodeCell]:
        """A console's step has an empty id."""
        return [CodeCell(planned.step.cell_id or "", planned.source) for planned in self.choice.steps]

    @property
    def differs(self) -> list[Json]:
        return [entry for entry, _ in self._differs.values()]

    def take_choice(self, choice: Choice) -> None:
        self.choice, self.is_preparing, self.is_prepared = choice, False, True
        self._differs = {entry["id"] or entry["step"]: (entry, 0) for entry in choice.differs}

    def number_at(self, position: int) -> int | None:
        steps = self.choice.steps
        return steps[position].step.number if position < len(steps) else None

    def begin(self, position: int) -> Planned:
        self._step = self.choice.steps[position]
        self._output, self._answers = OutputDigest(), list(reversed(self._step.step.answers))
        return self._step

    def hear(self, message: Message) -> None:
        self._output.add(message)

    def answer_to(self, prompt: Message) -> str | None:
        """Only the question that was asked then gets the answer that was given then."""
        asked = prompt.read_content()
        if not self._answers or self._answers[-1][0] != str(asked.get("prompt", "")):
            return None
        answer = self._answers.pop()[1]
        return None if asked.get("password") else answer

    async def finish(self, writer: OutputWriter, scratch: Target, notebook: Notebook, is_ok: bool) -> bool:
        """Returns whether the step's outputs have replaced those in `notebook`."""
        await writer.flush()
        (cell,) = await scratch.notebook.cells()
        self._compare(cell["outputs"], scratch.size)
        if not self._step.is_gone and isinstance(scratch.notebook, ScratchNotebook):
            displays = scratch.notebook.displays(scratch.cell_id)
            self._links[scratch.cell_id] = LinkDisplays(scratch.cell_id, displays, len(cell["outputs"]))
        if replaces := is_ok and self._replaces_saved(cell["outputs"]):
            writer.take_over(scratch, notebook, cell["outputs"], cell["execution_count"])
        return replaces

    def link_displays(self, writer: OutputWriter, notebook: Notebook) -> None:
        """Only as the Restore ends, so that its own steps do not update saved outputs."""
        links, self._links = self._links, {}
        for link in links.values():
            if link.displays:
                writer.link_displays(notebook, link)

    def _replaces_saved(self, outputs: list[Json]) -> bool:
        """A saved widget belongs to the lost run, and can show nothing."""
        shows_widget = any(WIDGET_VIEW in output.get("data", ()) for output in outputs)
        return self._step.is_edited or (shows_widget and not self._step.is_gone)

    def _compare(self, outputs: list[Json], size: int) -> None:
        """A cell that differs in several steps is reported for the last."""
        step = self._step.step
        if self._step.is_edited or step.digest in (None, self._output.read()):
            return
        key = step.cell_id or step.number
        self.output_bytes -= self._differs.pop(key, (None, 0))[1]
        fits = self.output_bytes + size <= DIFFERING_BYTES_KEPT
        entry = {"step": step.number, "id": step.cell_id, "outputs": outputs if fits else None}
        self._differs[key] = entry, size * fits
        self.output_bytes += size * fits
