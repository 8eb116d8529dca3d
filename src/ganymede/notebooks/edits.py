"""What running a cell does to its notebook, as data that can be sent to a room."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

from attrs import Factory, define, frozen

from ganymede.notebooks.cells import Cells, ClientChanges, OutputList
from ganymede.notebooks.outputs import OutputArea
from ganymede.notebooks.plain import PlainOutputs
from ganymede.notebooks.widget_state import with_models
from ganymede.protocol.jsontext import Json

CELLS_REMEMBERED = 10_000
ENDED_COPIES_KEPT = 8

_CUT_OFF = "The server was ended while this cell ran, so it was cut off."


@frozen
class Mark:
    cell_id: str
    is_running: bool


@frozen
class Begin:
    cell_id: str


@frozen
class SetCount:
    cell_id: str
    count: int


@frozen
class SetTiming:
    cell_id: str
    timing: Json


@frozen
class AddOutput:
    cell_id: str
    msg_type: str
    content: Json


@frozen
class UpdateDisplay:
    cell_id: str
    display_id: str
    content: Json


@frozen
class LinkDisplays:
    cell_id: str
    displays: Mapping[str, Sequence[int]]
    length: int


@frozen
class SaveWidgets:
    """Puts these in the notebook's metadata, beside any others that it has."""

    models: Json


Edit = SaveWidgets | Mark | Begin | SetCount | SetTiming | AddOutput | UpdateDisplay | LinkDisplays


@define
class _Execution:
    """What a cell's latest execution has written."""

    area: OutputArea = Factory(OutputArea)
    copy: PlainOutputs | None = Factory(PlainOutputs)
    """Of its outputs, for as long as a client may yet bring the cell back without them."""
    count: int | None = None
    timing: Json | None = None


class EditApplier:
    """It holds no part of a document, so it can outlast a room's and still place late output."""

    def __init__(self) -> None:
        self.running: dict[str, None] = {}
        self.begun: dict[str, None] = {}
        """Those of the running cells that are not just queued."""
        self._executions: dict[str, _Execution] = {}
        self._ended: deque[_Execution] = deque()
        """The last few, which still have their copies."""

    def apply(self, cells: Cells, edits: Iterable[Edit]) -> None:
        for edit in edits:
            match edit:
                case Mark():
                    self._mark(cells, edit)
                case Begin():
                    self._begin(cells, edit.cell_id)
                case SetCount():
                    self.begun.pop(edit.cell_id, None)
                    if execution := self._executions.get(edit.cell_id):
                        execution.count = edit.count
                        cells.set_count(edit.cell_id, edit.count)
                case SetTiming():
                    if execution := self._executions.get(edit.cell_id):
                        execution.timing = edit.timing
                        cells.set_timing(edit.cell_id, edit.timing)
                case AddOutput() | UpdateDisplay():
                    self._output(cells, edit)
                case SaveWidgets():
                    cells.set_metadata("widgets", with_models(cells.metadata().get("widgets"), edit.models))
                case LinkDisplays():
                    if (outputs := cells.outputs(edit.cell_id)) is not None:
                        execution = self._executions[edit.cell_id] = _Execution(copy=None)
                        execution.area.link_displays(outputs, edit.displays, edit.length)
                case _:
                    assert_never(edit)

    def displays(self, cell_id: str) -> Mapping[str, Sequence[int]]:
        return self._executions[cell_id].area.displays if cell_id in self._executions else {}

    def follow_client(self, cells: Cells, changes: ClientChanges) -> None:
        """A page moves, pastes or undeletes a cell by making it anew, as it was when the page last saw it."""
        for cell_id in changes.outputs_edited:
            if (execution := self._executions.get(cell_id)) and execution.copy is not None:
                cell = cells.cell(cell_id) if cell_id in self.running else None
                execution.copy = PlainOutputs(cell.get("outputs", ())) if cell else None
        for cell_id in changes.arrived:
            if execution := self._executions.get(cell_id):
                _bring_up_to_date(cells, cell_id, execution)
            if cells.is_running(cell_id) != (cell_id in self.running):
                cells.mark(cell_id, cell_id in self.running)

    def follow_file(self, cells: Cells) -> None:
        """A program that read the file a moment ago, and saves it, lacks what has been printed since."""
        for cell_id in self.begun:
            execution, saved = self._executions.get(cell_id), (cells.cell(cell_id) or {}).get("outputs")
            ours = execution.copy.read() if execution and execution.copy else []
            if saved and _is_earlier(saved, ours) and (outputs := cells.outputs(cell_id)) is not None:
                outputs.replace_from(0, ours)

    def restore_marks(self, cells: Cells) -> None:
        """Marks as running the cells that are, and no others."""
        for cell_id in [*cells.running(), *self.running]:
            cells.mark(cell_id, cell_id in self.running)

    def explain_cut_off(self, cells: Cells, once_begun: Iterable[str]) -> None:
        """In each cell that an earlier server began, and that nobody has run since."""
        for cell_id in once_begun:
            has_run = (
                cell_id in self.running or (cells.cell(cell_id) or {}).get("execution_count") is not None
            )
            if not has_run and (outputs := cells.outputs(cell_id)) is not None:
                error = {"ename": "KernelLost", "evalue": _CUT_OFF, "traceback": [f"KernelLost: {_CUT_OFF}"]}
                outputs.replace_from(len(outputs), [{"output_type": "error"} | error])

    def drop_copies(self) -> None:
        """Of the executions that have ended."""
        for cell_id, execution in self._executions.items():
            if cell_id not in self.running:
                execution.copy = None

    def forget(self) -> None:
        """The notebook is another one now. A cell that has begun must not write into its namesake."""
        self._executions.clear()
        self._ended.clear()
        self.running.clear()
        self.begun.clear()

    def _mark(self, cells: Cells, mark: Mark) -> None:
        cells.mark(mark.cell_id, mark.is_running)
        if mark.is_running:
            self.running[mark.cell_id] = None
            return
        self.running.pop(mark.cell_id, None)
        self.begun.pop(mark.cell_id, None)
        # One whose cell is gone keeps its copy, however much runs before the deletion is undone.
        if (execution := self._executions.get(mark.cell_id)) and cells.has(mark.cell_id):
            self._ended.append(execution)
            if len(self._ended) > ENDED_COPIES_KEPT:
                self._ended.popleft().copy = None

    def _begin(self, cells: Cells, cell_id: str) -> None:
        if earlier := self._executions.pop(cell_id, None):
            earlier.copy = None
        self._executions[cell_id] = _Execution()
        if cell_id in self.running:
            self.begun[cell_id] = None
        if len(self._executions) > CELLS_REMEMBERED:
            del self._executions[next(iter(self._executions))]
        cells.begin(cell_id)

    def _output(self, cells: Cells, edit: AddOutput | UpdateDisplay) -> None:
        if not (execution := self._executions.get(edit.cell_id)):
            return
        outputs, copy = cells.outputs(edit.cell_id), execution.copy
        if copy is not None:
            outputs = copy if outputs is None else _CopiedOutputs(outputs, copy)
        if outputs is None:
            return
        if isinstance(edit, AddOutput):
            execution.area.add(outputs, edit.msg_type, edit.content)
        else:
            execution.area.update_display(outputs, edit.display_id, edit.content)


