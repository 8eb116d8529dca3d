"""A notebook in a Yjs document, in jupyter-ydoc's layout."""

import secrets
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from jupyter_ydoc import YNotebook
from pycrdt import Array, Doc, Map, Text

from ganymede.notebooks import ipynb, marks
from ganymede.notebooks.cells import CodeCell, OutputList, count_of
from ganymede.notebooks.crdt.values import into_y, out_of_y, set_text, valid_text
from ganymede.protocol.jsontext import Json

PLACEHOLDER = ipynb.new_cell("first-cell", "code", "")
"""A page needs a cell to type in. While it is untouched, an empty notebook's file does not get it."""


class SharedNotebook:
    """YNotebook's own get and set change numbers and metadata, and take time quadratic in the cells."""

    def __init__(self, doc: Doc[Any]) -> None:
        self._layout = YNotebook(doc)
        self._meta: Map[Any] = doc.get("meta", type=Map)
        self._cells: Array[Any] = doc.get("cells", type=Array)
        self._by_id: dict[str, Map[Any]] | None = None
        self._read_cells: dict[str, Json] = {}
        self._changed: set[str] = set()
        self._subscription = self._cells.observe_deep(self._note_changes)

    def close(self) -> None:
        self._cells.unobserve(self._subscription)
        self.__dict__.clear()

    def read(self, original: Json | None, afresh: bool = False) -> Json:
        """Only cells that have changed are converted again. `original` is what was last read or written."""
        original = original or ipynb.empty()
        originals = {cell["id"]: cell for cell in original["cells"]}
        cells = {}
        for cell_id, shared in self._index().items():
            known = None if afresh or cell_id in self._changed else self._read_cells.get(cell_id)
            cells[cell_id] = known or self._read_cell(shared, originals.get(cell_id))
        self._read_cells, self._changed = cells, set()
        is_untouched = not originals and [marks.unmarked(cell) for cell in cells.values()] == [PLACEHOLDER]
        meta = out_of_y(self._meta.to_py(), original)
        return ipynb.clean(original | meta | {"cells": []}, "The room") | {
            "cells": [] if is_untouched else [*cells.values()]
        }

    def write(self, notebook: Json, current: Json | None) -> None:
        """Changes only what differs from `current`, which is what `read` gives now."""
        for key in ("nbformat", "nbformat_minor"):
            if not current or current[key] != notebook[key]:
                self._meta[key] = into_y(notebook[key])
        if not isinstance(self._meta.get("metadata"), Map):
            self._meta["metadata"] = Map()
        _write_keys(self._meta["metadata"], notebook["metadata"], current["metadata"] if current else {})
        self._write_cells(notebook["cells"] or marks.with_marks({"cells": [PLACEHOLDER]}, True)["cells"])

    def cell(self, cell_id: str) -> Json | None:
        shared = self._index().get(cell_id)
        return self._read_cell(shared, None) if shared is not None else None

    def ids(self) -> list[str]:
        return [] if self._is_only_the_placeholder() else list(self._index())

    def insert(self, cell: Json, before: str | None) -> None:
        if self._is_only_the_placeholder() and not before:
            self.delete(PLACEHOLDER["id"])
        ids = list(self._index())
        self._cells.insert(ids.index(before) if before else len(ids), self._layout.create_ycell(into_y(cell)))
        self._by_id = None

    def delete(self, cell_id: str) -> None:
        del self._cells[list(self._index()).index(cell_id)]
        self._by_id = None

    def set_source(self, cell_id: str, source: str) -> None:
        set_text(self._index()[cell_id]["source"], source)

    def _is_only_the_placeholder(self) -> bool:
        cell = self.cell(PLACEHOLDER["id"])
        return len(self._index()) == 1 and cell is not None and marks.unmarked(cell) == PLACEHOLDER

    def code_cells(self) -> list[CodeCell]:
        return [
            CodeCell(
                cell_id,
                str(cell.get("source", "")),
                count_of({"execution_count": cell.get("execution_count")}),
            )
            for cell_id, cell in self._index().items()
            if cell.get("cell_type") == "code"
        ]

    def mark(self, cell_id: str, *, is_running: bool) -> None:
        state = "running" if is_running else "idle"
        if (cell := self._code_cell(cell_id)) is not None and cell.get("execution_state") != state:
            cell["execution_state"] = state

    def begin(self, cell_id: str) -> None:
        if (cell := self._code_cell(cell_id)) is not None:
            cell["outputs"].clear()
            cell["execution_count"] = None
            cell["metadata"]["trusted"] = True

    def set_count(self, cell_id: str, count: int) -> None:
        if (cell := self._code_cell(cell_id)) is not None:
            cell["execution_count"] = into_y(count)

    def outputs(self, cell_id: str) -> OutputList | None:
        cell = self._code_cell(cell_id)
        return _SharedOutputs(cell["outputs"]) if cell is not None else None

    def _code_cell(self, cell_id: str) -> Map[Any] | None:
        cell = self._index().get(cell_id)
        is_sound = (
            cell is not None
            and isinstance(cell.get("outputs"), Array)
            and isinstance(cell.get("metadata"), Map)
        )
        return cell if is_sound else None

    def _index(self) -> dict[str, Map[Any]]:
        """Two people who move one cell at once double it. A twin is dropped, and a mere namesake renamed."""
        if self._by_id is not None:
            return self._by_id
        by_id: dict[str, Map[Any]] = {}
        for position, cell in reversed(list(enumerate(self._cells))):
            cell_id = cell.get("id") if isinstance(cell, Map) else None
            twin = by_id.get(cell_id) if isinstance(cell_id, str) else None
            if not isinstance(cell, Map) or (twin is not None and twin.to_py() == cell.to_py()):
                del self._cells[position]
                continue
            if twin is not None or not isinstance(cell_id, str):
                cell_id = cell["id"] = secrets.token_hex(6)
            by_id[cell_id] = cell
        self._by_id = dict(reversed(by_id.items()))
        return self._by_id

    def _note_changes(self, events: list[Any]) -> None:
        for event in events:
            if not event.path or (len(event.path) == 1 and "id" in event.keys):
                self._by_id, self._read_cells = None, {}
            elif self._read_cells:
                self._changed.add(str(self._cells[event.path[0]].get("id")))

    def _read_cell(self, shared: Map[Any], original: Json | None) -> Json:
        cell = out_of_y(shared.to_py(), original)
        cell.pop("execution_state", None)
        if original and original.get("attachments") == {}:
            cell.setdefault("attachments", {})
        ipynb.clean_cell(cell)
        return dict(cell)

    def _write_cells(self, wanted: list[Json]) -> None:
        shared = self._index()
        positions = {cell_id: position for position, cell_id in enumerate(shared)}
        kinds = {cell_id: cell.get("cell_type") for cell_id, cell in shared.items()}
        # Yjs cannot move a cell, so those that are out of order are made anew.
        keys = [[(id, kinds[id]) for id in shared], [(cell["id"], cell["cell_type"]) for cell in wanted]]
        blocks = SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
        staying = {keys[0][block.a + offset][0] for block in blocks for offset in range(block.size)}
        # A page reads a cell's trust only as it makes the cell, so one that loses it is made anew too.
        staying -= {cell["id"] for cell in wanted if cell["id"] in staying and self._loses_trust(cell)}
        for cell_id in reversed([cell_id for cell_id in shared if cell_id not in staying]):
            del self._cells[positions[cell_id]]
        for position, cell in enumerate(wanted):
            if cell["id"] in staying:
                self._write_cell(shared[cell["id"]], cell)
            else:
                self._cells.insert(position, self._layout.create_ycell(into_y(cell)))
        self._by_id, self._read_cells = None, {}

    def _loses_trust(self, cell: Json) -> bool:
        was_trusted = self._index()[cell["id"]]["metadata"].get("trusted")
        return bool(was_trusted and cell.get("outputs") and not cell["metadata"].get("trusted"))

    def _write_cell(self, shared: Map[Any], cell: Json) -> None:
        current = self._read_cells.get(cell["id"]) or self._read_cell(shared, cell)
        if cell["source"] != current["source"]:
            set_text(shared["source"], cell["source"])
        _write_keys(shared["metadata"], cell["metadata"], current["metadata"])
        if cell.get("outputs") != current.get("outputs"):
            _SharedOutputs(shared["outputs"]).replace_from(0, cell["outputs"])
        _write_keys(
            shared,
            *(
                {k: side[k] for k in side.keys() - {"source", "metadata", "outputs"}}
                for side in (cell, current)
            ),
        )


def _write_keys(shared: Map[Any], wanted: Json, current: Json) -> None:
    for key in current.keys() - wanted.keys():
        shared.pop(valid_text(key), None)
    for key, value in wanted.items():
        if key not in current or current[key] != value:
            shared[valid_text(key)] = into_y(value)


class _SharedOutputs:
    def __init__(self, outputs: Array[Any]) -> None:
        self._outputs = outputs

    def __len__(self) -> int:
        return len(self._outputs)

    def read(self, start: int = 0) -> list[Json]:
        return [
            out_of_y(output.to_py() if isinstance(output, Map) else output)
            for output in self._outputs[start:]
        ]

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None:
        if start < len(self):
            del self._outputs[start:]
        for output in map(into_y, outputs):
            is_stream = output["output_type"] == "stream"
            self._outputs.append(Map(output | {"text": Text(output["text"])} if is_stream else output))

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        last = self._outputs[-1]
        if isinstance(last, Map) and isinstance(text := last.get("text"), Text):
            if old_end:
                del text[max(0, len(text) - len(valid_text(old_end).encode())) :]
            text += valid_text(new_end)
