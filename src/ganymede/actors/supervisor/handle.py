"""What can be said to the supervisor."""

from attrs import frozen

from ganymede.actors.kernel.handle import Forgive, Judge, KernelHandle, Place, Transition
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.seams import KernelspecSource


@mail_class
class StartKernel(Ask[KernelHandle]):
    spec: Kernelspec
    place: Place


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


ToSupervisor = StartKernel | FindKernel | ListKernels | StopKernels | KernelGone | Judge | Forgive


@frozen
class Kernels:
    """The supervisor's handle."""

    _mailbox: Mailbox[ToSupervisor]
    specs: KernelspecSource
    transitions: Broadcast[Transition]

    async def start(self, spec: Kernelspec, place: Place) -> KernelHandle:
        return await self._mailbox.ask(StartKernel(spec, place))

    async def find(self, kernel_id: str, *, even_if_dead: bool = False) -> KernelHandle:
        return await self._mailbox.ask(FindKernel(kernel_id, even_if_dead))

    async def list(self) -> list[KernelHandle]:
        return await self._mailbox.ask(ListKernels())

    async def stop(self) -> None:
        await self._mailbox.ask(StopKernels())
