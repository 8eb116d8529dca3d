"""The queue from a kernel to one client, which outlives that client's connections.

A message stays until the client is known to have read it, so a new connection resumes where the
last one's reading ended. Positions count entries from the backlog's beginning.
"""

from collections import deque
from collections.abc import Callable

import trio
from attrs import define
from trio.lowlevel import ParkingLot

from ganymede.protocol.message import Message

BACKLOG_LIMIT = 64 * 2**20
BATCH_BYTES = 256 * 2**10
HANDOVER_SECS = 0.25
MESSAGE_OVERHEAD = 100  # About what framing adds, so that the limit is close to what a client would get.

_OUTPUT_TYPES = frozenset(
    {"stream", "display_data", "update_display_data", "execute_result", "execute_input", "clear_output"}
    | {"comm_msg", "debug_event"}
)
_NEVER_WORTH_KEEPING_AT = 2  # Times the limit: past this, even replies and statuses are dropped.


@define
class Gap:
    """Stands for messages that were dropped, and is read as a notice that counts them."""

    sample: Message
    """One of them, emptied. The notice goes to its cell."""
    count: int = 1


class Superseded(Exception):
    """A newer connection reads this backlog."""


class Backlog:
    def __init__(self, describe: Callable[[Gap], Message], limit: int = BACKLOG_LIMIT) -> None:
        self._describe = describe
        self._limit = limit
        self._unsent: deque[Message | Gap] = deque()
        self._unsent_bytes = 0
        self._largest_unsent = 0
        self._unconfirmed: deque[Message] = deque()
        self._unconfirmed_bytes = 0
        self._forgotten: Gap | None = None
        self._notice_counts: dict[str, int] = {}
        self._position = 0
        self._is_finished = False
        self._waiting = ParkingLot()
        self._begun: Reader | None = None
        self.reader: Reader | None = None

    def put(self, message: Message) -> None:
        """Never waits. Past the limit, outputs are dropped, and the client is told how many."""
        # The largest message does not count, so one of any size neither is dropped nor causes drops.
        behind = self._unsent_bytes - self._largest_unsent
        if behind > self._limit and (
            message.msg_type in _OUTPUT_TYPES or behind > _NEVER_WORTH_KEEPING_AT * self._limit
        ):
            self._drop(message)
            return
        self._unsent.append(message)
        self._unsent_bytes += message.size + MESSAGE_OVERHEAD
        if message.size > self._largest_unsent:
            self._largest_unsent = message.size
        if self._waiting:
            self._waiting.unpark_all()

    def finish(self) -> None:
        self._is_finished = True
        self._waiting.unpark_all()

    def open(self) -> "Reader":
        """A reader that takes the place of any other, and begins with what that one never confirmed."""
        self.reader = Reader(self)
        self._waiting.unpark_all()
        return self.reader

    def _rewind(self) -> None:
        self._position -= len(self._unconfirmed)
        self._unsent.extendleft(reversed(self._unconfirmed))
        self._unsent_bytes += self._unconfirmed_bytes
        self._largest_unsent = max((self._largest_unsent, *(m.size for m in self._unconfirmed)))
        self._unconfirmed.clear()
        self._unconfirmed_bytes = 0
        if self._forgotten:
            self._unsent.appendleft(self._forgotten)
            self._forgotten = None

    def _drop(self, message: Message) -> None:
        last = self._unsent[-1]
        if isinstance(last, Gap):
            last.count += 1
        else:
            self._unsent.append(Gap(_stub(message)))

    def _take(self, pause_after: Callable[[Message], bool]) -> list[Message]:
        batch: list[Message] = []
        size = 0
        while self._unsent and size < BATCH_BYTES:
            entry = self._unsent.popleft()
            if isinstance(entry, Gap):
                count, entry = entry.count, self._describe(entry)
                self._notice_counts[entry.msg_id] = count
            else:
                self._unsent_bytes -= entry.size + MESSAGE_OVERHEAD
                if entry.size == self._largest_unsent:
                    self._largest_unsent = 0
            batch.append(entry)
            size += entry.size + MESSAGE_OVERHEAD
            if not entry.parent_id and pause_after(entry):
                break
        self._make_room_to_remember()
        self._unconfirmed.extend(batch)
        self._unconfirmed_bytes += size
        self._position += len(batch)
        return batch

    def _make_room_to_remember(self) -> None:
        """A client that never confirms is not owed unbounded memory, only a notice if it resumes."""
        while self._unconfirmed_bytes > self._limit:
            count = self._forgotten.count if self._forgotten else 0
            oldest = self._unconfirmed[0]
            self._forgotten = Gap(_stub(oldest), count + self._forget_oldest())

    def _forget_oldest(self) -> int:
        """How many messages it stood for."""
        message = self._unconfirmed.popleft()
        self._unconfirmed_bytes -= message.size + MESSAGE_OVERHEAD
        return self._notice_counts.pop(message.msg_id, 1)

    def _confirm(self, position: int) -> None:
        newly_read = position - (self._position - len(self._unconfirmed))
        if newly_read >= 0:
            self._forgotten = None
        for _ in range(newly_read):
            self._forget_oldest()


class Reader:
    """One connection's end of a backlog."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._closed = trio.Event()
        self.position = 0
        """Just past the last message taken."""

    @property
    def is_current(self) -> bool:
        return self._backlog.reader is self

    async def take(self, pause_after: Callable[[Message], bool] = lambda _: False) -> list[Message]:
        """The next messages, or none once the kernel is dead and all are taken.

        A batch ends early at a parentless message for which `pause_after` holds. Yields only if it
        has to wait, and a cancelled call has taken nothing.
        """
        backlog = self._backlog
        if backlog._begun is not self:
            await self._begin()
        while self.is_current and not backlog._unsent and not backlog._is_finished:
            await backlog._waiting.park()
        if not self.is_current:
            raise Superseded
        batch = backlog._take(pause_after)
        self.position = backlog._position
        return batch

    def confirm(self, position: int) -> None:
        """The client has read everything before this position."""
        if self._backlog._begun is self:
            self._backlog._confirm(min(position, self.position))

    def close(self) -> None:
        self._closed.set()

    async def _begin(self) -> None:
        """A new connection can overtake the old one's close frame, which says how far the client read."""
        backlog = self._backlog
        if backlog._begun and not backlog._begun._closed.is_set():
            with trio.move_on_after(HANDOVER_SECS):
                await backlog._begun._closed.wait()
        if self.is_current:
            backlog._begun = self
            backlog._rewind()


def _stub(message: Message) -> Message:
    return message._replace(content=b"{}", metadata=b"{}", buffers=())
