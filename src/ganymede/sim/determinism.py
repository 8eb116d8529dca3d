"""Makes a trio run repeat exactly. That needs trio's private names."""

import math
import signal
from collections.abc import Awaitable, Callable

import trio
from trio._core import _run
from trio.testing import MockClock

from ganymede.actors.runtime.clock import AwakeClock

CPU_SECS_LIMIT = 30.0
TICK = 1 / 1024
"""All times are multiples of this, so sums are exact and ties are real."""


class Stuck(KeyboardInterrupt):
    """Something spins, so virtual time cannot pass. No actor contains an interrupt."""


class FreezableClock(AwakeClock):
    """The server's real clock, which reads a virtual one on the wall. To freeze the process, move that on."""

    def __init__(self) -> None:
        self.wall = 0.0
        super().__init__(lambda: self.wall)

    def deadline_to_sleep_time(self, deadline: float) -> float:
        seconds = super().deadline_to_sleep_time(deadline)
        if _run.GLOBAL_RUN_CONTEXT.runner.waiting_for_idle:
            return seconds  # trio wakes those first, and does not sleep.
        if seconds < math.inf:
            self.wall += math.ceil(seconds / TICK) * TICK
        return 0


def run_repeatably(seed: int, main: Callable[[], Awaitable[None]], clock: trio.abc.Clock | None) -> None:
    """Call it on the main thread. A seed alone is not enough: trio breaks ties by object address."""

    def give_up(*_: object) -> None:
        raise Stuck

    was_allowed = _run._ALLOW_DETERMINISTIC_SCHEDULING
    earlier_handler = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECS_LIMIT)
    setattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)  # noqa: B010
    _run._r.seed(seed)
    try:
        trio.run(main, clock=clock or MockClock(autojump_threshold=0))
    finally:
        setattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", was_allowed)  # noqa: B010
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier_handler)