def _is_earlier(some: Sequence[Json], later: Sequence[Json]) -> bool:
    *settled, last = some
    if some == later or len(some) > len(later) or settled != later[: len(settled)]:
        return False
    grown = later[len(settled)]
    is_same_stream = last["output_type"] == "stream" and last | {"text": ""} == grown | {"text": ""}
    return grown["text"].startswith(last["text"]) if is_same_stream else last == grown


def _bring_up_to_date(cells: Cells, cell_id: str, execution: _Execution) -> None:
    cell = cells.cell(cell_id) or {}
    was_unfinished = cells.is_running(cell_id) or cell.get("execution_count") is None
    if execution.copy is None or not was_unfinished:
        return
    cells.begin(cell_id)
    if (outputs := cells.outputs(cell_id)) is not None:
        outputs.replace_from(0, execution.copy.read())
    if execution.count is not None:
        cells.set_count(cell_id, execution.count)
    if execution.timing:
        cells.set_timing(cell_id, execution.timing)


@frozen
class _CopiedOutputs:
    _outputs: OutputList
    _copy: PlainOutputs

    def __len__(self) -> int:
        return len(self._outputs)

    def read(self, start: int = 0) -> list[Json]:
        return self._copy.read(start)

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None:
        self._outputs.replace_from(start, outputs)
        self._copy.replace_from(start, outputs)

    def update(self, position: int, keys: Json) -> None:
        self._outputs.update(position, keys)
        self._copy.update(position, keys)

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        self._outputs.rewrite_stream_end(old_end, new_end)
        self._copy.rewrite_stream_end(old_end, new_end)

    def take_disturbance(self) -> bool:
        if is_disturbed := self._outputs.take_disturbance() or len(self._outputs) != len(self._copy):
            self._copy.replace_from(0, self._outputs.read())
        return is_disturbed
