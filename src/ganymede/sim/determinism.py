"""Makes a trio run repeat exactly. The only place that uses trio's private names."""

import signal
from collections.abc import Awaitable, Callable

import trio
from trio._core import _run
from trio.testing import MockClock

CPU_SECS_LIMIT = 30.0


class Stuck(KeyboardInterrupt):
    """Something spins, so virtual time cannot pass. No actor contains an interrupt."""


def run_repeatably(seed: int, main: Callable[[], Awaitable[None]]) -> None:
    """Call it on the main thread. A seed alone is not enough: trio breaks ties by object address."""

    def give_up(*_: object) -> None:
        raise Stuck

    was_allowed = _run._ALLOW_DETERMINISTIC_SCHEDULING
    earlier_handler = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECS_LIMIT)
    setattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)  # noqa: B010
    _run._r.seed(seed)
    try:
        trio.run(main, clock=MockClock(autojump_threshold=0))
    finally:
        setattr(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", was_allowed)  # noqa: B010
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier_handler)
