"""An app may lose thousands of kernels at once. Taken all together, they would hold up every other client."""

from collections import deque
from collections.abc import Callable

import trio

_waiting = trio.lowlevel.RunVar[deque[Callable[[], object]] | None]("ended runs", default=None)


def in_its_turn(wake: Callable[[], object]) -> None:
    """At once if it is alone, and otherwise one for each pass of the event loop."""
    if (waiting := _waiting.get()) is not None:
        waiting.append(wake)
        return
    _waiting.set(waiting := deque())
    trio.lowlevel.spawn_system_task(_wake_each, waiting)
    wake()


async def _wake_each(waiting: deque[Callable[[], object]]) -> None:
    while waiting:
        waiting.popleft()()
        await trio.lowlevel.checkpoint()
    _waiting.set(None)
