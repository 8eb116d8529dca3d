"""The files actor: every change to the disk takes its turn here, so none races another or a room's save.

Waiting for the disk is its job, on threads. Rooms and kernels never wait on it.
"""

import base64
import importlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import trio
from attrs import frozen
from trio.to_thread import run_sync

from ganymede.actors.rooms.actor import RoomActor, RoomHandle
from ganymede.actors.rooms.file_sync import Binding
from ganymede.actors.runtime.mailbox import Ask, Mailbox
from ganymede.errors import Conflict, Forbidden, NoSpace, NotFound, Refusal, Unavailable
from ganymede.notebooks.cells import Sheet
from ganymede.notebooks.paths import is_under
from ganymede.protocol.jsontext import Json
from ganymede.storage import contents
from ganymede.storage.disk import Root
from ganymede.storage.formats import FORMATS
from ganymede.storage.room_store import RoomStore

logger = logging.getLogger(__name__)

T = TypeVar("T")

SYNC_EVERY_SECS = 1.0
ROOM_KEPT_SECS = 60.0


@frozen
class _Turn(Ask[Any]):
    action: Callable[[], Awaitable[Any]]


@frozen(eq=False)
class RoomLease:
    """Keeps a room open until it is released."""

    _files: "Files"
    _binding: Binding

    @property
    def path(self) -> str:
        return self._binding.path

    @property
    def room(self) -> RoomHandle:
        return self._binding.room

    async def edit(self, action: Callable[[Sheet], T]) -> T:
        return await self.room.edit(lambda document: action(document.sheet))

    async def save(self, *, may_create: bool = False) -> None:
        await self._files._in_turn(partial(self._binding.sync, may_create=may_create))

    async def release(self) -> None:
        with trio.CancelScope(shield=True), suppress(Unavailable):
            await self._files._mailbox.tell(_Turn(partial(self._files._release, self._binding)))


