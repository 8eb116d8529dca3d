"""What can be said to the actor that keeps each notebook's history."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from attrs import frozen

from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.notebooks.history import Loss, Step
from ganymede.protocol.jsontext import Json

T = TypeVar("T")

UNLISTED = 0
"""In place of a step's number, for a cell that a Restore runs although no step stands for it."""


class Kernel(NamedTuple):
    id: str
    name: str
    notebook: str | None
    """Its session's path, which may be behind a rename."""
    is_gone: bool = False


class StepNews(NamedTuple):
    key: int
    """The same in all that one kernel says of one execution."""
    step: Step | None
    """None if the kernel turns out not to have run it."""
    notebook: str | None = None
    """Where its cell is, if the server ran it."""
    replays: int | None = None
    """The step that a Restore ran it for."""


@frozen
class Outcome:
    """How a Restore ended."""

    request_id: str
    status: str
    mode: str
    skip: frozenset[int]
    ran: Sequence[str]
    total: int
    stopped_at: int | None
    """The step to go on from."""
    failed: str | None
    error: Json | None
    differs: Sequence[Json]
    left_out: Sequence[Json]


@frozen
class HistorySnapshot:
    path: str | None
    loss: Loss | None = None
    last_lines: Sequence[str] = ()
    steps: Sequence[Step] = ()
    """None are given unless there is a loss."""
    is_cut: bool = False
    run_since: frozenset[int] = frozenset()
    """The steps that the kernel's present run has run of its own accord, and not for a Restore."""
    last: Outcome | None = None
    is_last_current: bool = False
    """The run that `last` was on is still alive."""


# From kernels


@mail_class
class Ran:
    kernel: Kernel
    news: Sequence[StepNews]


@mail_class
class RunOver:
    """`reason` is the kernel's own, or `stopped` with the server, or `restore` for a Restore's sake."""

    kernel: Kernel
    reason: str
    detail: str
    last_lines: Sequence[str]
    is_last: bool


@mail_class
class AdoptedWorkEnded:
    """What its run was doing when the last server was killed has come to its end, unseen."""

    kernel: Kernel


@mail_class
class KernelMoved:
    """Its session has a path, or another one. Its state goes with it."""

    kernel: Kernel
    new: str


@mail_class
class KernelGone:
    kernel_id: str


# From callers


@mail_class
class ReadHistory(Ask[HistorySnapshot]):
    of: Kernel | str


@mail_class
class EndHistory(Ask[None]):
    """What has run since a loss begins the next."""

    of: Kernel | str


@mail_class
class AdoptRun(Ask[None]):
    """Its run has outlived the server that began it, and so holds that server's steps still."""

    of: Kernel


@mail_class
class Conclude:
    """A Restore from this loss has ended. If it went well, what its run has run is the history now."""

    kernel: Kernel
    loss: Loss
    outcome: Outcome


@mail_class
class MoveHistories:
    """For a notebook or a folder that was renamed. With no `new`, it was deleted."""

    old: str
    new: str | None
    file_id: str | None = None
    """If another program has moved it, another file may have been at `old` since."""


@mail_class
class StoreHistories(Ask[bool]):
    """Answered with whether all that came before is in the store, once that has been tried."""


Told = Ran | RunOver | AdoptedWorkEnded | KernelMoved | KernelGone | Conclude | MoveHistories
ToRestore = Told | ReadHistory | EndHistory | AdoptRun | StoreHistories


@frozen(eq=False)
class Restore:
    _mailbox: Mailbox[Any]
    changes: Broadcast[str]
    """The path of each notebook whose plan has begun or ended, or whose Restore has."""

    async def tell(self, message: Told) -> None:
        await self._mailbox.tell(message)

    async def ask(self, message: Ask[T]) -> T:
        return await self._mailbox.ask(message)
