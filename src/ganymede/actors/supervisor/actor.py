"""The supervisor: it starts kernels' actors, knows which exist, and applies the restart policy.

It never waits on a kernel, so a kernel may wait on it.
"""

from functools import partial
from typing import assert_never

import trio
from attrs import evolve

from ganymede.actors.kernel.actor import KernelActor
from ganymede.actors.kernel.handle import Forgive, Judge, KernelHandle
from ganymede.actors.kernel.services import Services
from ganymede.actors.restore import handle as restore
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.actors.runtime.spawn import spawn
from ganymede.actors.supervisor import handle as h
from ganymede.actors.supervisor import policy
from ganymede.answer import Answer
from ganymede.errors import NotFound, Unavailable

DEAD_KERNELS_KEPT = 64


class Supervisor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._mailbox = Mailbox[h.ToSupervisor]()
        self._kernels: dict[str, KernelHandle] = {}
        self._tallies: dict[str, policy.Tally] = {}
        self._dead: dict[str, KernelHandle] = {}
        self._stop_answers: list[Answer[None]] = []
        self.handle = h.Kernels(self._mailbox, services.specs, services.transitions)

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: h.ToSupervisor) -> None:
        match mail:
            case h.StartKernel():
                mail.answer.give(self._start(mail))
            case h.FindKernel():
                mail.answer.give(self._find(mail))
            case h.ListKernels():
                mail.answer.give([kernel for kernel in self._kernels.values() if not kernel.is_dead])
            case Judge():
                tally = self._tallies[mail.kernel_id]
                verdict = policy.judge(
                    self._services.policy, tally, lost=mail.lost, ready_secs=mail.ready_secs
                )
                self._tallies[mail.kernel_id] = verdict.tally
                mail.answer.give(verdict)
            case Forgive():
                self._tallies[mail.kernel_id] = policy.forgive(self._tallies[mail.kernel_id])
                mail.answer.give(self._tallies[mail.kernel_id])
            case h.KernelGone():
                self._bury(mail.kernel_id)
            case h.StopKernels():
                self._stop_answers.append(mail.answer)
                for kernel in self._kernels.values():
                    self._nursery.start_soon(partial(kernel.begin_shutdown, is_server_stop=True))
            case _:
                assert_never(mail)
        if not self._kernels:
            for answer in self._stop_answers:
                answer.give(None)

    def _start(self, mail: h.StartKernel) -> KernelHandle:
        if self._stop_answers:
            raise Unavailable("The server is stopping.")
        actor = KernelActor(mail.spec, mail.place, self._services, self._mailbox.tell)
        self._kernels[actor.handle.id] = actor.handle
        self._tallies[actor.handle.id] = policy.Tally()
        spawn(self._nursery, f"Kernel {actor.handle.id}", partial(self._watch, actor))
        return actor.handle

    async def _watch(self, actor: KernelActor) -> None:
        try:
            await actor.live()
            await self._services.provisioner.forget(actor.handle.id)
        finally:
            await self._services.restore.tell(restore.KernelGone(actor.handle.id))
            actor.handle.gone.set()
            await self._mailbox.tell(h.KernelGone(actor.handle.id))

    def _find(self, mail: h.FindKernel) -> KernelHandle:
        kernel = self._kernels.get(mail.kernel_id) or self._dead.get(mail.kernel_id)
        if kernel is None:
            raise NotFound(f"Kernel does not exist: {mail.kernel_id}")
        if kernel.is_dead and not mail.even_if_dead:
            raise NotFound(f"Kernel {kernel.id} is dead. {kernel.snapshot().detail}")
        return kernel

    def _bury(self, kernel_id: str) -> None:
        del self._tallies[kernel_id]
        kernel = self._kernels.pop(kernel_id)
        last = kernel.snapshot()
        self._dead[kernel_id] = evolve(kernel, snapshot=lambda: last)  # This lets go of the actor.
        if len(self._dead) > DEAD_KERNELS_KEPT:
            del self._dead[next(iter(self._dead))]
