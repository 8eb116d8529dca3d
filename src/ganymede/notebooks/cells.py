"""A notebook as cells that can be read and changed one at a time, whether or not it is shared."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

from attrs import Factory, frozen

from ganymede.notebooks import ipynb, marks
from ganymede.notebooks.parameters import has_tag
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

PLACEHOLDER_PREFIX = "first-"
OPT_OUT_TAG = "no-restore"
MAY_FAIL_TAG = "raises-exception"


@frozen
class CodeCell:
    id: str
    source: str
    execution_count: int | None = None
    metadata: Json = Factory(dict)

    def has_tag(self, tag: str) -> bool:
        return has_tag(self.metadata, tag)

    @property
    def is_opted_out(self) -> bool:
        """Of Restore."""
        return self.has_tag(OPT_OUT_TAG)


@frozen
class ClientChanges:
    """The ids of cells that clients have put in, and of those whose outputs they have changed."""

    arrived: tuple[str, ...]
    outputs_edited: tuple[str, ...]


class OutputList(Protocol):
    def __len__(self) -> int: ...

    def read(self, start: int = 0) -> list[Json]: ...

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None: ...

    def update(self, position: int, keys: Json) -> None:
        """Of an output that is not a stream."""

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        """Of the last output."""

    def take_disturbance(self) -> bool:
        """Whether anything but these methods may have changed the list since this was last called."""


class Cells(Protocol):
    """Marking, beginning or counting a cell that is gone, or is not code, does nothing."""

    def metadata(self) -> Json:
        """The notebook's own."""

    def set_metadata(self, key: str, value: Json) -> None: ...

    def ids(self) -> list[str]: ...

    def has(self, cell_id: str) -> bool: ...

    def cell(self, cell_id: str) -> Json | None: ...

    def insert(self, cell: Json, before: str | None) -> None: ...

    def delete(self, cell_id: str) -> None: ...

    def set_source(self, cell_id: str, source: str) -> None: ...

    def running(self) -> list[str]: ...

    def is_running(self, cell_id: str) -> bool: ...

    def mark(self, cell_id: str, is_running: bool) -> None: ...

    def begin(self, cell_id: str) -> None:
        """Clears its outputs, count and timing. What it shows next is the user's own, and so trusted."""

    def set_count(self, cell_id: str, count: int) -> None: ...

    def set_timing(self, cell_id: str, timing: Json) -> None: ...

    def outputs(self, cell_id: str) -> OutputList | None: ...


def code_cells(cells: Sequence[Json]) -> list[CodeCell]:
    return [
        CodeCell(cell["id"], cell["source"], _count_of(cell), cell["metadata"])
        for cell in cells
        if cell["cell_type"] == "code"
    ]


def version_of(cell: Json) -> str:
    return hashlib.sha256(jsontext.dump([cell["cell_type"], cell["source"]])).hexdigest()[:12]


def is_placeholder(cell: Json) -> bool:
    """A page needs a cell to type in. While that is untouched, an empty notebook's file does not get it."""
    cell_id = cell["id"]
    return bool(cell_id.startswith(PLACEHOLDER_PREFIX)) and marks.unmarked(cell) == ipynb.new_cell(
        cell_id, "code", ""
    )


def _count_of(cell: Json) -> int | None:
    count = cell.get("execution_count")
    return int(count) if isinstance(count, int | float) else None
