"""Where work is handed in. It starts a kernel's executor on first use, and keeps ended jobs for a while.

Its child tasks wait for notebooks and executors, and change its tables only by mail.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import assert_never

import trio
from attrs import evolve

from ganymede.actors.execution import executor as e
from ganymede.actors.execution import handle as h
from ganymede.actors.execution.job import Job
from ganymede.actors.execution.notebook import ScratchNotebook
from ganymede.actors.execution.planner import Choice, Planner
from ganymede.actors.execution.replay import Replay
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.restore.handle import UNLISTED, Restore
from ganymede.actors.rooms.handle import FileId, Rooms
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.actors.runtime.memory import note_released
from ganymede.actors.runtime.spawn import answer_later, spawn
from ganymede.errors import BadInput, NotFound
from ganymede.notebooks import ipynb
from ganymede.notebooks.cells import MAY_FAIL_TAG, CodeCell, code_cells
from ganymede.notebooks.history import Step
from ganymede.notebooks.plan import Planned
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Author
from ganymede.storage.storage import Threads

NEWS_KEPT = 1000
ENDED_JOBS_KEPT = 2000
ENDED_BYTES_KEPT = 256 * 2**20
LARGE_JOB_BYTES = 2**20
LARGE_JOB_KEPT_SECS = 60.0
"""After its outcome was first read."""


@mail_class
class _ExecutorOf(Ask[Mailbox[e.Mail]]):
    kernel: KernelHandle


@mail_class
class _ExecutorEnded:
    kernel_id: str


@mail_class
class _Accepted(Ask[None]):
    kernel_id: str
    job: Job


@mail_class
class _LargeOutcomeRead:
    job_id: str


@mail_class
class _JobExpired:
    job_id: str


@mail_class
class _JobEnded:
    job: Job


_Mail = h.ToExecution | _ExecutorOf | _ExecutorEnded | _Accepted | _JobEnded | _LargeOutcomeRead | _JobExpired


class ExecutionActor:
    def __init__(self, author: Author, restore: Restore, rooms: Rooms, threads: Threads) -> None:
        self._author = author
        self._restore = restore
        self._rooms = rooms
        self._planner = Planner(restore, rooms, threads)
        self._mailbox = Mailbox[_Mail]()
        self._executors: dict[str, Mailbox[e.Mail]] = {}
        self._jobs: dict[str, tuple[str, Job]] = {}
        self._ended_sizes: dict[str, int] = {}
        self._ended_bytes = 0
        self._expiring: set[str] = set()
        self.handle = h.Execution(self._mailbox, Broadcast(NEWS_KEPT))

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: _Mail) -> None:
        match mail:
            case h.RunRestore() if job := self._restore_under_way(mail.kernel.id):
                mail.answer.give(job.handle)
            case h.RunCode() | h.RunCells() | h.RunOrder() | h.RunRestore():
                answer_later(self._nursery, mail.answer, partial(self._submit, mail))
            case h.ReviewRestore():
                answer_later(self._nursery, mail.answer, partial(self._planner.review, mail.of))
            case h.ListJobs():
                jobs = (job for owner, job in self._jobs.values() if mail.kernel_id in (None, owner))
                mail.answer.give([job.handle for job in jobs if not job.done.is_set()])
            case h.FindJob():
                mail.answer.give(self._find(mail.kernel_id, mail.job_id).handle)
            case h.ReadJob():
                job = self._find(mail.kernel_id, mail.job_id)
                answer_later(self._nursery, mail.answer, partial(self._read, job))
            case _LargeOutcomeRead():
                if mail.job_id not in self._expiring:
                    self._expiring.add(mail.job_id)
                    spawn(self._nursery, "A job's expiry", partial(self._expire, mail.job_id))
            case h.CancelJob():
                job = self._find(mail.kernel_id, mail.job_id)
                answer_later(
                    self._nursery, mail.answer, partial(_cancel, self._executors.get(mail.kernel_id), job)
                )
            case h.AnswerPrompt():
                ask = partial(self._executor_of(mail.kernel).ask, e.AnswerPrompt(mail.value))
                answer_later(self._nursery, mail.answer, ask)
            case _ExecutorOf():
                mail.answer.give(self._executor_of(mail.kernel))
            case _ExecutorEnded():
                del self._executors[mail.kernel_id]
            case _Accepted():
                if mail.job.id not in self._jobs:
                    self._jobs[mail.job.id] = mail.kernel_id, mail.job
                    spawn(self._nursery, "A job's watch", partial(self._watch_job, mail.job))
                mail.answer.give(None)
            case _JobEnded():
                self._retire(mail.job)
            case _JobExpired():
                self._expiring.remove(mail.job_id)
                self._forget(mail.job_id)
            case _:
                assert_never(mail)

    def _find(self, kernel_id: str, job_id: str) -> Job:
        owner, job = self._jobs.get(job_id, (None, None))
        if not job or owner != kernel_id:
            raise NotFound(f"Request does not exist: {job_id}")
        return job

    def _restore_under_way(self, kernel_id: str) -> Job | None:
        """The executor asks this again, for two that come at once."""
        return next(
            (job for owner, job in self._jobs.values() if owner == kernel_id and job.can_be_joined), None
        )

    def _executor_of(self, kernel: KernelHandle) -> Mailbox[e.Mail]:
        if kernel.id not in self._executors:
            executor = e.Executor(kernel, self._author, self._restore, self._planner, self.handle.news)
            self._executors[kernel.id] = executor.mailbox
            spawn(
                self._nursery,
                f"The executor of kernel {kernel.id}",
                partial(self._watch_executor, executor, kernel.id),
            )
        return self._executors[kernel.id]

    def _retire(self, job: Job) -> None:
        if job.order.is_batch and not job.replay and isinstance(job.order.notebook, h.ScratchNotebook):
            del self._jobs[job.id]  # It holds a whole notebook, and its owner has a handle on it.
            return
        self._ended_sizes[job.id] = job.size
        self._ended_bytes += self._ended_sizes[job.id]
        while len(self._ended_sizes) > ENDED_JOBS_KEPT or self._ended_bytes > ENDED_BYTES_KEPT:
            self._forget(next(iter(self._ended_sizes)))

    def _forget(self, job_id: str) -> None:
        size = self._ended_sizes.pop(job_id, 0)
        self._ended_bytes -= size
        self._jobs.pop(job_id, None)
        if size >= LARGE_JOB_BYTES:
            note_released()

    # Child tasks

    async def _watch_executor(self, executor: e.Executor, kernel_id: str) -> None:
        try:
            await executor.live()
        finally:
            await self._mailbox.tell(_ExecutorEnded(kernel_id))

    async def _read(self, job: Job) -> tuple[h.JobSnapshot, list[Json]]:
        so_far = await job.outputs_in_notebook() if job.current else []
        if (seen := job.snapshot()).has_ended and job.size >= LARGE_JOB_BYTES:
            await self._mailbox.tell(_LargeOutcomeRead(job.id))
        return seen, job.outputs or so_far

    async def _expire(self, job_id: str) -> None:
        await trio.sleep(LARGE_JOB_KEPT_SECS)
        await self._mailbox.tell(_JobExpired(job_id))

    async def _watch_job(self, job: Job) -> None:
        await job.done.wait()
        await self._mailbox.tell(_JobEnded(job))

    async def _submit(self, mail: h.Submission) -> h.JobHandle:
        if isinstance(mail, h.RunRestore):
            job = await self._restore_job(mail)
        else:
            order = await self._order_for(mail)
            job = Job(self._author.new_id(), mail.kernel.id, order, mail.kernel.snapshot().epoch)
        queued = None
        try:
            queued = await (await self._mailbox.ask(_ExecutorOf(mail.kernel))).ask(e.Enqueue(job))
        finally:
            if queued is not job:
                await job.order.notebook.release()
        await self._mailbox.ask(_Accepted(mail.kernel.id, queued))
        return queued.handle

    async def _order_for(self, mail: h.RunOrder | h.RunCode | h.RunCells) -> h.Order:
        match mail:
            case h.RunOrder():
                return mail.order
            case h.RunCode():
                return h.Order(
                    ScratchNotebook.for_one_cell("code"), [CodeCell("code", mail.code)], is_batch=False
                )
            case h.RunCells():
                order = await self._order_in(mail.file, mail.selection, mail.sources)
                return evolve(
                    order,
                    is_batch=mail.is_batch,
                    tolerated=frozenset(cell.id for cell in order.cells if cell.has_tag(MAY_FAIL_TAG)),
                    metadata=mail.metadata,
                    records_timing=mail.records_timing,
                    saves_widgets=mail.saves_widgets,
                    saves_if_large=mail.saves_if_large,
                )
            case _:
                assert_never(mail)

    async def _order_in(self, file: str | FileId, wanted: h.Selection, sources: Mapping[str, str]) -> h.Order:
        lease = await self._rooms.lease("notebook", file)
        try:
            found = code_cells(await lease.cells(None if isinstance(wanted, str) else wanted))
            cells = [evolve(cell, source=sources[cell.id]) if cell.id in sources else cell for cell in found]
            return h.Order(lease, _select(cells, wanted))
        except BaseException:
            await lease.release()
            raise

    async def _restore_job(self, request: h.RunRestore) -> Job:
        # Read first: a loss from here on changes the plan, and so must abort the Restore.
        epoch = request.kernel.snapshot().epoch
        history = await self._planner.history_of(request.kernel)
        if not history.path:
            raise BadInput("This kernel has no notebook to restore.")
        await request.kernel.demand()
        try:
            order = await self._order_in(history.path, request.cells or (), {})
        except NotFound:
            if request.cells:
                raise
            order = h.Order(ScratchNotebook(ipynb.empty()), ())  # A console has no file.
        try:
            choice = await self._planner.choose(request, history, order.notebook)
        except BaseException:
            await order.notebook.release()
            raise
        if request.cells is not None:
            steps = [
                Planned(Step(cell.source, cell.id, "", number=UNLISTED), cell.source) for cell in order.cells
            ]
            choice = Choice(history.loss, "cells", steps)
        return Job(self._author.new_id(), request.kernel.id, order, epoch, Replay(request, choice))


async def _cancel(executor: Mailbox[e.Mail] | None, job: Job) -> None:
    if executor:
        with suppress(NotFound):
            await executor.ask(e.Cancel(job))


def _select(cells: list[CodeCell], selection: h.Selection) -> list[CodeCell]:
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
