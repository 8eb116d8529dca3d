"""What every kernel is given by whoever wires the server together."""

from collections.abc import Awaitable, Callable

from attrs import Factory, frozen

from ganymede.actors.holdings.handle import Holdings
from ganymede.actors.kernel.handle import Move, Place, Transition
from ganymede.actors.kernel.lifecycle import Event, Phase
from ganymede.actors.kernel.relay.backlog import BACKLOG_LIMIT
from ganymede.actors.restore.handle import Restore
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.config import Policy
from ganymede.protocol.message import Author
from ganymede.seams import KernelspecSource, Provisioner, TransportFactory

TRANSITIONS_BUFFERED = 16_384


@frozen
class Location:
    """A Place on the disk, as it is at one launch."""

    cwd: str
    notebook: str | None


@frozen
class Services:
    specs: KernelspecSource
    provisioner: Provisioner
    transports: TransportFactory
    policy: Policy
    author: Author
    locate: Callable[[Place], Awaitable[Location]]
    restore: Restore
    holdings: Holdings
    new_kernel_id: Callable[[], str] = Factory(lambda self: self.author.new_id, takes_self=True)
    on_edge: Callable[[Phase, Event], None] = lambda phase, event: None
    backlog_limit: int = BACKLOG_LIMIT
    transitions: Broadcast[Transition] = Factory(lambda: Broadcast(TRANSITIONS_BUFFERED))
    moves: Broadcast[Move] = Factory(lambda: Broadcast(TRANSITIONS_BUFFERED))
