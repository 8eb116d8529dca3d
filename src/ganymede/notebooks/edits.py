"""What running a cell does to its notebook, as data that can be sent to a room."""

from collections.abc import Iterable
from typing import assert_never

from attrs import frozen

from ganymede.notebooks.cells import Cells
from ganymede.notebooks.outputs import OutputArea
from ganymede.protocol.jsontext import Json

CELLS_REMEMBERED = 10_000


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
class AddOutput:
    cell_id: str
    msg_type: str
    content: Json


@frozen
class UpdateDisplay:
    cell_id: str
    display_id: str
    content: Json


Edit = Mark | Begin | SetCount | AddOutput | UpdateDisplay


class EditApplier:
    """It holds none of the notebook, so it can outlast a room's document and still place late output."""

    def __init__(self) -> None:
        self.running: dict[str, None] = {}
        self._areas: dict[str, OutputArea] = {}

    def apply(self, cells: Cells, edits: Iterable[Edit]) -> None:
        for edit in edits:
            match edit:
                case Mark():
                    self._mark(cells, edit)
                case Begin():
                    self._begin(cells, edit.cell_id)
                case SetCount():
                    if edit.cell_id in self._areas:
                        cells.set_count(edit.cell_id, edit.count)
                case AddOutput() | UpdateDisplay():
                    self._output(cells, edit)
                case _:
                    assert_never(edit)

    def restore_marks(self, cells: Cells) -> None:
        """Marks as running the cells that are, and no others."""
        for cell_id in [*cells.running(), *self.running]:
            cells.mark(cell_id, cell_id in self.running)

    def forget(self) -> None:
        """The notebook is another one now. A cell that has begun must not write into its namesake."""
        self._areas.clear()
        self.running.clear()

    def _mark(self, cells: Cells, mark: Mark) -> None:
        if mark.is_running:
            self.running[mark.cell_id] = None
        else:
            self.running.pop(mark.cell_id, None)
        cells.mark(mark.cell_id, mark.is_running)

    def _begin(self, cells: Cells, cell_id: str) -> None:
        self._areas.pop(cell_id, None)
        self._areas[cell_id] = OutputArea()
        if len(self._areas) > CELLS_REMEMBERED:
            del self._areas[next(iter(self._areas))]
        cells.begin(cell_id)

    def _output(self, cells: Cells, edit: AddOutput | UpdateDisplay) -> None:
        if not (area := self._areas.get(edit.cell_id)) or (outputs := cells.outputs(edit.cell_id)) is None:
            return
        if isinstance(edit, AddOutput):
            area.add(outputs, edit.msg_type, edit.content)
        else:
            area.update_display(outputs, edit.display_id, edit.content)
