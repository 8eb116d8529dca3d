"""All that can be said to a kernel, and what it says back."""

from collections.abc import Mapping, Sequence

from attrs import field, frozen

from ganymede.actors.backlog import Reader
from ganymede.actors.lifecycle import State
from ganymede.actors.mailbox import Ask
from ganymede.actors.policy import Reason, Tally, Verdict
from ganymede.actors.requests import Origin
from ganymede.actors.seams import Dropped, Ending, Run, Transport
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message


@frozen
class Place:
    """Where a kernel works. Paths are relative to root_dir, with forward slashes."""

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
    connections: int
    last_activity: float
    notebook: str | None


@frozen
class Transition:
    previous: State
    kernel: KernelSnapshot


# To a kernel, from callers


@frozen
class Attach(Ask[Reader]):
    client: str
    is_internal: bool
    """A part of the server: no connection, and no reason not to cull."""


@frozen
class Detach:
    client: str
    reader: Reader
    may_return: bool


@frozen
class Submit:
    client: str
    message: Message
    origin: Origin | None


@frozen
class Demand:
    """A run is wanted, though no request may follow."""


@frozen
class Interrupt(Ask[None]):
    pass


@frozen
class Restart(Ask[None]):
    """Answered once the new run is ready."""


@frozen
class Shutdown:
    pass


@frozen
class EndRun(Ask[None]):
    """Ends the run as if the platform or a crash had."""

    lost: bool


@frozen
class Relocate:
    folder: str
    notebook: str | None


# To a kernel, from its run's task


@frozen
class Launched:
    run_number: int
    run: Run
    transport: Transport


@frozen
class Received:
    run_number: int
    messages: Sequence[Message | Dropped]


@frozen
class Closed:
    """Always a run's last word."""

    run_number: int
    ending: Ending


ToKernel = (
    Attach
    | Detach
    | Submit
    | Demand
    | Interrupt
    | Restart
    | Shutdown
    | EndRun
    | Relocate
    | Launched
    | Received
    | Closed
)

# To the supervisor, from kernels


@frozen
class Judge(Ask[Verdict]):
    kernel_id: str
    lost: bool
    ready_secs: float | None


@frozen
class Forgive(Ask[Tally]):
    kernel_id: str
