"""Stores this server's holdings, a batch of changes at a time. Its child task waits for the disk."""

from contextlib import suppress
from functools import partial
from typing import assert_never

import trio

from ganymede.actors.holdings import handle as h
from ganymede.actors.runtime.mailbox import Mailbox, mail_class
from ganymede.actors.runtime.spawn import spawn
from ganymede.errors import Refusal
from ganymede.storage.holdings import Changes
from ganymede.storage.storage import Storage

STORE_AFTER_SECS = 1 / 32
LONGEST_RETRY_SECS = 30.0


@mail_class
class _StoreDue:
    pass


@mail_class
class _Stored:
    failed: Changes
    waiting: list[h.StoreHoldings]


_Mail = h.Hold | h.StoreHoldings | _StoreDue | _Stored


class HoldingsActor:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._mailbox = Mailbox[_Mail]()
        self._changes: Changes = {}
        self._waiting: list[h.StoreHoldings] = []
        self._store_after = STORE_AFTER_SECS
        self._pause: trio.CancelScope | None = None
        """Set from the wait before a batch until that batch has been stored."""
        self.handle = h.Holdings(self._mailbox)

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: _Mail) -> None:
        match mail:
            case h.Hold():
                self._changes[mail.kind, mail.id] = mail.value
            case h.StoreHoldings():
                self._waiting.append(mail)
            case _StoreDue():
                spawn(self._nursery, "Storing holdings", partial(self._store, self._changes, self._waiting))
                self._changes, self._waiting = {}, []
            case _Stored():
                self._pause, self._changes = None, mail.failed | self._changes
                longer = min(2 * self._store_after, LONGEST_RETRY_SECS)
                self._store_after = longer if mail.failed else STORE_AFTER_SECS
                for waiter in mail.waiting:
                    waiter.answer.give(not mail.failed)
            case _:
                assert_never(mail)
        if not self._pause and self._changes:
            self._pause = trio.CancelScope(deadline=trio.current_time() + self._store_after)
            self._nursery.start_soon(self._remind, self._pause)
        if self._pause and self._waiting:
            self._pause.cancel()
        while self._waiting and not self._pause:
            self._waiting.pop().answer.give(True)

    async def _remind(self, pause: trio.CancelScope) -> None:
        with pause:
            await trio.sleep_forever()
        await self._mailbox.tell(_StoreDue())

    async def _store(self, changes: Changes, waiting: list[h.StoreHoldings]) -> None:
        try:
            with suppress(Refusal):
                await self._storage.store_threads.run(self._storage.store.holdings.put, changes)
                changes = {}
        finally:
            await self._mailbox.tell(_Stored(changes, waiting))
