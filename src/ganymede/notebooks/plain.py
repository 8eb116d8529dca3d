"""A notebook that no client shares, and that therefore needs no Yjs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ganymede.notebooks import ipynb, marks
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

_OUTPUT_CHANGES = ("replace_from", "update", "rewrite_stream_end")


class PlainOutputs:
    def __init__(self, outputs: Sequence[Json] = ()) -> None:
        self._outputs = list(outputs)
        self._stream_pieces: list[str] = []  # Joined on reading, or a long stream would cost its square.
        self._is_disturbed = True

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

    def update(self, position: int, keys: Json) -> None:
        self._outputs[position] = self._outputs[position] | keys

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        pieces = self._stream_pieces = self._stream_pieces or [self._outputs[-1]["text"]]
        excess = len(old_end)
        while excess:
            last = pieces.pop()
            pieces += [last[:-excess]] if len(last) > excess else []
            excess = max(0, excess - len(last))
        pieces.append(new_end)

    def take_disturbance(self) -> bool:
        was_disturbed, self._is_disturbed = self._is_disturbed, False
        return was_disturbed


class PlainNotebook:
    """Both a `Document` and its `Cells`. An update is a JSON list: a method's name, then its arguments."""

    def __init__(self, *, keeps_updates: bool) -> None:
        self._keeps_updates = keeps_updates
        self._updates: list[bytes] = []
        self._head = ipynb.empty()
        self._cells: dict[str, Json] = {}
        self._outputs: dict[str, PlainOutputs] = {}
        self._stale: dict[str, None] = {}
        self._running: dict[str, None] = {}

    # As a document

    def replay(self, updates: Sequence[bytes]) -> None:
        for name, *arguments in map(json.loads, updates):
            owner = self.outputs(arguments.pop(0)) if name in _OUTPUT_CHANGES else self
            getattr(owner, name)(*arguments)
        self._updates.clear()

    def peek(self) -> Json:
        return self.content()

    def content(self) -> Json:
        for cell_id in list(self._stale):
            self.cell(cell_id)
        return self._head | {"cells": list(self._cells.values())}

    def write(self, content: Json) -> None:
        if content == self.content():
            return
        self.note("write", content)
        self._head, self._outputs, self._stale = content | {"cells": []}, {}, {}
        self._cells = {cell["id"]: cell for cell in content["cells"]}

    def note_replacement(self) -> None:
        """It has no clients to bring it old edits."""

    def whole(self) -> list[bytes]:
        return [jsontext.dump(["write", self.content()])]

    def take_updates(self) -> list[bytes]:
        updates, self._updates = self._updates, []
        return updates

    def show(self, state: Json) -> None:
        """It has no clients to show it to."""

    @contextmanager
    def editing(self) -> Iterator["PlainNotebook"]:
        yield self

    # As cells

    def metadata(self) -> Json:
        metadata: Json = self._head["metadata"]
        return metadata

    def set_metadata(self, key: str, value: Json) -> None:
        self.note("set_metadata", key, value)
        self._head = self._head | {"metadata": self.metadata() | {key: value}}

    def ids(self) -> list[str]:
        return list(self._cells)

    def has(self, cell_id: str) -> bool:
        return cell_id in self._cells

    def cell(self, cell_id: str) -> Json | None:
        if cell_id in self._stale:
            del self._stale[cell_id]
            outputs = self._outputs[cell_id].read()
            self._cells[cell_id] = ipynb.repaired_cell(self._cells[cell_id] | {"outputs": outputs})
        return self._cells.get(cell_id)

    def insert(self, cell: Json, before: str | None) -> None:
        self.note("insert", cell, before)
        if before is None:
            self._cells[cell["id"]] = cell
        else:
            items = list(self._cells.items())
            items.insert(self.ids().index(before), (cell["id"], cell))
            self._cells = dict(items)

    def delete(self, cell_id: str) -> None:
        self.note("delete", cell_id)
        for table in (self._cells, self._outputs, self._stale):
            table.pop(cell_id, None)

    def set_source(self, cell_id: str, source: str) -> None:
        self.note("set_source", cell_id, source)
        self._cells[cell_id] = self._cells[cell_id] | {"source": source}

    def running(self) -> list[str]:
        return list(self._running)

    def is_running(self, cell_id: str) -> bool:
        return cell_id in self._running

    def mark(self, cell_id: str, is_running: bool) -> None:
        if is_running:
            self._running[cell_id] = None
        else:
            self._running.pop(cell_id, None)

    def begin(self, cell_id: str) -> None:
        if (outputs := self.outputs(cell_id)) is not None:
            self.note("begin", cell_id)
            outputs.replace_from(0, [])
            cell = self._cells[cell_id] = marks.marked(self._cells[cell_id] | {"execution_count": None}, True)
            cell["metadata"].pop("execution", None)

    def set_count(self, cell_id: str, count: int) -> None:
        if self._is_code(cell_id):
            self.note("set_count", cell_id, count)
            self._cells[cell_id] = self._cells[cell_id] | {"execution_count": count}

    def set_timing(self, cell_id: str, timing: Json) -> None:
        if self._is_code(cell_id):
            self.note("set_timing", cell_id, timing)
            cell = self._cells[cell_id]
            self._cells[cell_id] = cell | {"metadata": cell["metadata"] | {"execution": timing}}

    def outputs(self, cell_id: str) -> PlainOutputs | None:
        if not self._is_code(cell_id):
            return None
        if cell_id not in self._outputs:
            self._outputs[cell_id] = _NotedOutputs(self, cell_id, self._cells[cell_id]["outputs"])
        self._stale[cell_id] = None
        return self._outputs[cell_id]

    def note(self, *update: Any) -> None:
        if self._keeps_updates:
            self._updates.append(jsontext.dump(update))

    def _is_code(self, cell_id: str) -> bool:
        return cell_id in self._cells and self._cells[cell_id]["cell_type"] == "code"


class _NotedOutputs(PlainOutputs):
    def __init__(self, notebook: PlainNotebook, cell_id: str, outputs: Sequence[Json]) -> None:
        super().__init__(outputs)
        self._notebook = notebook
        self._cell_id = cell_id

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None:
        self._notebook.note("replace_from", self._cell_id, start, outputs)
        super().replace_from(start, outputs)

    def update(self, position: int, keys: Json) -> None:
        self._notebook.note("update", self._cell_id, position, keys)
        super().update(position, keys)

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        self._notebook.note("rewrite_stream_end", self._cell_id, old_end, new_end)
        super().rewrite_stream_end(old_end, new_end)
