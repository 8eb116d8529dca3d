"""What can be said to the actor that has kernels run cells, and what it says of each job."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import trio
from attrs import field, frozen

from ganymede.actors.execution.notebook import Notebook
from ganymede.actors.execution.notebook import ScratchNotebook as ScratchNotebook
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.rooms.handle import FileId
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.notebooks.cells import CodeCell
from ganymede.notebooks.widget_state import WidgetState
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message

T = TypeVar("T")

Status = Literal["queued", "running", "ok", "error", "aborted"]
Selection = Sequence[str] | Literal["all", "executed"]


@frozen
class Order:
    """Whoever accepts it releases the notebook."""

    notebook: Notebook
    cells: Sequence[CodeCell]
    is_batch: bool = True
    allow_stdin: bool = True
    tolerated: frozenset[str] = frozenset()
    """Cells whose errors do not stop the rest."""
    widgets: WidgetState | None = None
    """Is kept up to date while the job runs."""
    metadata: Json | None = None
    """If it is given, each request carries it, over its cell's own."""
    records_timing: bool = False
    saves_widgets: bool = False
    saves_if_large: bool = True


@frozen
class JobNews:
    """How far a job has got. Its size does not grow with the job's."""

    kernel_id: str
    id: str
    status: Status
    path: str | None
    is_restore: bool
    total: int
    steps_run: int
    step: int | None
    """Of a Restore: the one that is running, or at which it stopped."""
    current: str | None
    has_begun: bool
    failed: str | None
    error: Json | None
    prompt: Message | None
    next_inputs: Mapping[str, Json]
    """What %load and its like want put in or after a cell, by cell."""

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


@frozen
class JobSnapshot(JobNews):
    cells: Sequence[CodeCell]
    is_batch: bool
    ran: tuple[str, ...]
    execution_count: int | None
    incomplete: tuple[str, ...]
    """The cells of which some output was dropped."""
    save_error: str | None
    differs: Sequence[Json]
    left_out: Sequence[Json]


@frozen(eq=False)
class JobHandle:
    """A *job* is one request to run cells."""

    id: str
    snapshot: Callable[[], JobSnapshot]
    _done: trio.Event
    wait_until_wanted: Callable[[int | None], Awaitable[None]]
    """Until it has ended, or asks for input, or no longer has this many cells done."""

    async def wait(self) -> JobSnapshot:
        await self._done.wait()
        return self.snapshot()


@mail_class
class RunCode(Ask[JobHandle]):
    """Into no notebook."""

    kernel: KernelHandle
    code: str


@mail_class
class RunCells(Ask[JobHandle]):
    kernel: KernelHandle
    file: str | FileId
    selection: Selection
    sources: Mapping[str, str] = field(factory=dict)
    """From a client whose latest edits may not have reached the room."""
    is_batch: bool = True
    metadata: Json = field(factory=dict)
    records_timing: bool = False
    saves_widgets: bool = False
    saves_if_large: bool = True


@mail_class
class RunOrder(Ask[JobHandle]):
    kernel: KernelHandle
    order: Order


@mail_class
class RunRestore(Ask[JobHandle]):
    """If the kernel has a Restore under way, it is answered with that."""

    kernel: KernelHandle
    mode: Literal["history", "latest"] | None = None
    skip: frozenset[int] = frozenset()
    version: str | None = None
    start: int | None = None
    """The step to go on from, after a Restore that stopped."""
    cells: Sequence[str] | None = None


@mail_class
class ReviewRestore(Ask[Json]):
    of: KernelHandle | str


@mail_class
class ListJobs(Ask[list[JobHandle]]):
    """Those that have not ended: of this kernel, or of all."""

    kernel_id: str | None


@mail_class
class FindJob(Ask[JobHandle]):
    kernel_id: str
    job_id: str


@mail_class
class ReadJob(Ask[tuple[JobSnapshot, list[Json]]]):
    """With the outputs so far, if it is of a lone cell."""

    kernel_id: str
    job_id: str


@mail_class
class CancelJob(Ask[None]):
    kernel_id: str
    job_id: str


@mail_class
class AnswerPrompt(Ask[None]):
    kernel: KernelHandle
    value: str


Submission = RunCode | RunCells | RunOrder | RunRestore
ToExecution = Submission | ReviewRestore | ListJobs | FindJob | ReadJob | CancelJob | AnswerPrompt


@frozen(eq=False)
class Execution:
    _mailbox: Mailbox[Any]
    news: Broadcast[JobNews]

    async def ask(self, message: Ask[T]) -> T:
        """A cancelled call is carried out all the same."""
        return await self._mailbox.ask(message)

    async def drain(self) -> None:
        """Once the kernels are gone: waits for their last outputs to be written."""
        for job in await self.ask(ListJobs(None)):
            await job.wait()
