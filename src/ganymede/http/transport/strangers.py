"""Connections that have shown no token. They are few and short, so that they cannot crowd others out."""

import resource

import trio

MOST_STRANGERS = 512
PATIENCE_SECS = 20.0


def descriptor_limit() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**20 if limit == resource.RLIM_INFINITY else limit


class Strangers:
    def __init__(self) -> None:
        self._deadlines: dict[trio.SocketStream, float] = {}
        """The earliest first."""
        self._limit = min(MOST_STRANGERS, descriptor_limit() // 4)
        self._arrived = trio.Event()

    def add(self, stream: trio.SocketStream) -> None:
        """Or gives it its time anew."""
        self.remove(stream)
        if len(self._deadlines) >= self._limit:
            self.close_oldest()
        self._deadlines[stream] = trio.current_time() + PATIENCE_SECS
        self._arrived.set()

    def remove(self, stream: trio.SocketStream) -> None:
        self._deadlines.pop(stream, None)

    def close_oldest(self) -> bool:
        if stream := next(iter(self._deadlines), None):
            self.remove(stream)
            stream.socket.close()
        return stream is not None

    async def close_the_overdue(self) -> None:
        while True:
            if (deadline := next(iter(self._deadlines.values()), None)) is None:
                self._arrived = trio.Event()
                await self._arrived.wait()
            elif deadline > trio.current_time():
                await trio.sleep_until(deadline)
            else:
                self.close_oldest()
