"""Which history belongs to which path, and which kernel writes to which."""

from collections.abc import Callable, Container

from ganymede.actors.restore.handle import Kernel
from ganymede.actors.restore.history import History
from ganymede.notebooks.paths import is_under

UNUSED_KEPT = 256
UNUSED_CHARACTERS_KEPT = 64 * 2**20
DISPLACED_KEPT = 64


class Table:
    def __init__(self, new_id: Callable[[], str]) -> None:
        self._new_id = new_id
        self._by_path: dict[str, History] = {}
        """The one that was used last is last."""
        self._displaced: dict[History, None] = {}
        """Another file has their path, and where theirs went is not yet known."""
        self._by_kernel: dict[str, tuple[Kernel, History]] = {}
        """A file may be renamed long before its session is, or without it."""

    def at(self, path: str) -> History:
        history = self._by_path.pop(path, None) or History(self._new_id(), path)
        self._by_path[path] = history
        return history

    def of_kernel(self, kernel: Kernel) -> History | None:
        known, history = self._by_kernel.get(kernel.id, (None, None))
        if known and known.notebook == kernel.notebook and history and history.path:
            return history
        if not kernel.notebook:
            return None
        history = self.at(kernel.notebook)
        history.kernel_id = kernel.id
        if not kernel.is_gone:
            self._by_kernel[kernel.id] = kernel, history
        return history

    def of_file(self, file_id: str | None) -> History | None:
        listed = (*self._by_path.values(), *self._displaced) if file_id else ()
        return next((history for history in listed if history.file_id == file_id), None)

    def under(self, path: str) -> list[History]:
        return [history for its_path, history in self._by_path.items() if is_under(its_path, path)]

    def kernel(self, kernel_id: str) -> Kernel | None:
        return self._by_kernel[kernel_id][0] if kernel_id in self._by_kernel else None

    def forget_kernel(self, kernel_id: str) -> None:
        self._by_kernel.pop(kernel_id, None)

    def move(self, history: History, path: str | None) -> History | None:
        """Returns the one that it has displaced, if any."""
        self._displaced.pop(history, None)
        if history.path and self._by_path.get(history.path) is history:
            del self._by_path[history.path]
        history.path = path
        if not path:
            return None
        if displaced := self._by_path.pop(path, None):
            self._displaced[displaced] = None
            if len(self._displaced) > DISPLACED_KEPT:
                del self._displaced[next(iter(self._displaced))]
        self._by_path[path] = history
        return displaced

    def make_way(self, busy: Container[History]) -> None:
        """Drops the histories that have gone unused for longest. The store has them."""
        if len(self._by_path) <= len(self._by_kernel):
            return
        used = {history for _, history in self._by_kernel.values()}
        unused = {
            path: history
            for path, history in self._by_path.items()
            if not (history in used or history in busy or history.has_runs)
        }
        count, size = len(unused), sum(history.size for history in unused.values())
        for path, history in unused.items():
            if count < UNUSED_KEPT and size < UNUSED_CHARACTERS_KEPT:
                return
            del self._by_path[path]
            count, size = count - 1, size - history.size
