"""The cells that have run on a kernel's present run, noted for Restore."""

from ganymede.actors.kernel.relay.requests import Request
from ganymede.notebooks.plan import Chapter, Ran
from ganymede.protocol.message import Message

CELLS_KEPT = 100_000


class Journal:
    """A notebook of None is the kernel's own, wherever that has moved to by the time the run ends."""

    def __init__(self) -> None:
        self._cells: dict[tuple[str | None, str], Ran] = {}
        self._cut_off: tuple[str | None, str] | None = None

    def note_reply(self, request: Request, reply: Message) -> None:
        if not (key := _key_of(request)) or (content := reply.read_content()).get("status") in (
            "aborted",
            "abort",
        ):
            return
        count, code = content.get("execution_count"), str(request.message.read_content().get("code"))
        is_restoring = bool(request.origin and request.origin.is_restore)
        self._cells.pop(key, None)
        self._cells[key] = Ran(
            key[1], code, count if type(count) is int else None, content.get("status") == "ok", is_restoring
        )
        if len(self._cells) > CELLS_KEPT:
            del self._cells[next(iter(self._cells))]

    def note_cut_off(self, request: Request) -> None:
        if key := _key_of(request):
            self._cut_off = key
            self._cells.pop(key, None)

    def close(self, own_notebook: str | None) -> dict[str, Chapter]:
        """By notebook, in the order in which cells last ran. The journal is then empty."""
        cells: dict[str | None, list[Ran]] = {own_notebook: []}
        for (notebook, _), cell in self._cells.items():
            cells.setdefault(notebook or own_notebook, []).append(cell)
        cut_offs = {self._cut_off[0] or own_notebook: self._cut_off[1]} if self._cut_off else {}
        self._cells, self._cut_off = {}, None
        return {
            path: Chapter(cells.get(path, []), cut_offs.get(path)) for path in (*cells, *cut_offs) if path
        }


def _key_of(request: Request) -> tuple[str | None, str] | None:
    if not request.is_execute or b"cellId" not in request.message.metadata:
        return None
    cell_id = request.message.read_metadata().get("cellId")
    return (
        (request.origin.notebook if request.origin else None, cell_id) if isinstance(cell_id, str) else None
    )
