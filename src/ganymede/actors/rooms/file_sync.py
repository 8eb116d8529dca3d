"""The child tasks that wait on the disk for a room, and what they report to it by mail."""

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio
from attrs import frozen

from ganymede.actors.claims.handle import Claims
from ganymede.actors.rooms.opening import Opener
from ganymede.actors.rooms.state import RoomState, Saveable
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.errors import Conflict, NotFound, Refusal
from ganymede.storage.drafts import Overtaken, Version
from ganymede.storage.records import Batch, FileRef
from ganymede.storage.room_file import RoomFile, Sight
from ganymede.storage.storage import Storage

ATTEMPTS = 5
NOT_STORED = "The latest edits cannot be stored either, and will be lost if the server stops."


class Report:
    """Mail from one of a room's own tasks."""

    __slots__ = ()


@mail_class
class Opened(Report, Ask[None]):
    sight: Sight
    state: RoomState
    is_other_document: bool


@mail_class
class NotOpened(Report):
    refusal: Refusal


@mail_class
class Looked(Report, Ask[tuple[Any, ...]]):
    """Answered, once the room has merged what was seen, with the conflict copies that it owes."""

    sight: Sight


@mail_class
class CopyKept(Report):
    content: Any
    path: str


@mail_class
class TakeSaveable(Report, Ask[tuple[Saveable, bool]]):
    """Answered with the document as it is, and whether that differs from the file."""


@mail_class
class AboutToSave(Report, Ask[tuple[str, ...]]):
    """Answered once the store knows. If it cannot be told, with the logs that the save will leave behind."""

    saveable: Saveable
    version: Version


@mail_class
class AwaitStore(Report, Ask[bool]):
    """Answered with whether every unsaved edit is in the store, once that has been tried."""


@mail_class
class Saved(Report, Ask[None]):
    saveable: Saveable
    version: Version | None


@mail_class
class SyncEnded(Report):
    problem: Refusal | None
    seconds: float


@mail_class
class Stored(Report):
    batch: Batch
    problem: Refusal | None
    seconds: float


AnyReport = (
    Opened
    | NotOpened
    | Looked
    | CopyKept
    | TakeSaveable
    | AboutToSave
    | AwaitStore
    | Saved
    | SyncEnded
    | Stored
)


@frozen
class FileTasks:
    """Each claims the file's path, so no rename, delete or save over HTTP comes between its steps."""

    _storage: Storage
    _claims: Claims
    _file: RoomFile
    _room: Mailbox[Any]
    _last_seen: Callable[[], tuple[FileRef, Version | None]]

    async def open(self, opener: Opener, log_id: str | None, unstored: Batch | None) -> None:
        try:
            async with self._claimed() as (file, _):
                sight = await self._storage.threads.run(self._file.look, file, None)
                opened = await self._storage.threads.run(opener.open, sight, log_id, unstored)
                await self._room.ask(Opened(sight, *opened))
        except Refusal as refusal:
            await self._room.tell(NotOpened(refusal))

    async def sync(self, saves: bool, may_create: bool) -> None:
        began, problem = trio.current_time(), None
        try:
            await self._sync(saves, may_create)
        except Refusal as refusal:
            problem = copy.copy(refusal)  # Without its traceback, which holds the whole file.
        if problem and not await self._room.ask(AwaitStore()):
            problem = type(problem)(f"{str(problem).rstrip('.')}. {NOT_STORED}")
        await self._room.tell(SyncEnded(problem, trio.current_time() - began))

    async def store(self, batch: Batch) -> None:
        began, problem = trio.current_time(), None
        try:
            await self._storage.store_threads.run(self._storage.store.append, batch)
        except Refusal as refusal:
            problem = copy.copy(refusal)
        await self._room.tell(Stored(batch, problem, trio.current_time() - began))

    async def serialize(self, content: Any) -> bytes:
        return await self._storage.work_threads.run(self._file.format.serialize, content)

    async def _sync(self, saves: bool, may_create: bool) -> None:
        threads = self._storage.threads
        for _ in range(ATTEMPTS):
            async with self._claimed() as (file, known):
                sight = await threads.run(self._file.look, file, known)
                owed = await self._room.ask(Looked(sight))
                if sight.file.path != file.path:
                    continue
                for content in owed:  # Until the version that lost is safe, the file is not written.
                    await self._room.tell(
                        CopyKept(content, await threads.run(self._file.keep_copy, file.path, content))
                    )
                if sight.problem and not (may_create and isinstance(sight.problem, NotFound)):
                    raise sight.problem
                if not saves or await self._save(file.path, sight.version):
                    return
        raise Conflict(f"Cannot save {file.path}: another program keeps changing it.")

    async def _save(self, path: str, over: Version | None) -> bool:
        """False if someone else changed the file first."""
        threads = self._storage.threads
        saveable, differs = await self._room.ask(TakeSaveable())
        if over and not differs:
            if saveable.content != saveable.base:  # Only its trust has changed.
                await threads.run(self._file.sign, saveable.content)
            await self._room.ask(Saved(saveable, None))
            return True
        prepared = await threads.run(self._file.prepare, path, saveable.content)
        try:
            # An edit in the file but not in the store would be doubled when its client brought it back.
            if behind := await self._room.ask(AboutToSave(saveable, prepared.version)):
                await threads.run(self._storage.store.fall_behind, behind)
            version = await threads.run(self._file.publish, path, prepared, over)
        except Overtaken:
            return False
        finally:
            prepared.draft.close()
        await self._room.ask(Saved(saveable, version))
        return True

    @asynccontextmanager
    async def _claimed(self) -> AsyncIterator[tuple[FileRef, Version | None]]:
        while True:
            path = self._last_seen()[0].path
            async with self._claims.claimed(path):
                if self._last_seen()[0].path == path:
                    yield self._last_seen()
                    return
