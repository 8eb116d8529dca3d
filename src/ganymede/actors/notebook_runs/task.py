"""One notebook run: a fresh kernel, one job on it, and the outcome written into the ledger."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import trio
from attrs import Factory, frozen

from ganymede.actors.execution.handle import (
    Execution,
    JobHandle,
    JobSnapshot,
    Order,
    RunOrder,
)
from ganymede.actors.kernel.handle import KernelHandle, Place, Reason
from ganymede.actors.notebook_runs.copy import RunCopy
from ganymede.actors.runtime.memory import note_released
from ganymede.actors.runtime.spawn import contain
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.actors.supervisor.handle import Kernels
from ganymede.answer import Answer
from ganymede.errors import NotFound, Refusal
from ganymede.notebooks import ipynb, parameters, results
from ganymede.notebooks.cells import MAY_FAIL_TAG, code_cells
from ganymede.notebooks.encoding import Encoder
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.storage.storage import Storage

T = TypeVar("T")

RECORD_AFTER_SECS = 0.1
RESTS_PER_RECORD = 9


@frozen
class Services:
    storage: Storage
    kernels: Kernels
    execution: Execution
    now: Callable[[], float]
    slots: trio.CapacityLimiter
    stopwatch: Stopwatch = Factory(Stopwatch)
    _ledger_turn: trio.Lock = Factory(trio.Lock)

    async def in_ledger(self, action: Callable[..., T], *arguments: Any) -> T:
        async with self._ledger_turn:
            return await self.storage.threads.run(action, *arguments)


class NotebookRun:
    """Only its own task writes to it, but for `cut_short`, `note_end` and `record`."""

    def __init__(
        self, services: Services, run_id: str, spec: Kernelspec, place: Place, timeout: float
    ) -> None:
        self.id = run_id
        self.job: JobHandle | None = None
        self.ended = trio.Event()
        self.eventual_job = Answer[JobHandle | None]()
        self._services = services
        self._ledger = services.storage.ledger
        self._spec = spec
        self._place = place
        self._timeout = timeout
        self._cut_short_as: str | None = None
        self._scope = trio.CancelScope()
        self._under_way: tuple[RunCopy, KernelHandle] | None = None
        self._recording = trio.Lock()

    def cut_short(self, status: str) -> None:
        self._cut_short_as = self._cut_short_as or status
        self._scope.cancel()

    def note_end(self) -> None:
        self.ended.set()
        self.eventual_job.give(None)

    async def live(self) -> None:
        in_ledger, slots = self._services.in_ledger, self._services.slots
        try:
            with self._scope:
                await slots.acquire()
            if self._scope.cancelled_caught:
                await in_ledger(self._ledger.end, self.id, self._cut_short_as, {}, None, None)
            else:
                try:
                    await self._execute()
                finally:
                    slots.release()
        except BaseException as error:
            refusal = error if isinstance(error, Refusal) else contain(error, f"Notebook run {self.id}")
            with suppress(Refusal):
                problem = _error("RunFailed", str(refusal))
                await in_ledger(self._ledger.end, self.id, self._cut_short_as or "error", {}, problem, None)

    async def _execute(self) -> None:
        in_ledger, threads = self._services.in_ledger, self._services.storage.work_threads
        kernel = await self._services.kernels.start(self._spec, self._place)
        try:
            await in_ledger(self._ledger.start, self.id)
            copy = await in_ledger(self._ledger.copy, self.id)
            content = ipynb.with_ids(await threads.run(ipynb.parse, copy, "The copy"))
            skipped, tolerated = (parameters.tagged(content, tag) for tag in ("skip-execution", MAY_FAIL_TAG))
            cells = [
                cell
                for cell in code_cells(content["cells"])
                if cell.source.strip() and cell.id not in skipped
            ]
            notebook = RunCopy(content, self._services.now)
            order = Order(notebook, cells, allow_stdin=False, tolerated=tolerated, widgets=notebook.widgets)
            job = self.job = await self._services.execution.ask(RunOrder(kernel, order))
            self.eventual_job.give(job)
            async with trio.open_nursery() as nursery:
                self._under_way = notebook, kernel
                nursery.start_soon(self._record_as_it_goes, notebook)
                with trio.move_on_after(0 if self._cut_short_as else math.inf) as self._scope:
                    if self._timeout < math.inf:
                        nursery.start_soon(self._time_out, self._scope)
                    await job.wait()
                status, error = self._outcome(job.snapshot(), kernel)
                nursery.cancel_scope.cancel()
            async with self._recording:  # No earlier copy may land after the last.
                self._under_way = None
            language_info = kernel.snapshot().language_info
            if not job.snapshot().has_ended:
                with suppress(NotFound):
                    await kernel.interrupt()
            await kernel.begin_shutdown()
            await job.wait()
            if status == "ok" and (error := results.first_error(notebook.content(), tolerated)):
                status = "error"
            executed = notebook.record(language_info, status == "ok", (error or {}).get("cell"))
            copy, found = await threads.run(_copy_and_results, executed)
            await in_ledger(self._ledger.end, self.id, status, found, error, copy)
            note_released(len(copy))
        finally:
            self._under_way = None
            await kernel.shut_down()

    async def _time_out(self, scope: trio.CancelScope) -> None:
        await self._services.stopwatch.sleep(self._timeout)
        scope.cancel()

    async def _record_as_it_goes(self, notebook: RunCopy) -> None:
        """So that a kill leaves what had run. A large copy is written less often, as it is written whole."""
        took = 0.0
        while True:
            await notebook.changed.wait()
            await trio.sleep(max(RECORD_AFTER_SECS, took * RESTS_PER_RECORD))
            began = trio.current_time()
            await self.record()  # The write at the end reports a ledger that stays out of use.
            took = trio.current_time() - began

    async def record(self) -> bool:
        """Puts what has run so far in the ledger. False if that fails."""
        async with self._recording:
            if self._under_way:
                notebook, kernel = self._under_way
                executed = notebook.record(kernel.snapshot().language_info)
                copy, found = await self._services.storage.work_threads.run(_copy_and_results, executed)
                try:
                    await self._services.in_ledger(self._ledger.update, self.id, found, copy)
                except Refusal:
                    return False
        return True

    def _outcome(self, job: JobSnapshot, kernel: KernelHandle) -> tuple[str, Json | None]:
        seen = kernel.snapshot()
        if job.status == "ok" or (job.error and results.is_clean_exit(job.error)):
            return "ok", None
        if self._cut_short_as:
            return self._cut_short_as, None
        if not job.has_ended:
            return "error", _error("Timeout", f"The run took more than {self._timeout:g} s.") | {
                "cell": job.current
            }
        error = job.error or _error("Aborted", seen.detail or "The kernel was interrupted.")
        was_lost = error["ename"] == "KernelLost" or (job.status == "aborted" and seen.reason is Reason.LOST)
        return "lost" if was_lost else "error", error | {"cell": job.failed}


def serialize(notebook: Json) -> bytes:
    return Encoder(drops_ids=True).file_bytes(notebook)


def _copy_and_results(notebook: Json) -> tuple[bytes, Json]:
    return serialize(notebook), results.results_of(notebook)


def _error(name: str, text: str) -> Json:
    return {"ename": name, "evalue": text, "traceback": []}
