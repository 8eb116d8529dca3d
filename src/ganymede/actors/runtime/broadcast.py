"""News for whoever is listening now."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Broadcast(Generic[T]):
    """Publishing never waits. A listener that falls too far behind has its channel closed."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._listeners: list[trio.MemorySendChannel[T]] = []
        self._taps: list[Callable[[T], object]] = []

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners or self._taps)

    @contextmanager
    def listen(self) -> Iterator[trio.MemoryReceiveChannel[T]]:
        sending, receiving = trio.open_memory_channel[T](self._capacity)
        self._listeners.append(sending)
        try:
            yield receiving
        finally:
            if sending in self._listeners:
                self._listeners.remove(sending)

    @contextmanager
    def tap(self, hear: Callable[[T], object]) -> Iterator[None]:
        """For a listener with a queue of its own. It is called amid a turn, and must only queue."""
        self._taps.append(hear)
        try:
            yield
        finally:
            self._taps.remove(hear)

    def publish(self, news: T) -> None:
        for hear in self._taps:
            hear(news)
        for listener in tuple(self._listeners):
            try:
                listener.send_nowait(news)
            except trio.WouldBlock:
                self._listeners.remove(listener)
                listener.close()
