"""What can be said to a room, and to the registry that finds and starts rooms."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio
from attrs import Factory, frozen

from ganymede.actors.rooms.peer import Peer as Peer
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.errors import Fault, Refusal
from ganymede.notebooks import ywire
from ganymede.notebooks.edits import Edit
from ganymede.notebooks.formats import Kind
from ganymede.protocol.jsontext import Json
from ganymede.storage.disk import Stamp
from ganymede.storage.records import FileRef

T = TypeVar("T")

LARGE_FILE_BYTES = 2**18


@frozen
class RoomSnapshot:
    file: FileRef
    stamp: Stamp | None
    """Of the file, when the room last looked."""
    users: int
    is_awake: bool
    is_unsaved: bool
    unreadable: Refusal | None
    problem: Refusal | None
    """Why it is not being saved."""


@frozen
class RoomNews:
    """Its saves have begun to fail, or work again, or it has written a conflict copy."""

    path: str
    save_error: str | None
    conflict_copy: str | None


# To a room, about its clients


@mail_class
class Join(Ask[None]):
    peer: Peer


@mail_class
class Leave:
    peer: Peer


@mail_class
class Hear(Ask[None]):
    peer: Peer
    said: ywire.StateVector | ywire.Update | ywire.Awareness


AboutPeers = Join | Leave | Hear

# To a room, about its cells


@mail_class
class ReadCells(Ask[list[Json]]):
    """Those of these that exist, or all. They are the room's own objects, and must not be changed."""

    ids: Sequence[str] | None


@mail_class
class ListRunning(Ask[list[str]]):
    """The cells that clients are shown as running."""


@mail_class
class AddCell(Ask[Json]):
    cell: Json
    before: str | None


@mail_class
class ChangeCell(Ask[Json]):
    """Refused unless the cell still has this version. With no `source`, it is deleted."""

    cell_id: str
    version: str
    source: str | None


@mail_class
class ApplyEdits(Ask[None]):
    edits: Sequence[Edit]


AboutCells = ReadCells | ListRunning | AddCell | ChangeCell | ApplyEdits

# To a room, about its file and its life


@mail_class
class Hold(Ask[None]):
    """Keeps the room awake. It is answered once the document is open."""


@mail_class
class Release:
    hold: Hold


@mail_class
class Sync(Ask[None]):
    """Takes in what has changed in the file, and if it `saves`, writes what has changed in the room."""

    saves: bool
    may_create: bool = False


@mail_class
class Nudge(Sync):
    """Nobody waits for its answer, so a room drops it if it is going to look anyway."""


@mail_class
class Flush(Ask[None]):
    """Saves if there is anything to save."""


@mail_class
class Secure(Ask[bool]):
    """Answered with whether the store has all that has happened in the room, once that has been tried."""


@mail_class
class ReadAsFile(Ask[bytes]):
    pass


@mail_class
class Moved(Ask[None]):
    old: str
    new: str


@mail_class
class Overwritten(Ask[None]):
    """The file was saved over HTTP, so it wins the next clash."""


@mail_class
class Close(Ask[None]):
    """Unless its file was deleted, the room first saves and stores what it can."""

    was_deleted: bool = False


ToRoom = (
    AboutPeers
    | AboutCells
    | Hold
    | Release
    | Sync
    | Flush
    | Secure
    | ReadAsFile
    | Moved
    | Overwritten
    | Close
)


@frozen(eq=False)
class Meeting:
    """Where clients see each other. Every room is one."""

    _mailbox: Mailbox[Any]

    @asynccontextmanager
    async def join(self) -> AsyncIterator[Peer]:
        peer = Peer()
        try:
            await self._mailbox.ask(Join(peer))
            yield peer
        finally:
            await self._tell_surely(Leave(peer))

    async def hear(self, peer: Peer, said: ywire.StateVector | ywire.Update | ywire.Awareness) -> None:
        await self._mailbox.ask(Hear(peer, said))

    async def _tell_surely(self, message: ToRoom) -> None:
        with trio.CancelScope(shield=True):
            await self._mailbox.tell(message)


