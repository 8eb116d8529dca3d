"""How everything outside an actor speaks to it. Handles send messages and return frozen snapshots."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio
from attrs import Factory, frozen

from ganymede.actors import messages as m
from ganymede.actors.backlog import Reader
from ganymede.actors.broadcast import Broadcast
from ganymede.actors.lifecycle import State
from ganymede.actors.log import Line
from ganymede.actors.mailbox import Ask, Mailbox
from ganymede.actors.requests import Origin
from ganymede.actors.seams import KernelspecSource
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.protocol.message import Message


@frozen(eq=False)
class KernelHandle:
    id: str
    spec: Kernelspec
    _mailbox: Mailbox[m.ToKernel]
    snapshot: Callable[[], m.KernelSnapshot]
    log_after: Callable[[int], list[Line]]
    gone: trio.Event = Factory(trio.Event)
    """Set once the kernel is dead and all that it held is freed."""

    @property
    def is_dead(self) -> bool:
        return self._mailbox.is_closed

    @property
    def is_leaving(self) -> bool:
        return self.snapshot().state in (State.STOPPING, State.DEAD)

    @asynccontextmanager
    async def attach(
        self, client: str, *, may_return: bool, is_internal: bool = False
    ) -> AsyncIterator[Reader]:
        """A client that may return is kept its messages while it is away."""
        with trio.CancelScope(shield=True):  # Or a cancelled caller could be left attached.
            reader = await self._mailbox.ask(m.Attach(client, is_internal))
        try:
            yield reader
        finally:
            reader.close()
            with trio.CancelScope(shield=True):
                await self._mailbox.tell(m.Detach(client, reader, may_return))

    async def submit(self, client: str, message: Message, origin: Origin | None = None) -> None:
        await self._mailbox.tell(m.Submit(client, message, origin))

    async def demand(self) -> None:
        await self._mailbox.tell(m.Demand())

    async def interrupt(self) -> None:
        await self._mailbox.ask(m.Interrupt())

    async def restart(self) -> None:
        """Returns once the new run is ready. Raises NotFound if the kernel dies first."""
        await self._mailbox.ask(m.Restart())

    async def begin_shutdown(self) -> None:
        await self._mailbox.tell(m.Shutdown())

    async def shut_down(self) -> None:
        await self.begin_shutdown()
        await self.gone.wait()

    async def end_run(self, *, lost: bool) -> None:
        await self._mailbox.ask(m.EndRun(lost))

    async def relocate(self, folder: str, notebook: str | None) -> None:
        await self._mailbox.tell(m.Relocate(folder, notebook))


@frozen
class StartKernel(Ask[KernelHandle]):
    spec: Kernelspec
    place: m.Place


@frozen
class FindKernel(Ask[KernelHandle]):
    kernel_id: str
    even_if_dead: bool


@frozen
class ListKernels(Ask[list[KernelHandle]]):
    pass


@frozen
class StopKernels(Ask[None]):
    """Answered once all are gone. None starts afterwards."""


@frozen
class KernelGone:
    kernel_id: str


ToSupervisor = StartKernel | FindKernel | ListKernels | StopKernels | KernelGone | m.Judge | m.Forgive


@frozen
class Kernels:
    """The supervisor's handle."""

    _mailbox: Mailbox[ToSupervisor]
    specs: KernelspecSource
    transitions: Broadcast[m.Transition]

    async def start(self, spec: Kernelspec, place: m.Place) -> KernelHandle:
        return await self._mailbox.ask(StartKernel(spec, place))

    async def find(self, kernel_id: str, *, even_if_dead: bool = False) -> KernelHandle:
        return await self._mailbox.ask(FindKernel(kernel_id, even_if_dead))

    async def list(self) -> list[KernelHandle]:
        return await self._mailbox.ask(ListKernels())

    async def stop(self) -> None:
        await self._mailbox.ask(StopKernels())


@frozen
class Session:
    id: str
    path: str
    name: str
    type: str
    kernel: KernelHandle


@frozen
class OpenSession(Ask[Session]):
    """Answered with the session that the path already has, if it has one."""

    path: str
    name: str
    type: str
    kernel: Kernelspec | KernelHandle


@frozen
class ChangeSession(Ask[Session]):
    session_id: str
    path: str | None = None
    name: str | None = None
    type: str | None = None
    kernel: Kernelspec | KernelHandle | None = None


@frozen
class FindSession(Ask[Session]):
    session_id: str


@frozen
class ListSessions(Ask[list[Session]]):
    pass


ToSessions = OpenSession | ChangeSession | FindSession | ListSessions


@frozen
class Sessions:
    _mailbox: Mailbox[ToSessions]

    async def open(self, path: str, name: str, type: str, kernel: Kernelspec | KernelHandle) -> Session:
        return await self._mailbox.ask(OpenSession(path, name, type, kernel))

    async def change(self, change: ChangeSession) -> Session:
        return await self._mailbox.ask(change)

    async def find(self, session_id: str) -> Session:
        return await self._mailbox.ask(FindSession(session_id))

    async def list(self) -> list[Session]:
        return await self._mailbox.ask(ListSessions())

    async def delete(self, session_id: str) -> None:
        """A session ends with its kernel."""
        await (await self.find(session_id)).kernel.shut_down()
