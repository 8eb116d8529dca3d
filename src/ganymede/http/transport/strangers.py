"""Connections that have shown no token. They are few and short, so that they cannot crowd others out."""

import math
import os

import trio

MOST_STRANGERS = 512
PATIENCE_SECS = 20.0


def descriptor_limit() -> int:
    limit = os.sysconf("SC_OPEN_MAX")
    return limit if 0 < limit < 2**20 else 2**20


class Strangers:
    def __init__(self) -> None:
        self._deadlines: dict[trio.SocketStream, float] = {}
        """The earliest first."""
        self._limit = min(MOST_STRANGERS, descriptor_limit() // 4)
        self._waiting = trio.CancelScope()

    def add(self, stream: trio.SocketStream) -> None:
        """Or gives it its time anew."""
        self.remove(stream)
        if len(self._deadlines) >= self._limit:
            self.close_oldest()
        self._deadlines[stream] = trio.current_time() + PATIENCE_SECS
        self._follow_earliest()

    def remove(self, stream: trio.SocketStream) -> None:
        self._deadlines.pop(stream, None)
        self._follow_earliest()

    def close_oldest(self) -> bool:
        if stream := next(iter(self._deadlines), None):
            self.remove(stream)
            stream.socket.close()
        return stream is not None

    async def close_the_overdue(self) -> None:
        while True:
            with trio.move_on_at(self._earliest) as self._waiting:
                await trio.sleep_forever()
            if self._earliest <= trio.current_time():
                self.close_oldest()

    @property
    def _earliest(self) -> float:
        return next(iter(self._deadlines.values()), math.inf)

    def _follow_earliest(self) -> None:
        """A deadline that is left standing would wake an idle server."""
        self._waiting.deadline = self._earliest