@frozen(eq=False)
class Room(Meeting):
    kind: Kind
    snapshot: Callable[[], RoomSnapshot]

    @property
    def is_closed(self) -> bool:
        return self._mailbox.is_closed

    async def ask(self, message: Ask[T]) -> T:
        return await self._mailbox.ask(message)

    async def nudge(self) -> None:
        """Its file seems to have changed. This does not wait for the room to look."""
        await self._mailbox.tell(Nudge(saves=False))

    async def release(self, hold: Hold) -> None:
        await self._tell_surely(Release(hold))


@frozen(eq=False)
class Lease:
    """Keeps a room awake until it is released. Used after that, it wakes the room again."""

    room: Room
    is_new_file: bool = False
    """This lease gave the file its id."""
    hold: Hold = Factory(Hold)

    @property
    def path(self) -> str:
        return self.room.snapshot().file.path

    @property
    def key(self) -> object:
        return self.room

    async def cells(self, ids: Sequence[str] | None = None) -> list[Json]:
        return await self.room.ask(ReadCells(ids))

    async def apply(self, edits: Sequence[Edit]) -> None:
        try:
            await self.room.ask(ApplyEdits(edits))
        except Fault:  # The room reopens without them.
            await self.room.ask(ApplyEdits(edits))

    async def save(self, *, may_create: bool = False, unless_large: bool = False) -> None:
        """A large one is only stored, as long as its saves work. It saves itself later."""
        seen = self.room.snapshot()
        may_wait = unless_large and seen.stamp and seen.stamp.size > LARGE_FILE_BYTES and not seen.problem
        if not (may_wait and await self.room.ask(Secure())):
            await self.room.ask(Sync(saves=True, may_create=may_create))

    async def release(self) -> None:
        await self.room.release(self.hold)


# To the registry


@frozen
class FileId:
    id: str


@mail_class
class OpenRoom(Ask[Lease]):
    kind: Kind
    file: str | FileId
    """A path is refused if its file cannot be read. An id is not: its client may have edits to bring."""


@mail_class
class FlushRooms(Ask[bytes | None]):
    """Saves a file's rooms, or a folder's. If that fails, it is answered with what the file should hold."""

    path: str
    includes_folder: bool


@mail_class
class MoveRooms(Ask[None]):
    """With no `new`, the file or folder was deleted. Its sender holds the claim on these paths."""

    old: str
    new: str | None


@mail_class
class NoteOverwrite(Ask[None]):
    """Its sender holds the claim on the path."""

    path: str


@mail_class
class RefreshRooms(Ask[None]):
    path: str


@mail_class
class SuspendRooms(Ask[None]):
    """Or resume them. While they are suspended, their files are looked at only as they are used."""

    is_suspended: bool


@mail_class
class SaveRooms(Ask[bool]):
    """Answered with whether each room has been saved and stored."""


@mail_class
class StopRooms(Ask[None]):
    pass


ToRooms = (
    OpenRoom | FlushRooms | MoveRooms | NoteOverwrite | RefreshRooms | SuspendRooms | SaveRooms | StopRooms
)


@frozen(eq=False)
class Rooms:
    """The registry's handle."""

    _mailbox: Mailbox[Any]
    news: Broadcast[RoomNews]
    presence: Meeting
    """It has no file. JupyterLab's users see each other in it."""
    can_share: bool
    """False without pycrdt. A notebook's room then works as ever, but no client can join it."""

    async def lease(self, kind: Kind, file: str | FileId) -> Lease:
        with trio.CancelScope(shield=True):  # Or a cancelled caller could leave the room awake for good.
            lease = await self._mailbox.ask(OpenRoom(kind, file))
        return lease  # noqa: RET504 - a cancel scope may swallow, as far as mypy knows.

    @asynccontextmanager
    async def leased(self, kind: Kind, file: str | FileId) -> AsyncIterator[Lease]:
        lease = await self.lease(kind, file)
        try:
            yield lease
        finally:
            await lease.release()

    async def ask(self, message: Ask[T]) -> T:
        return await self._mailbox.ask(message)
