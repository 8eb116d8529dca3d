"""What can be said to the supervisor."""

from attrs import frozen

from ganymede.actors.kernel.handle import Forgive, Inheritance, Judge, KernelHandle, Move, Place, Transition
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.seams import KernelspecSource


@mail_class
class StartKernel(Ask[KernelHandle]):
    spec: Kernelspec
    place: Place
    inheritance: Inheritance | None = None


@mail_class
class InheritKernel(Ask[KernelHandle | None]):
    """One that a killed server had. None if it is lost and restarts are off."""

    kernel_id: str
    spec: Kernelspec
    place: Place
    trace: Json | None


@mail_class
class EndOrphan:
    """A kernel that may have outlived a killed server, and that no session leads to."""

    kernel_id: str
    trace: Json


@mail_class
class SuspendKernels(Ask[None]):
    """Or resume them. Answered once all have heard. The next must not be sent before that."""

    is_suspended: bool


@mail_class
class RemoveKernels(Ask[None]):
    """The in-app kernels of this name. Answered once they are gone."""

    name: str


@mail_class
class FindKernel(Ask[KernelHandle]):
    kernel_id: str
    even_if_dead: bool


@mail_class
class ListKernels(Ask[list[KernelHandle]]):
    pass


@mail_class
class StopKernels(Ask[None]):
    """Answered once all are gone. None starts afterwards."""


@mail_class
class KernelGone:
    kernel_id: str


ToSupervisor = (
    StartKernel
    | InheritKernel
    | EndOrphan
    | SuspendKernels
    | RemoveKernels
    | FindKernel
    | ListKernels
    | StopKernels
    | KernelGone
    | Judge
    | Forgive
)


@frozen
class Kernels:
    """The supervisor's handle."""

    _mailbox: Mailbox[ToSupervisor]
    specs: KernelspecSource
    transitions: Broadcast[Transition]
    moves: Broadcast[Move]

    async def start(self, spec: Kernelspec, place: Place) -> KernelHandle:
        return await self._mailbox.ask(StartKernel(spec, place))

    async def inherit(
        self, kernel_id: str, spec: Kernelspec, place: Place, trace: Json | None
    ) -> KernelHandle | None:
        return await self._mailbox.ask(InheritKernel(kernel_id, spec, place, trace))

    async def end_orphan(self, kernel_id: str, trace: Json) -> None:
        await self._mailbox.tell(EndOrphan(kernel_id, trace))

    async def set_suspended(self, is_suspended: bool) -> None:
        await self._mailbox.ask(SuspendKernels(is_suspended))

    async def remove(self, name: str) -> None:
        await self._mailbox.ask(RemoveKernels(name))

    async def find(self, kernel_id: str, *, even_if_dead: bool = False) -> KernelHandle:
        return await self._mailbox.ask(FindKernel(kernel_id, even_if_dead))

    async def list(self) -> list[KernelHandle]:
        return await self._mailbox.ask(ListKernels())

    async def stop(self) -> None:
        await self._mailbox.ask(StopKernels())
