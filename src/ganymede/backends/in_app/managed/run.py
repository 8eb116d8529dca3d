"""A hosted run with a ManagedKernel between the host and the server."""

import itertools
import time
import uuid

import trio

from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.managed.kernel import ManagedKernel
from ganymede.backends.in_app.managed.spec import ManagedSpec
from ganymede.backends.in_app.run import BATCH_MESSAGES, Callbacks, HostedRun
from ganymede.protocol.message import Author, Message
from ganymede.seams import Launch, RunEnded


class ManagedRun(HostedRun):
    def __init__(self, host: Callbacks, inbox: Inbox, launch: Launch, spec: ManagedSpec) -> None:
        super().__init__(host, inbox, launch)
        stem, numbers = uuid.uuid4(), itertools.count()
        author = Author(lambda: f"{stem}_{next(numbers)}", time.time)
        self._kernel = ManagedKernel(spec, launch.run_id, author, trio.current_time, self._tell_host)

    def send(self, message: Message) -> bool:
        if not self._is_live():
            return False
        self._kernel.accept(message)
        self._waiting.unpark()
        return True

    async def receive(self) -> list[Message]:
        kernel, outbox, has_yielded = self._kernel, self._kernel.outbox, False
        while True:
            entries = [] if self._ending or outbox else self._queue.take(BATCH_MESSAGES)
            for entry in entries:
                self._read(*entry)
            if self._ending or not (entries or outbox):
                kernel.release_text()
            # A request that a lost host never got must not look as if it had begun.
            while self._is_live() and len(outbox) < BATCH_MESSAGES and kernel.advance():
                pass
            if self._ending:
                kernel.release_failure()
            if outbox or entries:
                if not has_yielded:
                    await trio.lowlevel.checkpoint()
                return [outbox.popleft() for _ in range(min(len(outbox), 2 * BATCH_MESSAGES))]
            if self._ending:
                raise RunEnded(self._ending)
            with trio.move_on_at(kernel.due):
                await self._waiting.park()
            has_yielded = True

    def _parse(self, channel: str, data: bytes) -> None:
        self._kernel.hear(channel, data)