class Files:
    """Its public methods are its handle: each waits its turn in the mailbox."""

    def __init__(
        self, root: Root, store: RoomStore, on_move: Callable[[str, str | None], Awaitable[None]]
    ) -> None:
        self.root = root
        self._store = store
        self._on_move = on_move
        self._mailbox = Mailbox[_Turn]()
        self._bindings: list[Binding] = []
        self._paths_by_id: dict[str, str] = {}
        self._next_chunks: dict[str, int] = {}
        self._presence: RoomHandle | None = None
        self._is_closed = False

    async def live(self) -> None:
        async def take_turn(turn: _Turn) -> None:
            turn.answer.give(await turn.action())

        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(take_turn)

    async def read(self, path: str, wanted: contents.Wanted) -> Json:
        """With an open room's edits in it, even if they cannot be saved."""
        unsaved = await self.flush(path) if wanted.content else None
        return await run_sync(contents.get, self.root, path, wanted, unsaved)

    async def flush(self, path: str) -> bytes | None:
        """Saves the path's rooms. Returns what the file should hold, if that failed."""
        return await self._in_turn(partial(self._flush, path)) if self._at(path) else None

    async def change(
        self, action: Callable[[Root], T], *, reads: str | None = None, writes: str | None = None
    ) -> T:
        """Runs a blocking action, after saving the rooms of `reads`, and then updates those of `writes`."""

        async def change() -> T:
            if reads is not None:
                await self._flush(reads)
            result = await run_sync(action, self.root)
            for binding in self._at(writes) if writes is not None else ():
                with suppress(Refusal):
                    await binding.sync(file_wins=True)
            return result

        return await self._in_turn(change)

    async def save_chunk(self, path: str, model: Json, number: int) -> Json:
        def save(root: Root) -> Json:
            expected = self._next_chunks.get(path, 1)
            if number not in (1, expected) and (number != -1 or expected == 1):
                raise Conflict(f"The upload of {path} expects chunk {expected}, not {number}.")
            self._next_chunks.pop(path, None)
            saved = contents.save_chunk(root, path, model, number == 1, number == -1)
            if number != -1:
                self._next_chunks[path] = number + 1
            return saved

        return await self.change(save, writes=path if number == -1 else None)

    async def rename(self, old: str, new: str) -> None:
        async def rename() -> None:
            await run_sync(contents.rename, self.root, old, new)
            for binding in self._under(
                new
            ):  # Rooms of a file that is gone must not take this one for theirs.
                self._abandon(binding)
            for binding in self._under(old):
                await binding.move(new + binding.path[len(old) :])
            for file_id, path in self._paths_by_id.items():
                if is_under(path, old):
                    self._paths_by_id[file_id] = new + path[len(old) :]
            await self._on_move(old, new)

        await self._in_turn(rename)

    async def delete(self, path: str) -> None:
        async def delete() -> None:
            await self._flush(path)
            await run_sync(self._delete, path)
            for binding in self._under(path):
                self._abandon(binding)
            await self._on_move(path, None)

        await self._in_turn(delete)

    async def identify(self, path: str) -> tuple[str, bool]:
        """An id that follows the file through renames, and whether it is new. It spells the first path,
        so that it still means something to a server that has restarted."""

        async def identify() -> tuple[str, bool]:
            if known := next((file_id for file_id, at in self._paths_by_id.items() if at == path), None):
                return known, False
            file_id = base64.urlsafe_b64encode(path.encode()).decode().rstrip("=")
            while file_id in self._paths_by_id:
                file_id += "~"
            self._paths_by_id[file_id] = path
            return file_id, True

        return await self._in_turn(identify)

    def path_of(self, file_id: str) -> str:
        try:
            return (
                self._paths_by_id.get(file_id)
                or base64.urlsafe_b64decode(file_id.rstrip("~") + "==").decode()
            )
        except ValueError:
            raise NotFound(f"No file has the id {file_id!r}.") from None

    async def lease(self, kind: str, path: str) -> RoomLease:
        with trio.CancelScope(shield=True):  # Or a cancelled caller could leave the room open for good.
            lease = await self._in_turn(partial(self._lease, kind, path))
        return lease  # noqa: RET504 - a cancel scope may swallow, as far as mypy knows.

    @asynccontextmanager
    async def leased(self, kind: str, path: str) -> AsyncIterator[RoomLease]:
        lease = await self.lease(kind, path)
        try:
            yield lease
        finally:
            await lease.release()

    async def presence_room(self) -> RoomHandle:
        """The room with no file, in which JupyterLab's users see each other."""

        async def open_once() -> RoomHandle:
            if not self._presence:
                module = await run_sync(importlib.import_module, "ganymede.notebooks.crdt.document")
                actor = RoomActor(module.Document("text"))
                self._nursery.start_soon(actor.live)
                self._presence = actor.handle
            return self._presence

        return await self._in_turn(open_once)

    async def close_rooms(self) -> None:
        async def close_all() -> None:
            self._is_closed = True
            for binding in tuple(self._bindings):
                await self._close(binding)

        await self._in_turn(close_all)

    async def _in_turn(self, action: Callable[[], Awaitable[T]]) -> T:
        result: T = await self._mailbox.ask(_Turn(action))
        return result

    def _at(self, path: str) -> list[Binding]:
        return [binding for binding in self._bindings if binding.path == path]

    def _under(self, path: str) -> list[Binding]:
        return [binding for binding in self._bindings if is_under(binding.path, path)]

    def _delete(self, path: str) -> None:
        contents.delete(self.root, path)
        for kind in FORMATS:
            self._store.discard(kind, self.root.locate(path))

    async def _flush(self, path: str) -> bytes | None:
        unsaved = None
        for binding in self._under(path):
            try:
                await binding.sync()
            except (NoSpace, Forbidden):
                unsaved = await binding.unsaved_bytes()
            except Refusal:
                pass  # The file itself cannot be read, and whoever reads it will learn why.
        return unsaved

    async def _lease(self, kind: str, path: str) -> RoomLease:
        if self._is_closed:
            raise Unavailable("The server is stopping.")
        if binding := next((binding for binding in self._at(path) if binding.kind == kind), None):
            with suppress(Refusal):
                await binding.sync(may_save=False)
        else:
            binding = Binding(self.root, self._store, kind, path)
            self._nursery.start_soon(self._keep_room, binding, await binding.open())
            self._bindings.append(binding)
        binding.users += 1
        return RoomLease(self, binding)

    async def _release(self, binding: Binding) -> None:
        binding.users -= 1
        binding.unused_since = trio.current_time()

    async def _keep_room(self, binding: Binding, actor: RoomActor) -> None:
        with binding.life:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(actor.live)
                while True:
                    await trio.sleep(SYNC_EVERY_SECS)
                    with suppress(Refusal):
                        await self._in_turn(partial(self._tend, binding))

    async def _tend(self, binding: Binding) -> None:
        if binding not in self._bindings:
            return
        if binding.users or trio.current_time() < binding.unused_since + ROOM_KEPT_SECS:
            await binding.sync()
        else:
            await self._close(binding)

    def _abandon(self, binding: Binding) -> None:
        self._bindings.remove(binding)
        binding.abandon()

    async def _close(self, binding: Binding) -> None:
        self._bindings.remove(binding)
        try:
            await binding.close()
        except Refusal as refusal:
            logger.warning("%s", refusal)
