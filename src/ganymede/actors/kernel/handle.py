"""All that can be said to a kernel, and what it says back."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Literal

import trio
from attrs import Factory, field, frozen

from ganymede.actors.kernel.lifecycle import State
from ganymede.actors.kernel.log import Line
from ganymede.actors.kernel.relay.backlog import Reader as Reader
from ganymede.actors.kernel.relay.backlog import Superseded as Superseded
from ganymede.actors.kernel.relay.requests import Origin as Origin
from ganymede.actors.restore import handle as restore
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.actors.supervisor.policy import Reason as Reason
from ganymede.actors.supervisor.policy import Tally, Verdict
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.protocol.message import Message
from ganymede.seams import Dropped, Ending, Run, Transport


@frozen
class Place:
    """Where a kernel works. Paths are relative to root_dir, with forward slashes.

    A `folder` that comes from the settings is absolute.
    """

    folder: str = ""
    notebook: str | None = None
    env: Mapping[str, str] = field(factory=dict)


@frozen
class KernelSnapshot:
    id: str
    name: str
    state: State
    reason: Reason | None
    """Why the last run ended, if one has."""
    detail: str
    run: int
    epoch: int
    """Raised by each interrupt, and by the end of each ready run."""
    tally: Tally
    capabilities: Json
    language_info: Json
    connections: int
    last_activity: float
    notebook: str | None
    waits_for_demand: bool
    """Its next run is launched only once it is needed."""
    is_being_adopted: bool

    def lifecycle_json(self) -> Json:
        return {
            "state": self.state,
            "reason": self.reason,
            "run": self.run,
            "crashes": self.tally.crashes,
            "losses": self.tally.losses,
            "waits_for_demand": self.waits_for_demand,
            "is_being_adopted": self.is_being_adopted,
        }


@frozen
class Transition:
    previous: State
    kernel: KernelSnapshot

    def to_json(self) -> Json:
        kernel = self.kernel
        about = {"kernel_id": kernel.id, "kernel_name": kernel.name, "path": kernel.notebook}
        return about | {"previous_state": self.previous, "detail": kernel.detail} | kernel.lifecycle_json()


@frozen
class Move:
    """A kernel's notebook has another path, or it has another notebook."""

    kernel_id: str
    previous: str | None
    path: str | None

    def to_json(self) -> Json:
        return {"kernel_id": self.kernel_id, "previous_path": self.previous, "path": self.path}


@frozen
class Inheritance:
    """What is known of a kernel that a killed server had."""

    kernel_id: str
    may_be_alive: bool


EndedBy = Literal["request", "server", "app"]


# To a kernel, from callers


@mail_class
class Attach(Ask[Reader]):
    client: str
    is_internal: bool
    """A part of the server: no connection, and no reason not to cull."""


@mail_class
class Detach:
    client: str
    reader: Reader
    may_return: bool


@mail_class
class Submit:
    client: str
    message: Message
    origin: Origin | None


@mail_class
class Announce:
    """Tells the outside clients this on iopub, as if the kernel had."""

    msg_type: str
    content: Json


@mail_class
class Demand:
    """A run is wanted, though no request may follow."""


@mail_class
class Interrupt(Ask[None]):
    pass


@mail_class
class Restart(Ask[None]):
    """Answered once the new run is ready."""


@mail_class
class Freshen(Ask[int | None]):
    """Restarts it if its run has been sent any code, and leaves its history alone.

    It waits for code that is running. It is answered with the fresh run's epoch, or with None if the
    caller's epoch or its reservation is over.
    """

    epoch: int


@mail_class
class Reserve:
    """Holds the code of every client but this one. With None, it is sent on, or else aborted."""

    client: str | None
    aborts: bool


@mail_class
class Shutdown:
    by: EndedBy


@mail_class
class SetSuspended(Ask[None]):
    is_suspended: bool


@mail_class
class EndRun(Ask[None]):
    """Ends the run as if the platform or a crash had."""

    lost: bool


@mail_class
class Relocate:
    folder: str
    notebook: str | None


# To a kernel, from its run's task


@mail_class
class Launched:
    run_number: int
    run: Run
    transport: Transport


@mail_class
class Received:
    run_number: int
    messages: Sequence[Message | Dropped]


@mail_class
class Closed:
    """Always a run's last word."""

    run_number: int
    ending: Ending


ToKernel = (
    Attach
    | Detach
    | Submit
    | Announce
    | Demand
    | Interrupt
    | Restart
    | Freshen
    | Reserve
    | Shutdown
    | SetSuspended
    | EndRun
    | Relocate
    | Launched
    | Received
    | Closed
)

# To the supervisor, from kernels


@mail_class
class Judge(Ask[Verdict]):
    kernel_id: str
    lost: bool
    ready_secs: float | None
    was_being_adopted: bool


@mail_class
class Forgive(Ask[Tally]):
    kernel_id: str


@frozen(eq=False)
class KernelHandle:
    id: str
    spec: Kernelspec
    env: Mapping[str, str]
    _mailbox: Mailbox[ToKernel]
    snapshot: Callable[[], KernelSnapshot]
    log_after: Callable[[int], list[Line]]
    gone: trio.Event = Factory(trio.Event)
    """Set once the kernel is dead and all that it held is freed."""

    @property
    def is_dead(self) -> bool:
        return self._mailbox.is_closed

    @property
    def is_leaving(self) -> bool:
        return self.snapshot().state in (State.STOPPING, State.DEAD)

    @property
    def for_restore(self) -> restore.Kernel:
        return restore.Kernel(self.id, self.spec.name, self.snapshot().notebook, self.is_dead)

    @asynccontextmanager
    async def attach(
        self, client: str, *, may_return: bool, is_internal: bool = False
    ) -> AsyncIterator[Reader]:
        """A client that may return is kept its messages while it is away."""
        with trio.CancelScope(shield=True):  # Or a cancelled caller could be left attached.
            reader = await self._mailbox.ask(Attach(client, is_internal))
        try:
            yield reader
        finally:
            reader.close()
            with trio.CancelScope(shield=True):
                await self._mailbox.tell(Detach(client, reader, may_return))

    async def submit(self, client: str, message: Message, origin: Origin | None = None) -> None:
        await self._mailbox.tell(Submit(client, message, origin))

    async def announce(self, msg_type: str, content: Json) -> None:
        await self._mailbox.tell(Announce(msg_type, content))

    async def demand(self) -> None:
        await self._mailbox.tell(Demand())

    async def interrupt(self) -> None:
        await self._mailbox.ask(Interrupt())

    async def restart(self) -> None:
        """Returns once the new run is ready. Raises NotFound if the kernel dies first."""
        await self._mailbox.ask(Restart())

    async def freshen(self, epoch: int) -> int | None:
        return await self._mailbox.ask(Freshen(epoch))

    async def reserve(self, client: str | None, *, aborts: bool = False) -> None:
        await self._mailbox.tell(Reserve(client, aborts))

    async def begin_shutdown(self, by: EndedBy = "request") -> None:
        await self._mailbox.tell(Shutdown(by))

    async def set_suspended(self, is_suspended: bool) -> None:
        await self._mailbox.ask(SetSuspended(is_suspended))

    async def shut_down(self) -> None:
        await self.begin_shutdown()
        await self.gone.wait()

    async def end_run(self, *, lost: bool) -> None:
        await self._mailbox.ask(EndRun(lost))

    async def relocate(self, folder: str, notebook: str | None) -> None:
        await self._mailbox.tell(Relocate(folder, notebook))
