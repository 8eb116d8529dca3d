"""Plays a world under the virtual clock, and notes whatever fails in it."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator

import trio
from attrs import Factory, frozen

from ganymede.sim.determinism import TICK as TICK
from ganymede.sim.determinism import Stuck, run_repeatably
from ganymede.sim.history import Entry, History, Saw


class Planted(BaseException):
    """A fault that a scenario causes on purpose. Like pycrdt's panics, it is no Exception."""


@frozen
class Outcome:
    history: History = Factory(History)
    reached: set[str] = Factory(set)
    """Edges of the lifecycle's table, or faults that bit."""


def play(
    seed: int,
    world: Callable[[Outcome, trio.Nursery], Awaitable[None]],
    fails_at: int,
    clock: trio.abc.Clock | None = None,
) -> Outcome:
    """Actors contain their own faults and only log them, so a record of level `fails_at` is a failure."""
    outcome = Outcome()

    async def main() -> None:
        async with trio.open_nursery() as nursery:
            await world(outcome, nursery)
            nursery.cancel_scope.cancel()

    try:
        with _logs_noted(outcome.history, fails_at):
            run_repeatably(seed, main, clock)
    except (Exception, BaseExceptionGroup, Stuck) as error:
        last = outcome.history[-1].time if outcome.history else 0
        outcome.history.append(Entry(last, Saw.FAULT, what=repr(error)))
    return outcome


@contextlib.contextmanager
def _logs_noted(history: History, level: int) -> Iterator[None]:
    class Noter(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if not isinstance(error := record.exc_info and record.exc_info[1], Planted):
                history.note(Saw.FAULT, what=f"{record.getMessage()}: {error!r}")

    logger, noter = logging.getLogger("ganymede"), Noter(level)
    logger.addHandler(noter)
    propagates, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.removeHandler(noter)
        logger.propagate = propagates
