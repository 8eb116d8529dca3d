"""What ties a room to its file. Only the files actor uses it, so no save or rename overlaps its steps."""

import hashlib
import logging
import posixpath
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from trio.to_thread import run_sync

from ganymede.actors.rooms.actor import RoomActor, RoomHandle
from ganymede.errors import BadInput, NotFound, Refusal
from ganymede.storage import contents, disk
from ganymede.storage.disk import Root, Stamp, explained
from ganymede.storage.formats import FORMATS
from ganymede.storage.room_store import RoomStore, StoredRoom

if TYPE_CHECKING:
    from ganymede.notebooks.crdt.document import Document

logger = logging.getLogger(__name__)


class Binding:
    room: RoomHandle

    def __init__(self, root: Root, store: RoomStore, kind: str, path: str) -> None:
        self._root = root
        self._store = store
        self._format = FORMATS[kind]()
        self.kind = kind
        self.path = path
        self.life = trio.CancelScope()
        self.users = 0
        self.unused_since = trio.current_time()
        self._base: Any = None
        """What the file held when it was last read or written."""
        self._stamp: Stamp | None = None
        self._hash = ""
        self._problem: str | None = None
        self._unreadable: tuple[Stamp, str] | None = None
        self._loser: Any = None

    async def open(self) -> RoomActor:
        stored = await run_sync(self._read_stored)
        from ganymede.notebooks.crdt.document import Document

        try:
            document = Document(self.kind, stored.update if stored else None)
        except BadInput:
            logger.warning("The stored room of %s is damaged, so it is opened from its file", self.path)
            document, stored = Document(self.kind), None
        try:
            with document.transaction():
                self._base = stored and (document.read(None) if stored.base is None else stored.base)
            theirs = await run_sync(self._read_file)
            with document.transaction():
                # Read against the file, so that what Yjs cannot hold exactly is not taken for an edit.
                if stored and stored.base is None:
                    self._base = document.read(theirs, afresh=True)
                loser = self._absorb(theirs, False, document)
                if stored and document.notebook:
                    for cell in document.sheet.code_cells():
                        document.sheet.mark(cell.id, is_running=False)
            await self._keep(loser)
        except BaseException:
            document.close()
            raise
        actor = RoomActor(document)
        self.room = actor.handle
        return actor

    async def sync(self, *, file_wins: bool = False, may_save: bool = True, may_create: bool = False) -> None:
        """Brings the file's edits into the room, then the room's into the file. Raises if it cannot."""
        if self.life.cancel_called:
            raise NotFound(f"{self.path} was deleted.")
        try:
            try:
                theirs = await run_sync(self._read_file)
            except NotFound:
                if not may_create:
                    raise
                theirs, self._stamp = None, None
            if theirs is not None:
                await self._keep(await self.room.edit(partial(self._absorb, theirs, file_wins)))
            if not may_save:
                return
            await self._save(is_forced=self._stamp is None)
        except Refusal as refusal:
            if str(refusal) != self._problem:
                logger.warning("The room of %s is not being saved. %s", self.path, refusal)
            await self._show_problem(str(refusal))
            raise
        await self._show_problem(None)

    async def unsaved_bytes(self) -> bytes:
        return await run_sync(self._format.serialize, await self._content())

    async def move(self, path: str) -> None:
        await run_sync(self._discard_stored)
        self.path = path
        await self.room.edit(lambda document: document.set_state(path=path))

    async def close(self) -> None:
        """What cannot be saved is stored, and is back when the room next opens."""
        try:
            with suppress(Refusal):
                await self.sync()
            is_saved = not self._format.differs(await self._content(), self._base)
            stored = StoredRoom(
                await self.room.edit(lambda document: document.whole()), None if is_saved else self._base
            )
            await run_sync(self._write_stored, stored)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """A finished job may still hold its lease, which must not keep the whole notebook in memory."""
        self.life.cancel()
        self._base = self._loser = None

    async def _content(self) -> Any:
        return await self.room.edit(lambda document: document.read(self._base))

    async def _show_problem(self, problem: str | None) -> None:
        if problem != self._problem:
            self._problem = problem
            await self.room.edit(lambda document: document.set_state(save_error=problem))

    def _absorb(self, theirs: Any, file_wins: bool, document: "Document") -> Any:
        """Returns the side that lost a clash, if there was one."""
        ours = None if self._base is None else document.read(self._base)
        winner, loser = (theirs, ours) if file_wins else (ours, theirs)
        merged, has_clashed = (
            (theirs, False) if ours is None else self._format.merge(self._base, winner, loser)
        )
        document.write(merged, ours)
        document.set_state(path=self.path, hash=self._hash, dirty=self._format.differs(merged, theirs))
        self._base = theirs
        return loser if has_clashed else None

    async def _keep(self, loser: Any) -> None:
        """Until the loser's copy is written, the file is not."""
        self._loser = loser if loser is not None else self._loser
        if self._loser is not None:
            await run_sync(self._write_conflict_copy, self._loser)
            self._loser = None

    async def _save(self, is_forced: bool) -> None:
        await self._keep(None)
        content = await self._content()
        if is_forced or content != self._base:
            await run_sync(self._write_file, content, is_forced)
        await self.room.edit(lambda document: document.set_state(hash=self._hash, dirty=False))

    # These run on a thread.

    def _read_stored(self) -> StoredRoom | None:
        import ganymede.notebooks.crdt.document  # noqa: F401 - slow, so first imported here.

        return self._store.get(self.kind, self._root.locate(self.path))

    def _write_stored(self, stored: StoredRoom) -> None:
        with explained(f"store the room of {self.path}"):
            location = self._root.locate(self.path)
            if stored.base is not None or location.exists():
                self._store.put(self.kind, location, stored)

    def _discard_stored(self) -> None:
        self._store.discard(self.kind, self._root.locate(self.path))

    def _read_file(self) -> Any:
        """None if it has not changed."""
        with explained(f"read {self.path}"):
            location = self._root.locate(self.path)
            if (stamp := disk.stamp(location)) == self._stamp:
                return None
            if self._unreadable and self._unreadable[0] == stamp:
                raise BadInput(self._unreadable[1])
            data = disk.read(location)
        digest = hashlib.sha256(data).hexdigest()
        try:
            content = None if digest == self._hash else self._format.parse(data, self.path, self._base)
        except BadInput as error:
            self._unreadable = stamp, str(error)
            raise
        self._stamp, self._hash = stamp, digest
        return content

    def _write_file(self, content: Any, is_forced: bool) -> None:
        if is_forced or self._format.differs(content, self._base):
            data, location = self._format.serialize(content), self._root.locate(self.path)
            with explained(f"save {self.path}"):
                disk.write(location, data, unless_changed_since=self._stamp)
            # The stamp is left stale: taken now, it could be that of someone else's write.
            self._hash = hashlib.sha256(data).hexdigest()
            self._stamp = (0, 0, 0, 0)
            self._discard_stored()
        self._format.saved(content)
        self._base = content

    def _write_conflict_copy(self, content: Any) -> None:
        folder, name = posixpath.split(self.path)
        stem, extension = posixpath.splitext(name)
        copy = contents.free_path(self._root, folder, f"{stem}-conflict", "", extension)
        with explained(f"save {copy}"):
            disk.write(
                self._root.locate(copy), self._format.serialize(content), like=self._root.locate(self.path)
            )
        logger.warning("%s was edited in two places at once. The other version is in %s", self.path, copy)
