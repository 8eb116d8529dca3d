"""Files that arrive in chunks. One appears, or is replaced, only with its last chunk."""

import threading

from ganymede.errors import Conflict
from ganymede.protocol.jsontext import Json
from ganymede.storage import contents
from ganymede.storage.disk import explained
from ganymede.storage.drafts import Draft
from ganymede.storage.root import Root

UPLOADS_AT_ONCE = 32
LAST = -1


class Uploads:
    """Past its bound, the upload that has waited longest for a chunk is given up."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[Draft, int]] = {}
        self._gaps: set[str] = set()
        """The uploads that are known to lack a chunk. The last has no number to show it."""

    def add(self, path: str, model: Json, number: int) -> Json:
        self._root.locate_entry(path)
        location, data = self._root.locate(path), contents.decoded(model)
        with self._lock:
            draft, expected = self._waiting.get(path, (None, 1))
            if number not in (1, expected) and (number != LAST or not draft or path in self._gaps):
                if draft and number > expected:
                    self._gaps.add(path)
                raise Conflict(f"The upload of {path} expects chunk {expected}, not {number}.")
            self._waiting.pop(path, None)
            self._gaps.discard(path)
        if draft and number == 1:
            draft.discard()
        with explained(f"save {path}"):
            draft = draft if draft and number != 1 else Draft(self._root, location)
            try:
                draft.append(data)
                if number == LAST:
                    draft.publish()
                described = contents.describe(path, location if number == LAST else draft.location)
            except BaseException:
                draft.discard()
                raise
        if number == LAST:
            draft.discard()
        else:
            with self._lock:
                self._waiting[path] = draft, number + 1
            self.give_up(keeping=UPLOADS_AT_ONCE)
        return described

    def give_up(self, keeping: int = 0) -> None:
        with self._lock:
            while len(self._waiting) > keeping:
                self._waiting.pop(oldest := next(iter(self._waiting)))[0].discard()
                self._gaps.discard(oldest)
