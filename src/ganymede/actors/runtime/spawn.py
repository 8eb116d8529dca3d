"""How every actor and the listener are started, so that a fault in one ends nothing else."""

import logging
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from ganymede.answer import Answer
from ganymede.errors import Fault, Refusal, Unavailable

logger = logging.getLogger(__name__)

T = TypeVar("T")

STOPPING = Unavailable("The server is stopping.")

FIRST_RESTART_SECS = 1 / 64
LONGEST_RESTART_SECS = 4.0
STABLE_AFTER_SECS = 10.0


def contain(error: BaseException, name: str) -> Fault:
    """Logs a fault, and returns what to tell those whom it fails. Cancellation is raised again.

    A fault need not be an Exception: a panic in pycrdt's Rust is not, nor is a host's sys.exit().
    """
    is_main = threading.current_thread() is threading.main_thread()
    kinds = (trio.Cancelled, GeneratorExit, *([KeyboardInterrupt] if is_main else []))
    passing: BaseException | None
    fault: BaseException | None
    if isinstance(error, BaseExceptionGroup):
        passing, fault = error.split(kinds)
    else:
        passing, fault = (error, None) if isinstance(error, kinds) else (None, error)
    while isinstance(fault, BaseExceptionGroup) and len(fault.exceptions) == 1:
        fault = fault.exceptions[0]
    if fault:
        logger.error("%s failed", name, exc_info=fault)
    if passing:
        raise passing
    return Fault(f"The server failed: {fault!r}")


def spawn(
    nursery: trio.Nursery,
    name: str,
    live: Callable[[], Awaitable[None]],
    *,
    on_fault: Callable[[Fault], None] = lambda fault: None,
    on_end: Callable[[], None] = lambda: None,
    restarts: bool = False,
) -> None:
    """`on_fault` is how its owner is told. One that `restarts` is called again, less and less eagerly."""

    async def supervise() -> None:
        delay = FIRST_RESTART_SECS
        try:
            while True:
                began = trio.current_time()
                try:
                    return await live()
                except BaseException as error:
                    on_fault(contain(error, name))
                if not restarts:
                    return None
                was_stable = trio.current_time() - began >= STABLE_AFTER_SECS
                delay = FIRST_RESTART_SECS if was_stable else min(2 * delay, LONGEST_RESTART_SECS)
                await trio.sleep(delay)
        finally:
            on_end()

    nursery.start_soon(supervise, name=name)


def answer_later(nursery: trio.Nursery, answer: Answer[T], work: Callable[[], Awaitable[T]]) -> None:
    """For mail whose answer must wait for the disk or for another actor, while this one goes on."""

    async def give() -> None:
        try:
            answer.give(await work())
        except Refusal as refusal:
            answer.refuse(refusal)

    spawn(nursery, "A request", give, on_fault=answer.refuse, on_end=partial(answer.refuse, STOPPING))
