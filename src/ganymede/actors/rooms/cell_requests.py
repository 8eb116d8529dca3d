"""A room's answers to mail about its cells."""

from typing import assert_never

from ganymede.actors.rooms import handle as h
from ganymede.errors import Conflict, NotFound
from ganymede.notebooks.cells import Cells, version_of
from ganymede.notebooks.document import Document
from ganymede.notebooks.edits import EditApplier
from ganymede.protocol.jsontext import Json


def answer(mail: h.AboutCells, document: Document, applier: EditApplier) -> None:
    """Only once the change is whole, since a fault in it takes it back."""
    match mail:
        case h.ApplyEdits():
            with document.editing() as cells:
                applier.apply(cells, mail.edits)
            mail.answer.give(None)
        case h.ReadCells():
            with document.editing() as cells:
                found = [cells.cell(cell_id) for cell_id in (cells.ids() if mail.ids is None else mail.ids)]
            mail.answer.give([cell for cell in found if cell])
        case h.ListRunning():
            with document.editing() as cells:
                mail.answer.give(cells.running())
        case h.AddCell() | h.ChangeCell():
            with document.editing() as cells:
                cell = _add(cells, mail) if isinstance(mail, h.AddCell) else _change(cells, mail)
            mail.answer.give(cell)
        case _:
            assert_never(mail)


def _add(cells: Cells, mail: h.AddCell) -> Json:
    cells.insert(mail.cell, _find(cells, mail.before)["id"] if mail.before else None)
    return _find(cells, mail.cell["id"])


def _change(cells: Cells, mail: h.ChangeCell) -> Json:
    if version_of(cell := _find(cells, mail.cell_id)) != mail.version:
        raise Conflict(f"Cell {mail.cell_id} has changed since it was read. Read it again.")
    if mail.source is None:
        cells.delete(mail.cell_id)
        return cell
    cells.set_source(mail.cell_id, mail.source)
    return _find(cells, mail.cell_id)


def _find(cells: Cells, cell_id: str) -> Json:
    if not (cell := cells.cell(cell_id)):
        raise NotFound(f"The notebook has no cell {cell_id!r}.")
    return cell
