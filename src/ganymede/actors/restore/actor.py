"""Keeps each notebook's history, in memory while it is in use and in the store as it grows.

It waits only for its mailbox, so anyone may wait on it. Its child tasks wait for the disk.
"""

import math
from collections import ChainMap
from contextlib import suppress
from functools import partial
from typing import Any, assert_never

import trio
from attrs import define

from ganymede.actors.restore import handle as h
from ganymede.actors.restore.history import History
from ganymede.actors.restore.table import Table
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Mailbox, mail_class
from ganymede.actors.runtime.spawn import spawn
from ganymede.errors import NotFound, Refusal
from ganymede.notebooks.paths import is_notebook, moved
from ganymede.protocol.message import Author
from ganymede.storage import file_ids
from ganymede.storage.access import LogGone
from ganymede.storage.histories import HistoryBatch, StoredHistory
from ganymede.storage.storage import Storage

STORE_AFTER_SECS = 1 / 16
LONGEST_RETRY_SECS = 30.0
MOST_DOUBLINGS = 9
CHANGES_BUFFERED = 4096


@mail_class
class _Loaded:
    history: History
    path: str | None
    file_id: str | None
    stored: StoredHistory | None


@mail_class
class _StoreDue:
    history: History


@mail_class
class _Stored:
    history: History
    batch: HistoryBatch
    file_id: str | None
    problem: Refusal | None


_Mail = h.ToRestore | _Loaded | _StoreDue | _Stored
_Question = h.ReadHistory | h.EndHistory | h.AdoptRun


@define
class _Flush:
    """It does not wait for steps that come after it, which may never stop."""

    mail: h.StoreHistories
    awaited: dict[History, int]
    """Each with the number of the batch that will have all of it."""
    has_failed: bool = False


