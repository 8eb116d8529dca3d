"""What can be said to the actor that runs whole notebooks as programs."""

from pathlib import Path
from typing import Any, TypeVar

import trio
from attrs import frozen

from ganymede.actors.execution.handle import JobHandle
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.answer import Answer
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


@frozen(eq=False)
class Unfinished:
    job: Answer[JobHandle | None]
    """None if the run ends before it has one."""
    ended: trio.Event


@mail_class
class FindUnfinished(Ask[Unfinished | None]):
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
    | FindUnfinished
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
        if not (run := await self.ask(FindUnfinished(run_id))):
            while (await self.ask(Find(run_id)))["status"] in ("queued", "running"):
                await trio.sleep(LOOK_AT_OTHERS_EVERY_SECS)
            return
        if seen_done is not None and (job := await run.job.wait()):
            await job.wait_until_wanted(seen_done)
            if not job.snapshot().has_ended:
                return
        await run.ended.wait()
