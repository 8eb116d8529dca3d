"""A room's end of one client's connection."""

from collections import deque
from collections.abc import Sequence

from trio.lowlevel import ParkingLot

from ganymede.protocol.message import Buffer

PEER_BACKLOG_LIMIT = 64 * 2**20


class Peer:
    """The queue to one connection. Past its bound it ends, and the client syncs again when it returns."""

    def __init__(self) -> None:
        self._messages: deque[Sequence[Buffer]] = deque()
        self._bytes = self._largest = 0
        self._waiting = ParkingLot()
        self._has_ended = False

    def put(self, *message: Buffer) -> None:
        self._bytes += (size := sum(map(len, message)))
        self._largest = max(self._largest, size)
        if self._bytes - self._largest > PEER_BACKLOG_LIMIT:
            self._messages.clear()
            self.end()
        elif not self._has_ended:
            self._messages.append(message)
            self._waiting.unpark()

    def end(self) -> None:
        self._has_ended = True
        self._waiting.unpark()

    async def take(self) -> list[Sequence[Buffer]]:
        """Empty once it has ended."""
        while not self._messages and not self._has_ended:
            await self._waiting.park()
        messages = list(self._messages)
        self._messages.clear()
        self._bytes = self._largest = 0
        return messages
