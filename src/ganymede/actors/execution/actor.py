"""Where work is handed in. It starts a kernel's executor on first use, and keeps jobs for polling."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal

import trio
from attrs import evolve, frozen

from ganymede.actors.execution.executor import AnswerPrompt, Cancel, Enqueue, Executor
from ganymede.actors.execution.job import Job, Lease, Order, PlainLease
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.restore.actor import Plans
from ganymede.actors.runtime.mailbox import Ask, Mailbox
from ganymede.errors import BadInput, NotFound
from ganymede.notebooks import ipynb
from ganymede.notebooks.cells import CodeCell, PlainSheet
from ganymede.notebooks.plan import Plan, review
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Author

ENDED_JOBS_KEPT = 2000
ENDED_BYTES_KEPT = 256 * 2**20

Selection = Sequence[str] | Literal["all", "executed"]


@frozen
class _Turn(Ask[object]):
    action: Callable[[], object]


class Desk:
    """Its public methods are its handle. They wait for notebooks and executors in the caller's own task."""

    def __init__(self, author: Author, plans: Plans, lease: Callable[[str], Awaitable[Lease]]) -> None:
        self._author = author
        self._plans = plans
        self._lease = lease
        self._mailbox = Mailbox[_Turn]()
        self._executors: dict[str, Executor] = {}
        self._jobs: dict[str, tuple[str, Job]] = {}
        self._ended_sizes: dict[str, int] = {}
        self._ended_bytes = 0

    async def live(self) -> None:
        async def take_turn(turn: _Turn) -> None:
            turn.answer.give(turn.action())

        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(take_turn)

    async def run_code(self, kernel: KernelHandle, code: str) -> Job:
        sheet = PlainSheet(ipynb.empty() | {"cells": [ipynb.new_cell("code", "code", code)]})
        return await self.run(kernel, Order(PlainLease(sheet), sheet.code_cells(), is_batch=False))

    async def run_cell(self, kernel: KernelHandle, path: str, cell_id: str, code: str | None = None) -> Job:
        def order(lease: Lease, cells: list[CodeCell]) -> Order:
            (cell,) = _select(cells, [cell_id])
            return Order(lease, [cell if code is None else CodeCell(cell.id, code)], is_batch=False)

        return await self._run_in(kernel, path, order)

    async def run_cells(
        self, kernel: KernelHandle, path: str, selection: Selection, sources: Mapping[str, str] | None = None
    ) -> Job:
        """`sources` are from a client whose latest edits may not have reached the room."""

        def order(lease: Lease, cells: list[CodeCell]) -> Order:
            latest = [evolve(cell, source=(sources or {}).get(cell.id, cell.source)) for cell in cells]
            return Order(lease, _select(latest, selection))

        return await self._run_in(kernel, path, order)

    async def review_restore(self, path: str | None) -> Json:
        plan, cells = await self._plans.find(path) if path else Plan(), []
        if path and plan.cells:
            with suppress(NotFound):
                lease = await self._lease(path)
                try:
                    cells = await lease.edit(lambda sheet: sheet.code_cells())
                finally:
                    await lease.release()
        return {"path": path} | review(plan, cells)

    async def restore(self, kernel: KernelHandle, chosen: Sequence[str] | None = None) -> Job:
        if not (path := kernel.snapshot().notebook):
            raise BadInput("This kernel has no notebook to restore.")
        epoch = (
            kernel.snapshot().epoch
        )  # Read first: a loss from here on must abort, for it changes the plan.
        plan = await self._plans.find(path)

        def order(lease: Lease, cells: list[CodeCell]) -> Order:
            planned = [cell["id"] for cell in review(plan, cells)["cells"]]
            return Order(lease, _select(cells, planned if chosen is None else chosen), restores=plan)

        await kernel.demand()
        return await self._run_in(kernel, path, order, epoch)

    async def dismiss_restore(self, path: str) -> None:
        await self._plans.end(path)

    async def run(self, kernel: KernelHandle, order: Order, epoch: int | None = None) -> Job:
        job = Job(self._author.new_id(), order, kernel.snapshot().epoch if epoch is None else epoch)
        with trio.CancelScope(shield=True):
            try:
                await (await self._executor(kernel)).mailbox.ask(Enqueue(job))
            except BaseException:
                await order.lease.release()
                raise
            await self._mailbox.ask(_Turn(lambda: self._keep(kernel.id, job)))
        return job

    def find(self, kernel_id: str, job_id: str) -> Job:
        owner, job = self._jobs.get(job_id, (None, None))
        if not job or owner != kernel_id:
            raise NotFound(f"Request does not exist: {job_id}")
        return job

    def unfinished(self, kernel_id: str | None = None) -> list[Job]:
        return [
            job for owner, job in self._jobs.values() if kernel_id in (None, owner) and not job.done.is_set()
        ]

    async def cancel(self, kernel_id: str, job: Job) -> None:
        if executor := self._executors.get(kernel_id):
            with suppress(NotFound):
                await executor.mailbox.ask(Cancel(job))

    async def answer_prompt(self, kernel: KernelHandle, value: str) -> None:
        await (await self._executor(kernel)).mailbox.ask(AnswerPrompt(value))

    async def drain(self) -> None:
        """Once the kernels are gone: waits for their last outputs to be written."""
        for job in self.unfinished():
            await job.done.wait()

    async def _run_in(
        self,
        kernel: KernelHandle,
        path: str,
        order: Callable[[Lease, list[CodeCell]], Order],
        epoch: int | None = None,
    ) -> Job:
        lease = await self._lease(path)
        try:
            ordered = order(lease, await lease.edit(lambda sheet: sheet.code_cells()))
        except BaseException:
            await lease.release()
            raise
        return await self.run(kernel, ordered, epoch)

    async def _executor(self, kernel: KernelHandle) -> Executor:
        def find_or_start() -> Executor:
            if kernel.id not in self._executors:
                self._executors[kernel.id] = Executor(kernel, self._author, self._plans)
                self._nursery.start_soon(self._watch_executor, kernel.id)
            return self._executors[kernel.id]

        executor = await self._mailbox.ask(_Turn(find_or_start))
        assert isinstance(executor, Executor)
        return executor

    async def _watch_executor(self, kernel_id: str) -> None:
        await self._executors[kernel_id].live()
        await self._mailbox.tell(_Turn(lambda: self._executors.pop(kernel_id)))

    def _keep(self, kernel_id: str, job: Job) -> None:
        self._jobs[job.id] = kernel_id, job
        self._nursery.start_soon(self._watch_job, job)

    async def _watch_job(self, job: Job) -> None:
        await job.done.wait()
        await self._mailbox.tell(_Turn(lambda: self._retire(job)))

    def _retire(self, job: Job) -> None:
        self._ended_sizes[job.id] = job.output_bytes + sum(len(cell.source) for cell in job.order.cells)
        self._ended_bytes += self._ended_sizes[job.id]
        while len(self._ended_sizes) > ENDED_JOBS_KEPT or self._ended_bytes > ENDED_BYTES_KEPT:
            oldest = next(iter(self._ended_sizes))
            self._ended_bytes -= self._ended_sizes.pop(oldest)
            del self._jobs[oldest]


def _select(cells: list[CodeCell], selection: Selection) -> list[CodeCell]:
    if selection == "all":
        return [cell for cell in cells if cell.source.strip()]
    if selection == "executed":
        return sorted(
            (c for c in cells if c.execution_count is not None), key=lambda c: c.execution_count or 0
        )
    by_id = {cell.id: cell for cell in cells}
    if unknown := [cell_id for cell_id in selection if cell_id not in by_id]:
        raise NotFound(f"The notebook has no code cell {unknown[0]!r}.")
    return [by_id[cell_id] for cell_id in selection]
