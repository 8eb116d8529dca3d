"""A notebook as a place to run cells, whether it is a room's shared document or a plain one."""

from collections.abc import Sequence
from typing import Protocol

from attrs import frozen

from ganymede.protocol.jsontext import Json


@frozen
class CodeCell:
    id: str
    source: str
    execution_count: int | None = None


class OutputList(Protocol):
    def __len__(self) -> int: ...

    def read(self, start: int = 0) -> list[Json]: ...

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None: ...

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        """Of the last output."""


class Sheet(Protocol):
    """Changing a cell that has been deleted does nothing."""

    def code_cells(self) -> list[CodeCell]: ...

    def mark(self, cell_id: str, *, is_running: bool) -> None: ...

    def begin(self, cell_id: str) -> None:
        """Clears its outputs and count. What it shows from now on is the user's own, and so trusted."""

    def set_count(self, cell_id: str, count: int) -> None: ...

    def outputs(self, cell_id: str) -> OutputList | None: ...


class PlainOutputs:
    def __init__(self) -> None:
        self._outputs: list[Json] = []
        self._stream_pieces: list[str] = []  # Joined on reading, or a long stream would cost its square.

    def __len__(self) -> int:
        return len(self._outputs)

    def read(self, start: int = 0) -> list[Json]:
        if self._stream_pieces:
            self._outputs[-1] = self._outputs[-1] | {"text": "".join(self._stream_pieces)}
            self._stream_pieces = []
        return self._outputs[start:]

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None:
        self.read(len(self))
        self._outputs[start:] = outputs

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        pieces = self._stream_pieces = self._stream_pieces or [self._outputs[-1]["text"]]
        excess = len(old_end)
        while excess:
            last = pieces.pop()
            pieces += [last[:-excess]] if len(last) > excess else []
            excess = max(0, excess - len(last))
        pieces.append(new_end)


class PlainSheet:
    """A notebook that no one else is editing. Its cells must have ids."""

    def __init__(self, notebook: Json) -> None:
        self._notebook = notebook
        self._cells = {cell["id"]: dict(cell) for cell in notebook["cells"]}
        self._outputs: dict[str, PlainOutputs] = {}
        self.running: dict[str, None] = {}

    def append(self, cell: Json) -> None:
        self._cells[cell["id"]] = cell

    def content(self) -> Json:
        for cell_id, outputs in self._outputs.items():
            self._cells[cell_id]["outputs"] = outputs.read()
        return self._notebook | {"cells": [dict(cell) for cell in self._cells.values()]}

    def code_cells(self) -> list[CodeCell]:
        cells = (cell for cell in self._cells.values() if cell["cell_type"] == "code")
        return [CodeCell(cell["id"], cell["source"], count_of(cell)) for cell in cells]

    def mark(self, cell_id: str, *, is_running: bool) -> None:
        if is_running:
            self.running[cell_id] = None
        else:
            self.running.pop(cell_id, None)

    def begin(self, cell_id: str) -> None:
        self._cells[cell_id]["execution_count"] = None
        self._outputs[cell_id] = PlainOutputs()

    def set_count(self, cell_id: str, count: int) -> None:
        self._cells[cell_id]["execution_count"] = count

    def outputs(self, cell_id: str) -> OutputList | None:
        return self._outputs.get(cell_id)


def count_of(cell: Json) -> int | None:
    count = cell.get("execution_count")
    return int(count) if isinstance(count, int | float) else None
