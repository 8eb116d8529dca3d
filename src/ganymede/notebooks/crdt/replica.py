"""A client's copy of a shared document, edited as a page would edit it. The simulation's clients hold one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pycrdt import Array, Doc, Map, Text

from ganymede.notebooks.crdt.shared_cell import new_cell, read
from ganymede.protocol.jsontext import Json


class Replica:
    """A `place` is a fraction of the way through the cells. An edit returns its update."""

    def __init__(self, writer: int, *, is_notebook: bool) -> None:
        self._doc: Doc[Any] = Doc(client_id=writer)
        self._cells: Array[Any] | None = self._doc.get("cells", type=Array) if is_notebook else None
        self._source = self._doc.get("source", type=Text)
        self._state: Map[Any] = self._doc.get("state", type=Map)

    def text(self) -> str:
        """Each cell's printed text and then its source, which is their order in a file."""
        if self._cells is None:
            return str(self._source)
        cells = read(self._cells)
        return "".join(
            "".join(output.get("text", "") for output in cell.get("outputs", ())) + cell["source"]
            for cell in cells
        )

    def shown(self, key: str) -> str:
        return str(self._state.get(key))

    def type(self, place: float, text: str, *, at_end: bool) -> bytes:
        source = self._source if self._cells is None else self._cells[int(place * len(self._cells))]["source"]
        with self._updating() as updates:
            source.insert(len(source) if at_end else 0, text)
        return updates[0]

    def add_cell(self, place: float, cell: Json) -> bytes:
        assert self._cells is not None
        with self._updating() as updates:
            self._cells.insert(int(place * (len(self._cells) + 1)), new_cell(cell, False))
        return updates[0]

    def state_vector(self) -> bytes:
        return self._doc.get_state()

    def missing_from(self, state_vector: bytes) -> bytes:
        return self._doc.get_update(state_vector)

    def apply(self, update: bytes) -> None:
        self._doc.apply_update(update)

    @contextmanager
    def _updating(self) -> Iterator[list[bytes]]:
        updates: list[bytes] = []
        subscription = self._doc.observe(lambda event: updates.append(event.update))
        with self._doc.transaction():
            yield updates
        self._doc.unobserve(subscription)
