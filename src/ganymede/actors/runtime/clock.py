"""The event loop's clock. It leaves out time in which the process was frozen, so no deadline counts that."""

import time
from collections.abc import Callable

import trio

LATE_SECS = 0.25
SLEEPS_PER_WAIT = 8
SHORTEST_SLEEP_SECS = 0.5
COUNTED_OF_A_LATE_SLEEP_SECS = 0.125
"""Not nothing, or time would stand still in a process that is so busy that it always wakes late."""


class AwakeClock(trio.abc.Clock):
    """Nothing tells a process that it was frozen, except that it reads the time far later than it meant.

    So a long wait is slept in parts, each a fraction of what is left. With no deadline there is no waking.
    """

    def __init__(self, read: Callable[[], float] = time.monotonic) -> None:
        self.on_thaw: Callable[[], None] = lambda: None
        """Called from inside the event loop's own code."""
        self._read = read
        self._read_at = read()
        self._sleep_secs = self._frozen_secs = 0.0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        now = self._read()
        if now - self._read_at > self._sleep_secs + LATE_SECS:
            self._frozen_secs += now - self._read_at - min(self._sleep_secs, COUNTED_OF_A_LATE_SLEEP_SECS)
            self.on_thaw()
        self._read_at, self._sleep_secs = now, 0.0
        return now - self._frozen_secs

    def deadline_to_sleep_time(self, deadline: float) -> float:
        left = max(deadline - self.current_time(), 0)
        self._sleep_secs = min(left, max(left / SLEEPS_PER_WAIT, SHORTEST_SLEEP_SECS))
        return self._sleep_secs
