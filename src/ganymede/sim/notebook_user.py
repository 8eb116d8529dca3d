"""Someone who runs cells through the server's execute queue, and restores them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import trio

from ganymede.actors.execution.actor import Desk
from ganymede.actors.execution.job import Job, Lease, PlainLease
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.kernel.services import Services
from ganymede.errors import Refusal
from ganymede.notebooks import ipynb
from ganymede.notebooks.cells import PlainSheet
from ganymede.sim.client import THINK_SECS
from ganymede.sim.history import History, Saw


class NotebookUser:
    """Each cell is new, and its source ends in its id, so that the app's record shows which one ran."""

    def __init__(self, services: Services, history: History, nursery: trio.Nursery) -> None:
        self._history = history
        self._nursery = nursery
        self._numbers = itertools.count(1)
        self._sheets = defaultdict[str, PlainSheet](lambda: PlainSheet(ipynb.empty()))
        self._desk = Desk(services.author, services.plans, self._lease)
        nursery.start_soon(self._desk.live)

    async def run_cells(self, kernel: KernelHandle, path: str, kinds: Sequence[str]) -> None:
        ids = [f"c{next(self._numbers)}" for _ in kinds]
        for cell_id, kind in zip(ids, kinds, strict=True):
            self._sheets[path].append(ipynb.new_cell(cell_id, "code", f"{kind} {cell_id}"))
        await self._follow(kernel, await self._desk.run_cells(kernel, path, ids))

    async def restore(self, kernel: KernelHandle, path: str) -> None:
        plan = await self._desk.review_restore(path)
        self._history.note(Saw.PLAN, kernel.id, what=" ".join(cell["id"] for cell in plan["cells"]))
        await self._follow(kernel, await self._desk.restore(kernel))

    async def cancel_one(self, kernel: KernelHandle) -> None:
        if jobs := self._desk.unfinished(kernel.id):
            self._history.note(Saw.CANCEL, kernel.id, id=jobs[-1].id)
            await self._desk.cancel(kernel.id, jobs[-1])

    def look_for_marks(self) -> None:
        if marked := [cell_id for sheet in self._sheets.values() for cell_id in sheet.running]:
            self._history.note(Saw.MARKED, what=" ".join(marked))

    async def _lease(self, path: str) -> Lease:
        return PlainLease(self._sheets[path], path)

    async def _follow(self, kernel: KernelHandle, job: Job) -> None:
        cells, reason = " ".join(cell.id for cell in job.order.cells), "restore" if job.order.restores else ""
        self._history.note(Saw.JOB, kernel.id, id=job.id, what=cells, reason=reason)
        may_prompt = any(cell.source.startswith("input") for cell in job.order.cells)
        while may_prompt and not job.done.is_set():
            with trio.move_on_after(5 * THINK_SECS):
                await job.done.wait()
            if job.prompt:
                with suppress(Refusal):
                    await self._desk.answer_prompt(kernel, "")
        await job.done.wait()
        self._history.note(Saw.JOB_END, kernel.id, id=job.id, what=job.status, number=len(job.ran))
