"""Builds a room's state from its stored log and its file. It blocks.

A room takes this one way back from sleep, from a fault, from a stop and from a kill.
"""

from collections.abc import Callable
from typing import Any

from attrs import frozen

from ganymede.actors.rooms.log import RoomLog
from ganymede.actors.rooms.state import RoomState
from ganymede.notebooks.document import Document
from ganymede.notebooks.formats import Kind
from ganymede.notebooks.plain import PlainNotebook
from ganymede.storage.records import Base, Batch, Standing, StoredLog
from ganymede.storage.room_file import RoomFile, Sight
from ganymede.storage.store import Store


@frozen
class Opener:
    store: Store
    kind: Kind
    file: RoomFile
    new_id: Callable[[], str]
    compact_after: int

    def open(self, sight: Sight, log_id: str | None, unstored: Batch | None) -> tuple[RoomState, bool]:
        """And whether the file is another document than the log's. `unstored` is from a room that failed."""
        # A room that failed before it first stored has no log there, and must not replace another's.
        may_adopt = not unstored or log_id in (unstored.log_id, *unstored.replaces)
        adopted = self.store.adopt(sight.file.id, self.kind, log_id) if may_adopt else None
        stored = _with_unstored(adopted, unstored)
        state = self._recall(stored) if stored else None
        is_behind = bool(stored and stored.is_behind)
        if not state and sight.problem:
            raise sight.problem
        if not state or is_behind:
            state = self._begin_again(state, stored)
        if unstored:
            state.log.must_restart = True
            state.log.stored_ids = tuple(dict.fromkeys((*state.log.stored_ids, *unstored.replaces)))
        # A log is behind because the room went on saving, so the file is the newer.
        is_other = bool(sight.version and state.absorb(sight.content, sight.version, is_behind))
        if state.log.wants_restart:
            state.compact()
        return state, is_other

    def _recall(self, stored: StoredLog) -> RoomState | None:
        if not stored.entries:
            return None
        document, standing = self._new_document(), stored.standing
        try:
            contents = _replay(document, stored)
            document.content()
        except BaseException as error:  # A panic in pycrdt is no Exception.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            self.store.set_aside(stored.id, repr(error))
            return None
        state = RoomState(
            document,
            self.file.format,
            RoomLog(self.kind, self.new_id, stored, self.compact_after),
            is_new=False,
        )
        state.base, state.saving = (_content_of(base, contents) for base in (standing.base, standing.saving))
        state.collect()
        return state

    def _begin_again(self, old: RoomState | None, stored: StoredLog | None) -> RoomState:
        """With a new Yjs history, to which each earlier client is foreign."""
        log = RoomLog(self.kind, self.new_id, stored, self.compact_after)
        state = RoomState(self._new_document(), self.file.format, log, is_new=old is None)
        if old:
            state.document.write(old.document.content())
            state.base, state.saving = old.base, old.saving
        else:
            log.standing = Standing(owed=log.standing.owed)
        log.must_restart = True
        return state

    def _new_document(self) -> Document:
        if self.kind == "plain":
            return PlainNotebook(keeps_updates=True)
        from ganymede.notebooks.crdt.document import SharedDocument

        return SharedDocument(self.kind, self.new_id())


def _with_unstored(stored: StoredLog | None, unstored: Batch | None) -> StoredLog | None:
    if not (unstored and unstored.standing):
        return stored
    earlier = stored.entries if stored and not unstored.is_whole else ()
    entries = tuple(sorted((dict(earlier) | dict(unstored.entries)).items()))
    if not entries or entries[-1][0] != len(entries):
        return stored
    return StoredLog(
        stored.id if stored else unstored.log_id, entries, unstored.standing, begun=unstored.begun
    )


def _replay(document: Document, stored: StoredLog) -> dict[int, Any]:
    """Returns the content at each entry that stands for a version of the file."""
    bases = (stored.standing.base, stored.standing.saving)
    wanted = {base.entry for base in bases if base and base.content is None}
    contents, pending = {}, list[bytes]()
    for number, updates in stored.entries:
        pending += updates
        if number in wanted:
            document.replay(pending)
            contents[number], pending = document.peek(), []
    document.replay(pending)
    return contents


def _content_of(base: Base | None, contents: dict[int, Any]) -> Any:
    if base is None:
        return None
    return contents.get(base.entry) if base.content is None else base.content
