"""Real threads, for whatever blocks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


SWITCH_SECS = 0.0003


@contextmanager
def prompt_switches() -> Iterator[None]:
    """While a thread computes, the event loop waits this long for Python's lock after each system call."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, SWITCH_SECS))
    try:
        yield
    finally:
        if usual > SWITCH_SECS:
            sys.setswitchinterval(usual)


class RealThreads:
    def __init__(self, at_once: int) -> None:
        self._limiter = trio.CapacityLimiter(at_once)

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._limiter)
