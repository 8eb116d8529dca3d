"""The supervisor: it starts kernels' actors, knows which exist, and applies the restart policy.

It never waits on a kernel, so a kernel may wait on it.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import assert_never

import trio
from attrs import evolve

from ganymede.actors.kernel.actor import KernelActor
from ganymede.actors.kernel.handle import Forgive, Inheritance, Judge, KernelHandle, Place
from ganymede.actors.kernel.services import Services
from ganymede.actors.restore import handle as restore
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.actors.runtime.spawn import answer_later, spawn
from ganymede.actors.supervisor import handle as h
from ganymede.actors.supervisor import policy
from ganymede.answer import Answer
from ganymede.errors import NotFound, Unavailable
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec

DEAD_KERNELS_KEPT = 64


class Supervisor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._mailbox = Mailbox[h.ToSupervisor]()
        self._kernels: dict[str, KernelHandle] = {}
        self._tallies: dict[str, policy.Tally] = {}
        self._dead: dict[str, KernelHandle] = {}
        self._stop_answers: list[Answer[None]] = []
        self._orphans: set[str] = set()
        self._is_suspended = False
        self.handle = h.Kernels(self._mailbox, services.specs, services.transitions, services.moves)

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: h.ToSupervisor) -> None:
        match mail:
            case h.StartKernel():
                mail.answer.give(self._start(mail.spec, mail.place, mail.inheritance))
            case h.InheritKernel() if mail.trace and self._may_be_alive(mail.kernel_id, mail.trace):
                answer_later(self._nursery, mail.answer, partial(self._adopt, mail))
            case h.InheritKernel():
                lost = Inheritance(mail.kernel_id, may_be_alive=False)
                may_restart = self._services.policy.restart_limit > 0
                mail.answer.give(self._start(mail.spec, mail.place, lost) if may_restart else None)
            case h.EndOrphan():
                if self._may_be_alive(mail.kernel_id, mail.trace):
                    self._orphans.add(mail.kernel_id)
                    spawn(self._nursery, "Ending an orphan", partial(self._end_orphan, mail.kernel_id))
            case h.SuspendKernels():
                self._is_suspended = mail.is_suspended
                tell = partial(KernelHandle.set_suspended, is_suspended=mail.is_suspended)
                answer_later(
                    self._nursery, mail.answer, partial(_to_each, list(self._kernels.values()), tell)
                )
            case h.RemoveKernels():
                named = [
                    k for k in self._kernels.values() if (k.spec.origin, k.spec.name) == ("in-app", mail.name)
                ]
                answer_later(self._nursery, mail.answer, partial(_to_each, named, _remove))
            case h.FindKernel():
                mail.answer.give(self._find(mail))
            case h.ListKernels():
                mail.answer.give([kernel for kernel in self._kernels.values() if not kernel.is_dead])
            case Judge():
                tally = self._tallies[mail.kernel_id]
                rules = self._services.policy
                rules = policy.after_a_kill(rules) if mail.was_being_adopted else rules
                verdict = policy.judge(rules, tally, lost=mail.lost, ready_secs=mail.ready_secs)
                self._tallies[mail.kernel_id] = verdict.tally
                mail.answer.give(verdict)
            case Forgive():
                self._tallies[mail.kernel_id] = policy.forgive(self._tallies[mail.kernel_id])
                mail.answer.give(self._tallies[mail.kernel_id])
            case h.KernelGone() if mail.kernel_id in self._orphans:
                self._orphans.remove(mail.kernel_id)
            case h.KernelGone():
                self._bury(mail.kernel_id)
            case h.StopKernels():
                self._stop_answers.append(mail.answer)
                for kernel in self._kernels.values():
                    self._nursery.start_soon(kernel.begin_shutdown, "server")
            case _:
                assert_never(mail)
        if not (self._kernels or self._orphans):
            for answer in self._stop_answers:
                answer.give(None)

    def _start(self, spec: Kernelspec, place: Place, inheritance: Inheritance | None) -> KernelHandle:
        if self._stop_answers:
            raise Unavailable("The server is stopping.")
        actor = KernelActor(
            spec,
            place,
            self._services,
            self._mailbox.tell,
            is_suspended=self._is_suspended,
            inheritance=inheritance,
        )
        self._kernels[actor.handle.id] = actor.handle
        self._tallies[actor.handle.id] = actor.handle.snapshot().tally
        spawn(self._nursery, f"Kernel {actor.handle.id}", partial(self._watch, actor))
        return actor.handle

    async def _adopt(self, mail: h.InheritKernel) -> KernelHandle | None:
        """Its history must know that the run goes on before it can hear that the run has ended."""
        kernel = restore.Kernel(mail.kernel_id, mail.spec.name, mail.place.notebook)
        await self._services.restore.ask(restore.AdoptRun(kernel))
        alive = Inheritance(mail.kernel_id, may_be_alive=True)
        return await self._mailbox.ask(h.StartKernel(mail.spec, mail.place, alive))

    def _may_be_alive(self, kernel_id: str, trace: Json) -> bool:
        keep_trace = partial(self._services.holdings.hold, "trace", kernel_id)
        return self._services.provisioner.inherit(kernel_id, trace, keep_trace)

    async def _end_orphan(self, kernel_id: str) -> None:
        try:
            await self._services.provisioner.forget(kernel_id)
        finally:
            await self._mailbox.tell(h.KernelGone(kernel_id))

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


async def _to_each(kernels: list[KernelHandle], action: Callable[[KernelHandle], Awaitable[None]]) -> None:
    async def act(kernel: KernelHandle) -> None:
        with suppress(NotFound):
            await action(kernel)

    async with trio.open_nursery() as nursery:
        for kernel in kernels:
            nursery.start_soon(act, kernel)


async def _remove(kernel: KernelHandle) -> None:
    await kernel.begin_shutdown("app")
    await kernel.gone.wait()
