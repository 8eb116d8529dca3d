"""A room's log as the room sees it: what the store has, and what is yet to go there."""

from collections.abc import Callable, Sequence

from attrs import evolve

from ganymede.notebooks.formats import Kind
from ganymede.storage.records import Batch, FileRef, Standing, StoredLog

COMPACT_AFTER_BYTES = 2**20
UPDATE_OVERHEAD_BYTES = 64


class RoomLog:
    """Once more has been added than it began with, it begins again from the whole document.

    So its size stays in proportion to the document's, and an edit's share of that work to the edit's.
    """

    def __init__(
        self, kind: Kind, new_id: Callable[[], str], stored: StoredLog | None, compact_after: int
    ) -> None:
        self._compact_after = compact_after
        self._kind = kind
        self._new_id = new_id
        self._id = stored.id if stored else new_id()
        self.stored_ids: tuple[str, ...] = (stored.id,) if stored else ()
        """Its own, or those that it is to replace."""
        self.standing = stored.standing if stored else Standing()
        self.begun = self._stored_begun = stored.begun if stored else ()
        self.generation = 0
        """Entry numbers mean nothing in another."""
        self.must_restart = False
        self._last_number = len(stored.entries) if stored else 0
        self._open: list[bytes] = []
        self._unstored: list[tuple[int, tuple[bytes, ...]]] = []
        self._stored_facts: tuple[Standing, FileRef, bool] | None = None
        sizes = [_size(updates) for _, updates in stored.entries] if stored else []
        self._first_size, self._added_size = sum(sizes[:1]), sum(sizes[1:])

    @property
    def wants_restart(self) -> bool:
        return self.must_restart or self._added_size > max(self._first_size, self._compact_after)

    @property
    def has_news(self) -> bool:
        return bool(self._open) or self.begun != self._stored_begun

    @property
    def has_stored_all_updates(self) -> bool:
        return not (self.has_news or self._unstored or self.must_restart)

    @property
    def has_stored_owed(self) -> bool:
        stored = self._stored_facts[0].owed if self._stored_facts else ()
        return all(any(owed is known for known in stored) for owed in self.standing.owed)

    def add(self, updates: Sequence[bytes]) -> None:
        self._open += updates
        self._added_size += _size(updates)

    def cut(self) -> int:
        """The number of the entry that ends with the last update so far."""
        if self._open:
            self._last_number += 1
            self._unstored.append((self._last_number, tuple(self._open)))
            self._open = []
        return self._last_number

    def restart(self, whole: Sequence[bytes], standing: Standing) -> None:
        if self._id in self.stored_ids:
            self._id = self._new_id()
        self._open, self._unstored, self._last_number = [], [(1, tuple(whole))], 1
        self._first_size, self._added_size = sum(map(len, whole)), 0
        self.standing, self._stored_facts, self.must_restart = standing, None, False
        self.generation += 1

    def is_stored(self, file: FileRef, is_unsaved: bool) -> bool:
        if not (self.has_stored_all_updates and self._stored_facts):
            return False
        return self._stored_facts[0] is self.standing and self._stored_facts[1:] == (file, is_unsaved)

    def batch(self, file: FileRef, is_unsaved: bool) -> Batch:
        self.cut()
        facts = self._stored_facts
        standing = None if facts and facts[0] is self.standing and facts[1] == file else self.standing
        replaces = tuple(log_id for log_id in self.stored_ids if log_id != self._id)
        return Batch(
            self._id, replaces, file, self._kind, tuple(self._unstored), standing, is_unsaved, self.begun
        )

    def all_unstored(self, file: FileRef) -> Batch:
        return evolve(self.batch(file, True), standing=self.standing)

    def note_stored(self, batch: Batch) -> None:
        """The log does not restart while a batch is on its way."""
        standing = batch.standing or (self._stored_facts and self._stored_facts[0])
        assert standing
        self.stored_ids, self._stored_facts = (batch.log_id,), (standing, batch.file, batch.is_unsaved)
        self._stored_begun = batch.begun
        del self._unstored[: len(batch.entries)]


def _size(updates: Sequence[bytes]) -> int:
    return sum(map(len, updates)) + UPDATE_OVERHEAD_BYTES * len(updates)