class RestoreActor:
    def __init__(self, storage: Storage, author: Author) -> None:
        self._storage = storage
        self._author = author
        self._mailbox = Mailbox[_Mail]()
        self._table = Table(author.new_id)
        self._written_by: dict[str, dict[History, None]] = {}
        """By kernel, the histories that its present run has steps in."""
        self._loading: dict[History, list[_Question]] = {}
        self._storing: dict[History, trio.CancelScope] = {}
        """Each with the wait before it is stored."""
        self._flushes: list[_Flush] = []
        self.handle = h.Restore(self._mailbox, Broadcast(CHANGES_BUFFERED))

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: _Mail) -> None:
        match mail:
            case h.Ran():
                self._on_ran(mail)
            case h.RunOver():
                self._on_run_over(mail)
            case h.AdoptedWorkEnded():
                if history := self._history_of(mail.kernel):
                    history.end_adopted_work(mail.kernel.id)
                    self._store_soon(history)
            case h.KernelMoved():
                self._on_kernel_moved(mail)
            case h.KernelGone():
                self._on_kernel_gone(mail.kernel_id)
            case h.ReadHistory() | h.EndHistory() | h.AdoptRun():
                self._on_question(mail, self._history_of(mail.of))
            case h.Conclude():
                if history := self._history_of(mail.kernel):
                    history.conclude(mail.kernel.id, mail.loss, mail.outcome, self._author.now())
                    self._announce(history)
            case h.MoveHistories():
                self._on_move(mail)
            case h.StoreHistories():
                busy = (*self._loading, *self._storing)
                self._flushes.append(_Flush(mail, {it: it.batches_taken + it.is_unstored for it in busy}))
                for wait in self._storing.values():
                    wait.cancel()
            case _Loaded():
                self._on_loaded(mail)
            case _StoreDue():
                history = mail.history
                store = partial(self._store, history, history.path, history.take_batch())
                spawn(self._nursery, "Storing a history", store)
            case _Stored():
                self._on_stored(mail)
            case _:
                assert_never(mail)
        for flush in tuple(self._flushes):
            if not any(history in self._loading or history in self._storing for history in flush.awaited):
                self._flushes.remove(flush)
                flush.mail.answer.give(not flush.has_failed)

    # Kernels

    def _on_ran(self, mail: h.Ran) -> None:
        """What another notebook runs on this kernel is part of its state too, as a console's code is."""
        if not (own := self._history_of(mail.kernel)):
            return
        now, written = self._author.now(), {own: None}
        for key, step, notebook, replays in mail.news:
            if notebook and notebook not in (own.path, mail.kernel.notebook):
                other = self._in_use(self._table.at(notebook))
                other.note(mail.kernel, key, step, replays and h.UNLISTED, now)
                written[other], step = None, step and step._replace(cell_id=None)
            own.note(mail.kernel, key, step, replays, now)
        self._written_by.setdefault(mail.kernel.id, {}).update(written)
        for history in written:
            self._store_soon(history)

    def _on_run_over(self, end: h.RunOver) -> None:
        histories = self._written_by.pop(end.kernel.id, {})
        if end.reason != "stopped" and (own := self._history_of(end.kernel)):
            histories[own] = None
        for history in histories:
            history.end_run(end, self._author.now())
            self._announce(history)

    def _on_kernel_moved(self, mail: h.KernelMoved) -> None:
        history = self._table.of_kernel(mail.kernel)
        if history and history.path != mail.new and history.has_steps:
            history.file_id = None
            history.put_back(None)
            if overwritten := self._move(history, mail.new):
                self._move(overwritten, None)
        self._table.of_kernel(mail.kernel._replace(notebook=mail.new))

    def _on_kernel_gone(self, kernel_id: str) -> None:
        """Its actor has failed, if there is a run that it never reported the end of."""
        if kernel_id in self._written_by and (kernel := self._table.kernel(kernel_id)):
            self._on_run_over(h.RunOver(kernel, "exited", "The kernel is gone.", (), is_last=True))
        self._table.forget_kernel(kernel_id)

    # Callers

    def _on_move(self, mail: h.MoveHistories) -> None:
        if history := self._table.of_file(mail.file_id):
            self._move(history, mail.new)
            return
        for history in self._table.under(mail.old):
            if not (mail.file_id and history.file_id):
                self._move(history, mail.new and moved(history.path or "", mail.old, mail.new))

    def _on_question(self, mail: _Question, history: History | None) -> None:
        if history in self._loading:
            self._loading[history].append(mail)
        elif isinstance(mail, h.ReadHistory):
            kernel_id = mail.of.id if isinstance(mail.of, h.Kernel) else None
            mail.answer.give(
                history.snapshot(kernel_id, self._author.now()) if history else h.HistorySnapshot(None)
            )
        elif isinstance(mail, h.AdoptRun):
            if history:
                history.adopt_run(mail.of.id)
                self._written_by[mail.of.id] = {history: None}
            mail.answer.give(None)
        else:
            if history:
                history.end()
                self._announce(history)
            mail.answer.give(None)

    # Histories

    def _history_of(self, owner: h.Kernel | str) -> History | None:
        history = self._table.at(owner) if isinstance(owner, str) else self._table.of_kernel(owner)
        return history and self._in_use(history)

    def _in_use(self, history: History) -> History:
        if history.path and not history.is_loaded and history not in self._loading:
            self._loading[history] = []
            spawn(self._nursery, "Loading a history", partial(self._load, history, history.path))
            self._table.make_way(ChainMap[History, Any](self._loading, self._storing))
        return history

    def _move(self, history: History, path: str | None) -> History | None:
        """With no `path`, it ends. Returns the one that it has displaced, if any."""
        self._announce(history)
        displaced = self._table.move(history, path)
        if not path:
            history.clear()
        self._announce(history)
        return displaced

    def _announce(self, history: History) -> None:
        self._store_soon(history)
        if history.path:
            self.handle.changes.publish(history.path)

    # The store

    def _on_loaded(self, mail: _Loaded) -> None:
        history = mail.history
        if history.path and history.path != mail.path and not mail.file_id:
            spawn(self._nursery, "Loading a history", partial(self._load, history, history.path))
            return
        twin, questions = self._table.of_file(mail.file_id), self._loading.pop(history)
        if twin or not history.path:
            history.load(None, None)
        else:
            history.load(mail.file_id, mail.stored)
        if twin and history.path and not history.has_steps:  # Its file has come here, unannounced.
            self._move(twin, history.path)
            self._move(history, None)
            history = twin
        self._store_soon(history)
        for question in questions:
            self._on_question(question, history)

    def _store_soon(self, history: History) -> None:
        if history.is_unstored and history.is_loaded and history not in self._storing:
            is_awaited = any(history in flush.awaited for flush in self._flushes)
            seconds = 0 if is_awaited else min(STORE_AFTER_SECS * 2**history.failures, LONGEST_RETRY_SECS)
            self._storing[history] = wait = trio.CancelScope(deadline=trio.current_time() + seconds)
            self._nursery.start_soon(self._remind, history, wait)

    def _on_stored(self, mail: _Stored) -> None:
        history = mail.history
        del self._storing[history]
        history.failures = min(history.failures + 1, MOST_DOUBLINGS) if mail.problem else 0
        if mail.batch.file_id is None and not history.file_id:
            history.file_id = mail.file_id
        must_restart, has_file = isinstance(mail.problem, LogGone), bool(history.path and mail.file_id)
        if mail.problem:
            history.put_back(None if must_restart else mail.batch)
        for flush in () if must_restart else self._flushes:
            if history.batches_taken >= flush.awaited.get(history, math.inf):
                del flush.awaited[history]
                flush.has_failed |= has_file and mail.problem is not None
        if must_restart or has_file or not mail.problem:
            self._store_soon(history)

    # Child tasks

    async def _load(self, history: History, path: str) -> None:
        storage, file_id, stored = self._storage, None, None
        try:
            if await storage.store_threads.run(storage.store.exists):
                with suppress(Refusal):
                    file_id = await self._identify(history, path)
                    stored = await storage.store_threads.run(storage.store.histories.adopt, file_id)
        finally:
            await self._mailbox.tell(_Loaded(history, path, file_id, stored))

    async def _remind(self, history: History, wait: trio.CancelScope) -> None:
        with wait:
            await trio.sleep_forever()
        await self._mailbox.tell(_StoreDue(history))

    async def _store(self, history: History, path: str | None, batch: HistoryBatch) -> None:
        storage, file_id, problem = self._storage, batch.file_id, None
        try:
            if path and batch.head and not file_id:
                file_id = await self._identify(history, path)
            await storage.store_threads.run(storage.store.histories.put, batch._replace(file_id=file_id))
        except Refusal as refusal:
            problem = refusal
        finally:
            await self._mailbox.tell(_Stored(history, batch, file_id, problem))

    async def _identify(self, history: History, path: str) -> str:
        """A console with a kernel of its own has no file, so it is known by that kernel. Raises a Refusal."""
        storage, spare_id = self._storage, file_ids.new_id(path, self._author.new_id())
        try:
            return (
                await storage.threads.run(file_ids.identify, storage.root, storage.store, path, spare_id)
            ).id
        except NotFound:
            if is_notebook(path) or not history.kernel_id:
                raise
            return f"console:{history.kernel_id}"
