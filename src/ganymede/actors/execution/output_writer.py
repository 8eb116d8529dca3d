"""Writes a kernel's outputs into the cells that they belong to."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from attrs import Factory, define

from ganymede.actors.execution.job import Lease
from ganymede.errors import Refusal
from ganymede.notebooks.cells import Sheet
from ganymede.notebooks.outputs import OutputArea, display_id_of
from ganymede.protocol.jsontext import Json

CELL_OUTPUT_LIMIT = 128 * 2**20
CELLS_REMEMBERED = 10_000


@define(eq=False)
class Target:
    """One execution of one cell. It takes output until the cell runs again, since threads print late."""

    request_id: str
    lease: Lease
    cell_id: str
    area: OutputArea = Factory(OutputArea)
    has_begun: bool = False
    size: int = 0
    displays: dict[str, None] = Factory(dict)

    @property
    def key(self) -> tuple[object, str]:
        return self.lease.path or self.request_id, self.cell_id


class OutputWriter:
    """Changes gather until `flush`, so that a batch of messages is one update to a room."""

    def __init__(self) -> None:
        self.by_request: dict[str, Target] = {}
        self._by_cell: dict[object, Target] = {}
        self._by_display: dict[str, dict[Target, None]] = {}
        self._changes: dict[Lease, list[Callable[[Sheet], None]]] = {}
        self._sequels: list[Callable[[], Awaitable[None]]] = []
        self._open_stream: tuple[Target, object, list[str]] | None = None

    def begin(self, target: Target) -> None:
        if target.has_begun:
            return
        target.has_begun = True
        if earlier := self._by_cell.get(target.key):
            self.forget(earlier)
        self._by_cell[target.key] = self.by_request[target.request_id] = target
        if len(self.by_request) > CELLS_REMEMBERED:
            self.forget(next(iter(self.by_request.values())))
        self.change(target.lease, lambda sheet: sheet.begin(target.cell_id))

    def forget(self, target: Target) -> None:
        self.by_request.pop(target.request_id, None)
        if self._by_cell.get(target.key) is target:
            del self._by_cell[target.key]
        for display_id in target.displays:
            del self._by_display[display_id][target]
            if not self._by_display[display_id]:
                del self._by_display[display_id]
        target.displays.clear()

    def change(self, lease: Lease, change: Callable[[Sheet], None]) -> None:
        self._open_stream = None
        self._changes.setdefault(lease, []).append(change)

    def then(self, sequel: Callable[[], Awaitable[None]]) -> None:
        """To be called once the changes so far are in their notebooks."""
        self._sequels.append(sequel)

    def add(self, target: Target, msg_type: str, content: Json, size: int) -> None:
        was_full, target.size = (
            target.size > CELL_OUTPUT_LIMIT,
            0 if msg_type == "clear_output" else target.size + size,
        )
        if target.size > CELL_OUTPUT_LIMIT and msg_type != "error":
            if was_full:
                return
            notice = (
                f"\n[The rest of this cell's output is dropped: it is over {CELL_OUTPUT_LIMIT >> 20} MiB.]\n"
            )
            msg_type, content = "stream", {"name": "stderr", "text": notice}
        if msg_type == "stream" and isinstance(content.get("text"), str):
            self._print(target, content)
            return
        if display_id := display_id_of(content):
            self.update_display(content)
            target.displays[display_id] = self._by_display.setdefault(display_id, {})[target] = None
        self.change(target.lease, partial(_add, target, msg_type, content))

    def update_display(self, content: Json) -> None:
        display_id = display_id_of(content) or ""
        for target in self._by_display.get(display_id, ()):
            self.change(target.lease, partial(_update, target, display_id, content))

    async def flush(self) -> None:
        changes, self._changes, self._open_stream = self._changes, {}, None
        for lease, of_lease in changes.items():
            with suppress(Refusal):
                await lease.edit(partial(_apply_all, of_lease))
        sequels, self._sequels = self._sequels, []
        for sequel in sequels:
            await sequel()

    def _print(self, target: Target, content: Json) -> None:
        if not self._open_stream or self._open_stream[:2] != (target, content.get("name")):
            pieces: list[str] = []
            self.change(
                target.lease, lambda sheet: _add(target, "stream", content | {"text": "".join(pieces)}, sheet)
            )
            self._open_stream = target, content.get("name"), pieces
        self._open_stream[2].append(content["text"])


def _apply_all(changes: list[Callable[[Sheet], None]], sheet: Sheet) -> None:
    for change in changes:
        change(sheet)


def _add(target: Target, msg_type: str, content: Json, sheet: Sheet) -> None:
    if (outputs := sheet.outputs(target.cell_id)) is not None:
        target.area.add(outputs, msg_type, content)


def _update(target: Target, display_id: str, content: Json, sheet: Sheet) -> None:
    if (outputs := sheet.outputs(target.cell_id)) is not None:
        target.area.update_display(outputs, display_id, content)
