"""News for whoever is listening now."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Broadcast(Generic[T]):
    """Publishing never waits. A listener that falls too far behind has its channel closed."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._listeners: list[trio.MemorySendChannel[T]] = []

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners)

    @contextmanager
    def listen(self) -> Iterator[trio.MemoryReceiveChannel[T]]:
        sending, receiving = trio.open_memory_channel[T](self._capacity)
        self._listeners.append(sending)
        try:
            yield receiving
        finally:
            if sending in self._listeners:
                self._listeners.remove(sending)

    def publish(self, news: T) -> None:
        for listener in tuple(self._listeners):
            try:
                listener.send_nowait(news)
            except trio.WouldBlock:
                self._listeners.remove(listener)
                listener.close()
