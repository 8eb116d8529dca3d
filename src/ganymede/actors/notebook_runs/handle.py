"""What can be said to the actor that runs whole notebooks as programs."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import trio
from attrs import frozen

from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.jsontext import Json

T = TypeVar("T")

LOOK_AT_OTHERS_EVERY_SECS = 0.25
"""Another process that shares the ledger cannot tell us of its runs."""


@mail_class
class Submit(Ask[Json]):
    """Answered with `id` and `warnings` once it is recorded. It runs the notebook as it is now."""

    path: str
    params: Json
    kernel_name: str | None
    timeout: float | None
    folder: Path | None = None
    """Where the kernel works, if not beside the notebook."""


@mail_class
class Find(Ask[Json]):
    run_id: str


@mail_class
class FindWaiter(Ask[Callable[[int | None], Awaitable[None]] | None]):
    """Answered with None unless this process has that run, unfinished."""

    run_id: str


@mail_class
class ListPage(Ask[Json]):
    limit: int
    before: str | None


@mail_class
class ReadCopy(Ask[bytes]):
    run_id: str


@mail_class
class Cancel(Ask[None]):
    run_id: str


@mail_class
class SuspendRuns(Ask[None]):
    """Or resume them. While they are suspended, no time counts toward their timeouts."""

    is_suspended: bool


@mail_class
class RecordRuns(Ask[bool]):
    """Answered with whether the ledger has each run as far as it has come."""


@mail_class
class InterruptAll(Ask[None]):
    """And any that is submitted afterwards."""


@mail_class
class Drain(Ask[None]):
    """Answered once all have ended."""


ToNotebookRuns = (
    Submit
    | Find
    | FindWaiter
    | ListPage
    | ReadCopy
    | Cancel
    | SuspendRuns
    | RecordRuns
    | InterruptAll
    | Drain
)


@frozen(eq=False)
class NotebookRuns:
    _mailbox: Mailbox[Any]

    async def ask(self, message: Ask[T]) -> T:
        """A cancelled call is carried out all the same."""
        return await self._mailbox.ask(message)

    async def wait(self, run_id: str, seen_done: int | None) -> None:
        """Until the run has ended, or no longer has this many cells done."""
        if waiter := await self.ask(FindWaiter(run_id)):
            return await waiter(seen_done)
        while (await self.ask(Find(run_id)))["status"] in ("queued", "running"):
            await trio.sleep(LOOK_AT_OTHERS_EVERY_SECS)
        return None
