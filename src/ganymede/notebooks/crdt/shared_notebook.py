"""A notebook in a Yjs document.

pycrdt finds a cell by walking the list, and is slow to read one. So a slot for each cell is kept beside the
list, and only the cells that have changed are read again. Whatever a client has left in them that a file
could not hold is repaired at that point.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pycrdt import Array, Doc, Map

from ganymede.notebooks import ipynb, marks, yvalues, ywrite
from ganymede.notebooks.cells import PLACEHOLDER_PREFIX, ClientChanges, is_placeholder
from ganymede.notebooks.crdt import shared_cell
from ganymede.notebooks.crdt.shared_cell import SharedOutputs, Slot
from ganymede.notebooks.crdt.text import mend_line_endings, set_text
from ganymede.notebooks.yvalues import editable_text
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

MOVES_REMEMBERED = 32
READ_AT_ONCE_BYTES = 2 * 2**20
LARGE_CELL_BYTES = 1000


class SharedNotebook:
    """All but `peek`, `fill`, `noting_changes` and `take_client_changes` must be called in a transaction."""

    def __init__(self, doc: Doc[Any], second_writer: int) -> None:
        self._appender = ywrite.Appender(second_writer)
        self._meta: Map[Any] = doc.get("meta", type=Map)
        self._cells: Array[Any] = doc.get("cells", type=Array)
        self._placeholder_id = f"{PLACEHOLDER_PREFIX}{doc.client_id & 0xFFFFFFFF:08x}"
        self._head = ipynb.empty()
        self._slots: list[Slot] = []
        self._by_id: dict[str, Slot] = {}
        self._stale: dict[Slot, None] = {}
        self._arrivals: dict[Slot, None] = {}
        """Slots whose ids are yet to be checked."""
        self._hides_placeholder = self._is_indexed = False
        self._replayed_bytes = 0
        self._replayed: list[Any] | None = None
        """The cells as `peek` last read them, for `index` to use."""
        self._client_changes: dict[Slot, bool] = {}
        """True for a cell that a client has put in, and false for one whose outputs it has changed."""

    # The whole

    def note_replayed(self, size: int) -> None:
        if size:
            self._replayed, self._replayed_bytes = None, self._replayed_bytes + size

    def _read_all(self) -> list[Any]:
        """In one call is quickest, but would keep other threads waiting too long for a large notebook."""
        if self._replayed is not None:
            return self._replayed
        if self._replayed_bytes < READ_AT_ONCE_BYTES or self._replayed_bytes < LARGE_CELL_BYTES * len(
            self._cells
        ):
            raws: list[Any] = shared_cell.read(self._cells)
        else:
            raws = [shared_cell.read(cell) if isinstance(cell, Map) else None for cell in self._cells]
        self._replayed = None if self._is_indexed else raws
        return raws

    def peek(self) -> Json:
        raws = (raw for raw in self._read_all() if isinstance(raw, dict))
        head = self._sound_head(shared_cell.read(self._meta))
        return ipynb.with_ids(head | {"cells": [ipynb.repaired_cell(raw) for raw in raws]})

    def index(self) -> None:
        """Once the stored updates have been replayed."""
        raws, self._replayed = self._read_all(), None
        self._is_indexed = True
        for raw in raws:
            self._slots.append(slot := Slot("", None))
            if isinstance(raw, dict):
                slot.is_running = raw.pop("execution_state", None) == "running"
                cell = ipynb.repaired_cell(raw)
                if cell == raw and "\r" not in cell["source"] and self._is_free(cell.get("id")):
                    slot.id, slot.content, self._by_id[cell["id"]] = cell["id"], cell, slot
                    continue
            self._arrivals[slot] = self._stale[slot] = None
        self.admit_arrivals()

    def content(self) -> Json:
        self.refresh()
        self.metadata()
        return self._head | {"cells": [] if self._is_blank() else [slot.content for slot in self._slots]}

    @property
    def is_empty(self) -> bool:
        return not self._slots

    def fill(self, cells: Sequence[Json], writers: Iterator[int]) -> Iterator[tuple[int, bytes]]:
        """Of one that is empty. It takes the cells to be there, and the caller must apply these updates."""
        self._slots = [Slot(cell["id"], cell) for cell in cells]
        self._by_id = {slot.id: slot for slot in self._slots}
        elements = (shared_cell.new_cell(cell, False, shared_cell.FOR_AN_UPDATE) for cell in cells)
        return ywrite.fill_array("cells", elements, writers)

    def write(self, notebook: Json) -> bool:
        """Returns whether it changed more than which cells are trusted."""
        self.refresh()
        head, before = self._head, {slot: slot.content for slot in self._slots}
        self._write_head(notebook | {"cells": []}, shared_cell.read(self._meta))
        self._hides_placeholder = not notebook["cells"]
        wanted = notebook["cells"] or [self._placeholder()]
        staying = self._staying(wanted)
        for position in reversed(range(len(self._slots))):
            if self._slots[position] not in staying:
                self._remove(position)
        for position, cell in enumerate(wanted):
            if (slot := self._by_id.get(cell["id"])) is None:
                self._add(position, cell)
            elif slot.content is not cell:
                self._rewrite(slot, cell, position)
        return (head, list(before)) != (self._head, self._slots) or any(
            old is not new and (old is None or marks.unmarked(old) != marks.unmarked(new))
            for old, new in zip(before.values(), wanted, strict=True)
        )

    def refresh(self) -> None:
        for slot in list(self._stale):
            self._read(slot)

    # What clients change

    @contextmanager
    def noting_changes(self) -> Iterator[None]:
        """Around the transaction that applies a client's update. Follow it with `admit_arrivals`."""
        subscription = self._cells.observe_deep(self._note_changes)
        try:
            yield
        finally:
            self._cells.unobserve(subscription)

    def admit_arrivals(self, *, arrivals_win: bool | None = None) -> list[Slot]:
        """Two people who move one cell at once double it. A twin is dropped, and a mere namesake renamed.

        If `arrivals_win` is given, one of any two with the same id is dropped. Returns the cells that moved.
        """
        arrivals, self._arrivals = self._arrivals, {}
        for slot in arrivals:
            shared = slot.shared if slot.shared is not None else self._cells[self._slots.index(slot)]
            if not isinstance(shared, Map):
                self._remove(self._slots.index(slot))
                continue
            slot.shared, cell_id = shared, shared.get("id")
            if twin := self._by_id.get(cell_id) if isinstance(cell_id, str) else None:
                slot.content = slot.content or twin.content
                if arrivals_win:
                    self._remove(self._slots.index(twin))
                elif arrivals_win is not None or self._are_alike(twin, slot):
                    self._remove(self._slots.index(slot))
                    continue
            if not self._is_free(cell_id):
                cell_id = shared["id"] = self._free_id(cell_id)
            slot.id = str(cell_id)
            self._by_id[slot.id] = slot
        return [slot for slot in arrivals if slot.earlier_sources and self._by_id.get(slot.id) is slot]

    def keep_sources(self, moved: list[Slot], *, was_unseen: bool) -> bool:
        """A page moves a cell by making it anew, and undoes that by bringing the old one back.

        Either would take with it what others have typed meanwhile. Returns whether any was put back.
        """
        has_restored = False
        for slot in moved:
            *older, latest = slot.earlier_sources
            source = editable_text(self._read(slot)["source"])
            if source != latest and (was_unseen or source in older):
                self.set_source(slot.id, latest)
                has_restored = True
        return has_restored

    def take_client_changes(self) -> ClientChanges | None:
        changes, self._client_changes = self._client_changes, {}
        if not changes:
            return None
        ids = [(slot.id, is_new) for slot, is_new in changes.items() if self._by_id.get(slot.id) is slot]
        return ClientChanges(
            tuple(cell_id for cell_id, is_new in ids if is_new),
            tuple(cell_id for cell_id, is_new in ids if not is_new),
        )

    def _note_changes(self, events: list[Any]) -> None:
        # The paths of the others are positions after the list's own change.
        for event in sorted(events, key=lambda event: len(event.path)):
            if not event.path:
                self._splice(event.delta)
                continue
            slot = self._slots[event.path[0]]
            keys = getattr(event, "keys", ()) if len(event.path) == 1 else event.path[1:2]
            self._stale[slot] = None
            if "outputs" in keys:
                slot.is_disturbed = True
                self._client_changes.setdefault(slot, False)
            if "id" in keys:
                self._by_id.pop(slot.id, None)
                slot.id, self._arrivals[slot] = "", None

    def _splice(self, delta: list[Json]) -> None:
        position, gone, arrived = 0, dict[str, Slot](), list[Slot]()
        for step in delta:
            position += step.get("retain", 0)
            end = position + step.get("delete", 0)
            for slot in self._slots[position:end]:
                gone[slot.id] = slot
                self._forget(slot)
            slots = [Slot("", None, new if isinstance(new, Map) else None) for new in step.get("insert", ())]
            self._slots[position:end] = slots
            position += len(slots)
            arrived += slots
        for slot in arrived:
            self._arrivals[slot] = self._stale[slot] = None
            self._client_changes[slot] = True
            if (
                gone
                and slot.shared is not None
                and (old := gone.get(str(slot.shared.get("id"))))
                and old.content
            ):
                slot.content = old.content  # For the values that Yjs cannot hold.
                slot.earlier_sources = (*old.earlier_sources, editable_text(old.content["source"]))[
                    -MOVES_REMEMBERED:
                ]

    # One cell at a time

    def ids(self) -> list[str]:
        return [] if self._is_blank() else [slot.id for slot in self._slots]

    def has(self, cell_id: str) -> bool:
        return cell_id in self._by_id

    def cell(self, cell_id: str) -> Json | None:
        slot = self._by_id.get(cell_id)
        return self._read(slot) if slot else None

    def insert(self, cell: Json, before: str | None) -> None:
        if not before and self._is_blank():
            self._remove(0)
        self._add(self._slots.index(self._by_id[before]) if before else len(self._slots), cell)

    def delete(self, cell_id: str) -> None:
        self._remove(self._slots.index(self._by_id[cell_id]))

    def set_source(self, cell_id: str, source: str) -> None:
        slot = self._by_id[cell_id]
        set_text(self._laid_out(slot)["source"], source)
        self._stale[slot] = None

    def running(self) -> list[str]:
        self.refresh()
        return [slot.id for slot in self._slots if slot.is_running]

    def is_running(self, cell_id: str) -> bool:
        return self.cell(cell_id) is not None and self._by_id[cell_id].is_running

    def mark(self, cell_id: str, is_running: bool) -> None:
        state = "running" if is_running else "idle"
        if (cell := self._code_cell(cell_id, changes=False)) is not None and cell.get(
            "execution_state"
        ) != state:
            cell["execution_state"], self._by_id[cell_id].is_running = state, is_running

    def begin(self, cell_id: str) -> None:
        if (cell := self._code_cell(cell_id)) is not None:
            cell["outputs"].clear()
            cell["execution_count"] = None
            (metadata := cell["metadata"]).pop("execution", None)
            if metadata.get("trusted") is not True:
                metadata["trusted"] = True

    def set_timing(self, cell_id: str, timing: Json) -> None:
        if (cell := self._code_cell(cell_id)) is not None:
            cell["metadata"]["execution"] = yvalues.into_y(timing)

    def set_count(self, cell_id: str, count: int) -> None:
        if (cell := self._code_cell(cell_id)) is not None:
            cell["execution_count"] = yvalues.into_y(count)

    def outputs(self, cell_id: str) -> SharedOutputs | None:
        if (slot := self._by_id.get(cell_id)) and slot.is_disturbed:
            self._read(slot)
        cell = self._code_cell(cell_id)
        return (
            SharedOutputs(cell["outputs"], self._by_id[cell_id], self._appender) if cell is not None else None
        )

    def _code_cell(self, cell_id: str, *, changes: bool = True) -> Map[Any] | None:
        slot = self._by_id.get(cell_id)
        if not slot or self._shared(slot).get("cell_type") != "code":
            return None
        shared = self._laid_out(slot)
        if changes:
            self._stale[slot] = None
        return shared

    # Slots

    def _shared(self, slot: Slot, position: int | None = None) -> Map[Any]:
        if slot.shared is None:
            slot.shared = self._cells[self._slots.index(slot) if position is None else position]
        return slot.shared

    def _laid_out(self, slot: Slot) -> Map[Any]:
        shared = self._shared(slot)
        if not shared_cell.has_layout(shared, str(shared.get("cell_type"))):
            self._stale[slot] = None
            self._read(slot)
        return self._shared(slot)

    def _read(self, slot: Slot) -> Json:
        if slot.content is not None and slot not in self._stale:
            return slot.content
        shared = self._shared(slot)
        raw = shared_cell.read(shared)
        slot.is_running = raw.pop("execution_state", None) == "running"
        cell = ipynb.repaired_cell(raw)
        if cell["cell_type"] != raw.get("cell_type") or not shared_cell.has_layout(shared, cell["cell_type"]):
            self._make_anew(slot, cell)
        else:
            slot.is_disturbed |= cell != raw and shared_cell.write_cell(shared, cell, raw)
            if "\r" in cell["source"]:
                mend_line_endings(shared["source"])
        cell["source"] = editable_text(cell["source"])
        slot.content = yvalues.exact_cell(cell, slot.content)
        self._stale.pop(slot, None)
        return slot.content

    def _rewrite(self, slot: Slot, cell: Json, position: int) -> None:
        if cell != (current := self._read(slot)):
            shared = self._shared(slot, position)
            if shared_cell.has_layout(shared, cell["cell_type"]):
                slot.is_disturbed |= shared_cell.write_cell(shared, cell, current)
            else:
                self._make_anew(slot, cell)
        slot.content = cell

    def _make_anew(self, slot: Slot, cell: Json) -> None:
        slot.shared, slot.is_disturbed = shared_cell.new_cell(cell, slot.is_running), True
        self._cells[self._slots.index(slot)] = slot.shared

    def _add(self, position: int, cell: Json) -> None:
        self._cells.insert(position, shared := shared_cell.new_cell(cell, False))
        self._slots.insert(position, slot := Slot(cell["id"], cell, shared))
        self._by_id[slot.id] = slot

    def _remove(self, position: int) -> None:
        del self._cells[position]
        self._forget(self._slots.pop(position))

    def _forget(self, slot: Slot) -> None:
        self._by_id.pop(slot.id, None)
        self._stale.pop(slot, None)

    def _are_alike(self, this: Slot, that: Slot) -> bool:
        return bool(shared_cell.read(self._shared(this)) == shared_cell.read(self._shared(that)))

    def _is_free(self, cell_id: object) -> bool:
        return isinstance(cell_id, str) and bool(cell_id) and cell_id not in self._by_id

    def _free_id(self, taken: object) -> str:
        stem, number = taken[:48] if isinstance(taken, str) and taken else "cell", len(self._by_id)
        while f"{stem}-{number}" in self._by_id:
            number += 1
        return f"{stem}-{number}"

    def _staying(self, wanted: list[Json]) -> set[Slot]:
        """Yjs cannot move a cell, so those that are out of order are made anew."""
        positions = {slot: position for position, slot in enumerate(self._slots)}
        slots = ((self._by_id.get(cell["id"]), cell) for cell in wanted)
        able = [positions[slot] for slot, cell in slots if slot and _can_become(self._read(slot), cell)]
        return {self._slots[position] for position in _longest_rising(able)}

    def _placeholder(self) -> Json:
        if len(self._slots) == 1 and is_placeholder(cell := self._read(self._slots[0])):
            return cell
        return marks.marked(ipynb.new_cell(self._placeholder_id, "code", ""), True)

    def _is_blank(self) -> bool:
        return (
            self._hides_placeholder and len(self._slots) == 1 and is_placeholder(self._read(self._slots[0]))
        )

    # The notebook's own keys

    def metadata(self) -> Json:
        raw = shared_cell.read(self._meta)
        self._write_head(self._sound_head(yvalues.out_of_y(raw, self._head)), raw)
        metadata: Json = self._head["metadata"]
        return metadata

    def set_metadata(self, key: str, value: Json) -> None:
        metadata = self.metadata() | {key: value}
        self._write_head(self._head | {"metadata": metadata}, shared_cell.read(self._meta))

    def _sound_head(self, raw: Json) -> Json:
        head = dict(self._head)
        if type(raw.get("nbformat_minor")) is int:
            head["nbformat_minor"] = raw["nbformat_minor"]
        if isinstance(raw.get("metadata"), dict):
            head["metadata"] = jsontext.cut_to_depth(raw["metadata"], jsontext.DEPTH_LIMIT - 1)
        return head

    def _write_head(self, head: Json, raw: Json) -> None:
        self._head = head
        versions = {key: head[key] for key in ("nbformat", "nbformat_minor")}
        shared_cell.write_keys(self._meta, versions, {key: raw[key] for key in versions if key in raw})
        if isinstance(self._meta.get("metadata"), Map):
            shared_cell.write_keys(self._meta["metadata"], head["metadata"], raw["metadata"])
        else:
            self._meta["metadata"] = Map(yvalues.into_y(head["metadata"]))


def _can_become(current: Json, cell: Json) -> bool:
    """A page reads a cell's trust only as it makes the cell, so one that loses it is made anew."""
    loses_trust = marks.is_marked(current) and cell.get("outputs") and not marks.is_marked(cell)
    return current["cell_type"] == cell["cell_type"] and not loses_trust


def _longest_rising(numbers: Sequence[int]) -> Iterator[int]:
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for number in numbers:
        length = bisect_left(ends, number)
        before[number] = ends[length - 1] if length else None
        ends[length : length + 1] = [number]
    last = ends[-1] if ends else None
    while last is not None:
        yield last
        last = before[last]
