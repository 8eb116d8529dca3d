"""What hosts have delivered and the server has yet to read: one bounded queue for each run.

Hosts write from any thread and never wait for the server. C hosts have a twin of this in inbox.c,
so that they need not wait for the GIL either.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import Protocol

import trio

from ganymede.protocol.message import FROM_KERNEL, SIZE_LIMIT

QUEUE_LIMIT = 256 * 2**20
BATCH_BYTES = 256 * 2**10

Entry = tuple[str, bytes]
"""A channel and a message, "stdout" or "stderr" and text to log, or "lost" or "exited" for the run's end."""


class Delivery(IntEnum):
    QUEUED = 0
    BAD_ARGUMENT = 1
    NOT_RUNNING = 2
    QUEUE_FULL = 3
    TOO_LARGE = 4


class RunQueue(Protocol):
    def is_live(self) -> bool:
        """False once the host has called ended."""

    def take(self, most: int) -> list[Entry]: ...

    def close(self) -> bool:
        """Refuses deliveries from now on, and says whether the run was live. Called once, and last."""


class Inbox(Protocol):
    def open(self, kernel_id: str, run_id: str, wake: Callable[[], None]) -> RunQueue:
        """`wake` is called on the server's thread when the queue stops being empty."""

    async def watch(self) -> None:
        """Runs beside the server, for an inbox that needs a task to notice deliveries."""


class PythonInbox:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._live: dict[str, _Queue] = {}

    def deliver(self, kernel_id: str, channel: str, message: bytes) -> Delivery:
        return self._add(kernel_id, channel, message) if channel in FROM_KERNEL else Delivery.BAD_ARGUMENT

    def log(self, kernel_id: str, source: str, text: bytes) -> None:
        self._add(kernel_id, "stdout" if source == "stdout" else "stderr", text)

    def _add(self, kernel_id: str, channel: str, message: bytes) -> Delivery:
        if len(message) > SIZE_LIMIT:
            return Delivery.TOO_LARGE
        with self._lock:
            if not (queue := self._live.get(kernel_id)):
                return Delivery.NOT_RUNNING
            if queue.entries and queue.size + len(message) > QUEUE_LIMIT:
                return Delivery.QUEUE_FULL
            queue.append((channel, message))
        return Delivery.QUEUED

    def ended(self, kernel_id: str, reason: str | None) -> None:
        with self._lock:
            if queue := self._live.get(kernel_id):
                queue.retire()
                queue.append(("lost" if reason == "lost" else "exited", b""))

    def open(self, kernel_id: str, run_id: str, wake: Callable[[], None]) -> RunQueue:
        queue = _Queue(self._lock, self._live, (kernel_id, run_id), wake)
        with self._lock:
            self._live[kernel_id] = self._live[run_id] = queue
        return queue

    async def watch(self) -> None:
        """Deliveries wake the server by themselves."""


class _Queue:
    def __init__(
        self, lock: threading.Lock, live: dict[str, "_Queue"], ids: tuple[str, str], wake: Callable[[], None]
    ) -> None:
        self._lock = lock
        self._live = live
        self._ids: tuple[str, ...] = ids
        self._wake = wake
        self._server_thread = threading.get_ident()
        self._token = trio.lowlevel.current_trio_token()
        self.entries: deque[Entry] = deque()
        self.size = 0

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += len(entry[1])
        if len(self.entries) > 1:
            return
        if threading.get_ident() == self._server_thread:
            self._wake()
        else:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._wake)

    def retire(self) -> None:
        for name in self._ids:
            del self._live[name]
        self._ids = ()

    def is_live(self) -> bool:
        return bool(self._ids)

    def take(self, most: int) -> list[Entry]:
        taken: list[Entry] = []
        with self._lock:
            size_before = self.size
            while self.entries and len(taken) < most and size_before - self.size < BATCH_BYTES:
                taken.append(self.entries.popleft())
                self.size -= len(taken[-1][1])
        return taken

    def close(self) -> bool:
        with self._lock:
            was_live = self.is_live()
            self.retire()
            self.entries.clear()
        return was_live
