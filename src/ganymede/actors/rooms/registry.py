"""The registry of rooms: it knows which exist, starts them, and watches the files of those in use.

It never waits on a room or on the disk. Its child tasks do, and change its table only by mail.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar, assert_never

import trio

from ganymede.actors.restore.handle import MoveHistories
from ganymede.actors.rooms import handle as h
from ganymede.actors.rooms.actor import RoomActor, Services
from ganymede.actors.rooms.presence import PresenceRoom
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.actors.runtime.spawn import STOPPING, answer_later, spawn
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.errors import Conflict, Forbidden, NoSpace, Refusal, Unavailable
from ganymede.notebooks.formats import Kind
from ganymede.notebooks.paths import is_under
from ganymede.storage import file_ids, format_1
from ganymede.storage.disk import Stamp
from ganymede.storage.records import FileRef

T = TypeVar("T")

WATCH_EVERY_SECS = 1.0
ROOMS_KEPT = 1024
"""Past this many, the one that has been unused for longest is closed, if it is asleep and saved."""


@mail_class
class _RoomFor(Ask[h.Room]):
    """With an `unsaved_log`, it is always a new room."""

    kind: Kind
    file: FileRef
    unsaved_log: str | None = None


@mail_class
class _RoomsInUse(Ask[dict[h.Room, h.RoomSnapshot]]):
    """With none, the watch ends."""


@mail_class
class _Used:
    room: h.Room


@mail_class
class _EndOpenings(Ask[list[h.Room]]):
    """Answered with every room. No other starts afterwards."""


_Mail = h.ToRooms | _RoomFor | _RoomsInUse | _Used | _EndOpenings


class Registry:
    def __init__(self, services: Services, *, can_share: bool) -> None:
        self._services = services
        self._storage = services.storage
        self._mailbox = Mailbox[_Mail]()
        self._presence = PresenceRoom()
        self._rooms: dict[h.Room, None] = {}
        self._recovered = trio.Event()
        self._stopwatch = Stopwatch()
        self._is_watching = self._is_stopping = False
        self.handle = h.Rooms(self._mailbox, services.news, self._presence.handle, can_share)

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            spawn(self._nursery, "The presence room", self._presence.live)
            spawn(self._nursery, "The recovery of unsaved edits", self._recover)
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: _Mail) -> None:
        match mail:
            case h.OpenRoom():
                self._later(mail, partial(self._open, mail))
            case h.FlushRooms():
                self._later(mail, partial(self._flush, mail))
            case h.MoveRooms():
                answer_later(self._nursery, mail.answer, partial(self._move, mail))
            case h.NoteOverwrite():
                answer_later(
                    self._nursery, mail.answer, partial(_ask_each, self._at(mail.path), h.Overwritten)
                )
            case h.RefreshRooms():
                self._later(mail, partial(self._refresh, mail.path))
            case h.SuspendRooms():
                self._stopwatch.set_running(not mail.is_suspended)
                mail.answer.give(None)
            case h.SaveRooms():
                self._later(mail, self._save)
            case h.StopRooms():
                self._later(mail, self._stop)
            case _RoomFor():
                mail.answer.give(self._room_for(mail))
            case _RoomsInUse():
                rooms = {
                    room: seen
                    for room in self._rooms
                    if (seen := room.snapshot()).users and not room.is_closed
                }
                self._is_watching = bool(rooms)
                mail.answer.give(rooms)
            case _EndOpenings():
                self._is_stopping = True
                mail.answer.give(list(self._rooms))
            case _Used():
                self._note_use(mail.room)
            case _:
                assert_never(mail)

    def _later(self, mail: Ask[T], work: Callable[[], Awaitable[T]]) -> None:
        async def once_recovered() -> T:
            await self._recovered.wait()
            return await work()

        answer_later(self._nursery, mail.answer, once_recovered)

    # The table

    def _at(self, path: str) -> list[h.Room]:
        return [room for room in self._under(path) if room.snapshot().file.path == path]

    def _under(self, path: str) -> list[h.Room]:
        return [
            room for room in self._rooms if is_under(room.snapshot().file.path, path) and not room.is_closed
        ]

    def _room_of(self, kind: Kind, file_id: str) -> h.Room | None:
        rooms = [
            r for r in self._rooms if r.kind == kind and r.snapshot().file.id == file_id and not r.is_closed
        ]
        return rooms[-1] if rooms else None

    def _room_for(self, mail: _RoomFor) -> h.Room:
        if self._is_stopping:
            raise Unavailable(str(STOPPING))
        file = mail.file
        # Two callers that come at once for a new file each give it an id.
        twins = (
            r
            for r in self._at(file.path)
            if r.kind == mail.kind and r.snapshot().file.identities == file.identities
        )
        if not mail.unsaved_log and (room := self._room_of(mail.kind, file.id) or next(twins, None)):
            return room
        self._make_way()
        actor = RoomActor(self._services, mail.kind, file, mail.unsaved_log)
        spawn(
            self._nursery,
            f"The room of {file.path}",
            actor.live,
            on_fault=actor.recover,
            on_end=actor.end,
            restarts=True,
        )
        self._rooms[actor.handle] = None
        return actor.handle

    def _make_way(self) -> None:
        self._rooms = {room: None for room in self._rooms if not room.is_closed}
        asleep = (
            room for room in self._rooms if not (room.snapshot().is_awake or room.snapshot().is_unsaved)
        )
        if len(self._rooms) >= ROOMS_KEPT and (oldest := next(asleep, None)):
            del self._rooms[oldest]
            spawn(self._nursery, "Closing a room", partial(_ask_each, [oldest], h.Close))

    def _note_use(self, room: h.Room) -> None:
        if room in self._rooms:
            self._rooms[room] = self._rooms.pop(room)
        if not self._is_watching:
            self._is_watching = True
            spawn(self._nursery, "The watch on open files", self._watch, restarts=True)

    # Child tasks

    async def _recover(self) -> None:
        """What a server left unsaved is saved whether or not anyone opens it."""
        try:
            for file, kind, log_id in reversed(await self._storage.threads.run(self._unsaved_logs)):
                if self.handle.can_share or kind == "plain":
                    await self._mailbox.ask(_RoomFor(kind, file, log_id))
        except Unavailable:
            pass
        finally:
            self._recovered.set()

    def _unsaved_logs(self) -> list[tuple[FileRef, Kind, str]]:
        storage = self._storage
        if self.handle.can_share and storage.format_1_rooms:
            format_1.migrate(storage.format_1_rooms, storage.root, storage.store)
        return storage.store.unsaved()

    async def _open(self, mail: h.OpenRoom) -> h.Lease:
        storage, kind = self._storage, mail.kind
        if not self.handle.can_share:
            if kind != "notebook":
                raise Unavailable("Rooms need pycrdt, which is not installed.")
            kind = "plain"
        if isinstance(mail.file, h.FileId):
            if not (room := self._room_of(kind, mail.file.id)):
                file = await storage.threads.run(file_ids.find, storage.root, storage.store, mail.file.id)
                room = await self._mailbox.ask(_RoomFor(kind, file))
            return await self._lease(h.Lease(room))
        path = mail.file
        for room in reversed(self._at(path)):
            if room.kind == kind and (lease := await self._lease_at(h.Lease(room), path)):
                return lease
        new_id = file_ids.new_id(path, self._services.new_id())
        file = await storage.threads.run(file_ids.identify, storage.root, storage.store, path, new_id)
        room = await self._mailbox.ask(_RoomFor(kind, file))
        if lease := await self._lease_at(h.Lease(room, room.snapshot().file.id == new_id), path):
            return lease
        raise Conflict(f"{path} was moved as it was being opened. Try again.")

    async def _lease_at(self, lease: h.Lease, path: str) -> h.Lease | None:
        """None if the room turns out to have followed its file elsewhere."""
        seen = (await self._lease(lease)).room.snapshot()
        problem = seen.unreadable if seen.users == 1 else None
        if seen.file.path == path and not problem:
            return lease
        await lease.release()
        if seen.file.path == path and problem:
            raise copy.copy(problem)
        return None

    async def _lease(self, lease: h.Lease) -> h.Lease:
        """The room has by then taken in all that was written to its file before."""
        room, was_awake = lease.room, lease.room.snapshot().is_awake
        await room.ask(lease.hold)
        await self._mailbox.tell(_Used(room))
        if was_awake:
            await _ask_each(await self._changed({room: room.snapshot()}), partial(h.Sync, saves=False))
        return lease

    async def _watch(self) -> None:
        while True:
            await trio.sleep(WATCH_EVERY_SECS)
            await self._stopwatch.wait_until_running()
            try:
                rooms = await self._mailbox.ask(_RoomsInUse())
            except Unavailable:
                return
            if not rooms:
                return
            for room in await self._changed(rooms):
                await room.nudge()

    async def _changed(self, rooms: dict[h.Room, h.RoomSnapshot]) -> list[h.Room]:
        """A room's own save may have been the change, and it may have learned of that in the meantime."""
        differing = await self._storage.threads.run(self._differing, rooms)
        return [room for room, stamp in differing if stamp != room.snapshot().stamp]

    def _differing(self, rooms: dict[h.Room, h.RoomSnapshot]) -> list[tuple[h.Room, Stamp | None]]:
        stamp_of = self._storage.root.stamp_if_there
        return [
            (room, stamp) for room, seen in rooms.items() if (stamp := stamp_of(seen.file.path)) != seen.stamp
        ]

    async def _refresh(self, path: str) -> None:
        await _ask_each(self._under(path), partial(h.Sync, saves=False))

    async def _flush(self, mail: h.FlushRooms) -> bytes | None:
        unsaved = None
        for room in self._under(mail.path) if mail.includes_folder else self._at(mail.path):
            try:
                await room.ask(h.Flush())
            except (NoSpace, Forbidden):
                with suppress(Refusal):
                    unsaved = None if room.snapshot().unreadable else await room.ask(h.ReadAsFile())
            except Refusal:
                pass  # The file itself cannot be read, and whoever reads it will learn why.
        return unsaved

    async def _move(self, mail: h.MoveRooms) -> None:
        storage, rooms = self._storage, self._under(mail.old)
        if mail.new is None:
            await _ask_each(rooms, partial(h.Close, was_deleted=True))
            await storage.store_threads.run(storage.store.delete, mail.old)
        else:
            await _ask_each(rooms, partial(h.Moved, mail.old, mail.new))
            await storage.store_threads.run(storage.store.move, mail.old, mail.new)
        await self._services.restore.tell(MoveHistories(mail.old, mail.new))

    async def _save(self) -> bool:
        unsaved = {room for room in self._rooms if not room.is_closed}

        async def save(room: h.Room) -> None:
            with suppress(Refusal):
                await room.ask(h.Flush())
                if await room.ask(h.Secure()):
                    unsaved.remove(room)

        async with trio.open_nursery() as nursery:
            for room in filter(unsaved.__contains__, self._rooms):
                nursery.start_soon(save, room)
        return all(room.is_closed for room in unsaved)

    async def _stop(self) -> None:
        await _ask_each(await self._mailbox.ask(_EndOpenings()), h.Close)


async def _ask_each(rooms: Iterable[h.Room], new_message: Callable[[], Ask[None]]) -> None:
    """All at once. One that refuses has nothing to do about it."""

    async def ask(room: h.Room) -> None:
        with suppress(Refusal):
            await room.ask(new_message())

    async with trio.open_nursery() as nursery:
        for room in rooms:
            nursery.start_soon(ask, room)
