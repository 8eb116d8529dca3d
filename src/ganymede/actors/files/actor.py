"""Carries out each request for a file in a task of its own, and keeps that file's rooms in step with it.

Reading needs no claim, because every write is atomic. Nor does making a file, which never takes a used name.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, assert_never

import trio

from ganymede.actors.claims.handle import Claims
from ganymede.actors.files import handle as h
from ganymede.actors.rooms.handle import FlushRooms, MoveRooms, NoteOverwrite, RefreshRooms, Rooms
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.actors.runtime.spawn import answer_later
from ganymede.storage import checkpoints, contents
from ganymede.storage.storage import Storage
from ganymede.storage.uploads import LAST, Uploads


class FilesActor:
    def __init__(self, storage: Storage, claims: Claims, rooms: Rooms) -> None:
        self._root = storage.root
        self._state_dir = storage.state_dir
        self._notary = storage.notary
        self._run = storage.threads.run
        self._claims = claims
        self._rooms = rooms
        self._uploads = Uploads(storage.root)
        self._mailbox = Mailbox[h.ToFiles]()
        self.handle = h.Files(self._mailbox)

    async def live(self) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                await self._mailbox.serve(self._on_mail)
        finally:
            self._uploads.give_up()

    async def _on_mail(self, mail: h.ToFiles) -> None:
        work = partial(self._read, mail) if isinstance(mail, h.Reading) else partial(self._change, mail)
        answer: Any = mail.answer
        answer_later(self._nursery, answer, work)

    async def _read(self, mail: h.Reading) -> object:
        root = self._root
        match mail:
            case h.Read():
                unsaved = await self._flush(mail.path) if mail.wanted.content else None
                return await self._run(contents.get, root, self._notary, mail.path, mail.wanted, unsaved)
            case h.ReadBytes():
                return await self._flush(mail.path) or await self._run(contents.read_bytes, root, mail.path)
            case h.Locate():
                if mail.flushes:
                    await self._flush(mail.path)
                return await self._run(contents.regular_file, root, mail.path)
            case h.IsFolder():
                return await self._run(contents.is_folder, root, mail.path)
            case h.Resolve():
                return await self._run(contents.served_as, root, mail.named)
            case h.ListCheckpoints():
                return await self._run(checkpoints.listed, root, mail.path)
            case _:
                assert_never(mail)

    async def _change(self, mail: h.Changing) -> object:
        root, notary = self._root, self._notary
        match mail:
            case h.Save():
                async with self._overwriting(mail.path):
                    return await self._run(
                        contents.save, root, notary if mail.may_trust else None, mail.path, mail.model
                    )
            case h.SaveChunk():
                async with (
                    self._overwriting(mail.path) if mail.number == LAST else self._claims.claimed(mail.path)
                ):
                    return await self._run(self._uploads.add, mail.path, mail.model, mail.number)
            case h.Create():
                return await self._run(
                    contents.create_untitled, root, notary, mail.folder, mail.kind, mail.extension
                )
            case h.Copy():
                await self._flush(mail.source, includes_folder=True)
                return await self._run(contents.copy, root, mail.source, mail.folder)
            case h.Rename():
                async with self._taking_away(mail.old, mail.new):
                    await self._run(contents.rename, root, mail.old, mail.new)
            case h.Delete():
                await self._flush(mail.path, includes_folder=True)
                async with self._taking_away(mail.path, None):
                    await self._run(contents.delete, root, mail.path, self._state_dir)
            case h.Trust():
                async with self._overwriting(mail.path):
                    await self._run(contents.trust_notebook, root, notary, mail.path)
            case h.CreateCheckpoint():
                await self._flush(mail.path)
                async with self._claims.claimed(mail.path):
                    return await self._run(checkpoints.create, root, mail.path)
            case h.RestoreCheckpoint():
                async with self._overwriting(mail.path):
                    await self._run(checkpoints.restore, root, mail.path)
            case h.DeleteCheckpoint():
                async with self._claims.claimed(mail.path):
                    await self._run(checkpoints.delete, root, mail.path)
            case _:
                assert_never(mail)
        return None

    async def _flush(self, path: str, *, includes_folder: bool = False) -> bytes | None:
        return await self._rooms.ask(FlushRooms(path, includes_folder))

    @asynccontextmanager
    async def _overwriting(self, path: str) -> AsyncIterator[None]:
        """What the block writes is in the file's rooms by the time that it ends."""
        await self._flush(path)
        async with self._claims.claimed(path):
            yield
            await self._rooms.ask(NoteOverwrite(path))
        await self._rooms.ask(RefreshRooms(path))

    @asynccontextmanager
    async def _taking_away(self, old: str, new: str | None) -> AsyncIterator[None]:
        # A room whose file was moved from outside must first follow it, or it would share another's fate.
        await self._rooms.ask(RefreshRooms(old))
        async with self._claims.claimed(old, *([new] if new else [])):
            yield
            await self._rooms.ask(MoveRooms(old, new))
