"""Whole notebooks, run as programs: each on a fresh kernel, through the execute queue, into the ledger."""

import hashlib
import logging
import math
import posixpath
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import trio
from attrs import Factory, define
from trio.to_thread import run_sync

from ganymede.actors.execution.actor import Desk
from ganymede.actors.execution.job import Job, Order, PlainLease
from ganymede.actors.files.actor import Files
from ganymede.actors.kernel.handle import KernelHandle, Place
from ganymede.actors.supervisor.handle import Kernels
from ganymede.actors.supervisor.policy import Reason
from ganymede.errors import Conflict, NotFound, Refusal, Unavailable
from ganymede.notebooks import ipynb, parameters
from ganymede.notebooks.cells import PlainSheet
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.storage import disk
from ganymede.storage.ledger import Ledger

logger = logging.getLogger(__name__)

T = TypeVar("T")

RUNS_QUEUED = 10_000


@define(eq=False)
class _Run:
    """Only its own task writes to it, but for `cut_short`."""

    id: str
    spec: Kernelspec
    place: Place
    timeout: float
    job: Job | None = None
    cut_short_as: str | None = None
    scope: trio.CancelScope = Factory(trio.CancelScope)
    ended: trio.Event = Factory(trio.Event)

    def cut_short(self, status: str) -> None:
        self.cut_short_as = self.cut_short_as or status
        self.scope.cancel()


class Runs:
    """A task for each run. Their state is in the ledger, which they use one at a time."""

    def __init__(
        self,
        ledger: Ledger,
        kernels: Kernels,
        desk: Desk,
        files: Files,
        new_id: Callable[[], str],
        at_once: int,
    ) -> None:
        self._ledger = ledger
        self._kernels = kernels
        self._desk = desk
        self._files = files
        self._new_id = new_id
        self._slots = trio.CapacityLimiter(at_once)
        self._ledger_thread = trio.CapacityLimiter(1)
        self._unfinished: dict[str, _Run] = {}
        self._is_stopping = False

    async def live(self) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                await trio.sleep_forever()
        finally:
            self._ledger.close()

    async def submit(self, path: str, params: Json, kernel_name: str | None, timeout: float | None) -> str:
        """Returns once it is on disk. It runs the notebook as it is now, however long it is queued."""
        if len(self._unfinished) >= RUNS_QUEUED:
            raise Unavailable(f"{RUNS_QUEUED} runs are queued.")
        env = {
            "GANYMEDE_PARAMS": parameters.as_variable(params),
            "JPY_SESSION_NAME": str(self._files.root.folder / path),
        }
        notebook, digest = await run_sync(self._read, path, await self._files.flush(path))
        spec = await self._kernels.specs.find(kernel_name or _kernel_named_in(notebook))
        copy = await run_sync(lambda: _serialize(parameters.prepare(notebook, params, spec.language)))
        # The kernel is not the notebook's own, so that its end leaves that notebook's Restore plan alone.
        run = _Run(self._new_id(), spec, Place(posixpath.dirname(path), env=env), timeout or math.inf)
        with trio.CancelScope(shield=True):
            await self._in_ledger(self._ledger.add, run.id, path, digest, spec.name, params, copy)
            self._unfinished[run.id] = run
            self._nursery.start_soon(self._conduct, run)
        if self._is_stopping:
            run.cut_short("interrupted")
        return run.id

    async def find(self, run_id: str) -> Json:
        model = await self._in_ledger(self._ledger.find, run_id)
        if (run := self._unfinished.get(run_id)) and run.job and model["status"] == "running":
            model["progress"] = {"done": len(run.job.ran), "total": len(run.job.order.cells)}
        return model

    async def page(self, limit: int, before: str | None) -> Json:
        return await self._in_ledger(self._ledger.page, limit, before)

    async def executed_copy(self, run_id: str) -> bytes:
        return await self._in_ledger(self._ledger.copy, run_id)

    async def cancel(self, run_id: str) -> None:
        if run := self._unfinished.get(run_id):
            run.cut_short("cancelled")
            await run.ended.wait()
        elif (await self.find(run_id))["status"] in ("queued", "running"):
            raise Conflict("Another process has this run, and only it can cancel it.")

    def interrupt_all(self) -> None:
        self._is_stopping = True
        for run in self._unfinished.values():
            run.cut_short("interrupted")

    async def drain(self) -> None:
        for run in tuple(self._unfinished.values()):
            await run.ended.wait()

    async def _in_ledger(self, action: Callable[..., T], *arguments: Any) -> T:
        return await run_sync(action, *arguments, limiter=self._ledger_thread)

    def _read(self, path: str, unsaved: bytes | None) -> tuple[Json, str]:
        with disk.explained(f"read {path}"):
            data = unsaved or disk.read(self._files.root.locate(path))
        return ipynb.parse(data, path), hashlib.sha256(data).hexdigest()

    async def _conduct(self, run: _Run) -> None:
        try:
            with run.scope:
                await self._slots.acquire()
            if run.scope.cancelled_caught:
                await self._in_ledger(self._ledger.end, run.id, run.cut_short_as, {}, None, None)
            else:
                try:
                    await self._execute(run)
                finally:
                    self._slots.release()
        except Exception as error:
            if not isinstance(error, Refusal):
                logger.exception("Run %s failed", run.id)
            with suppress(Refusal):
                problem = _error("RunFailed", str(error))
                await self._in_ledger(
                    self._ledger.end, run.id, run.cut_short_as or "error", {}, problem, None
                )
        finally:
            del self._unfinished[run.id]
            run.ended.set()

    async def _execute(self, run: _Run) -> None:
        kernel = await self._kernels.start(run.spec, run.place)
        try:
            await self._in_ledger(self._ledger.start, run.id)
            notebook = ipynb.with_ids(
                await run_sync(ipynb.parse, await self.executed_copy(run.id), "The copy")
            )
            sheet, skipped = PlainSheet(notebook), parameters.tagged(notebook, "skip-execution")
            cells = [cell for cell in sheet.code_cells() if cell.source.strip() and cell.id not in skipped]
            tolerated = parameters.tagged(notebook, "raises-exception")
            job = run.job = await self._desk.run(
                kernel, Order(PlainLease(sheet), cells, allow_stdin=False, tolerated=tolerated)
            )
            with trio.move_on_after(0 if run.cut_short_as else run.timeout) as run.scope:
                await job.done.wait()
            outcome = _outcome(run, job, kernel)
            if not job.done.is_set():
                with suppress(NotFound):
                    await kernel.interrupt()
            await kernel.begin_shutdown()
            await job.done.wait()
            executed = sheet.content()
            copy = await run_sync(_serialize, executed)
            await self._in_ledger(
                self._ledger.end, run.id, outcome[0], parameters.results_of(executed), outcome[1], copy
            )
        finally:
            await kernel.shut_down()


def _outcome(run: _Run, job: Job, kernel: KernelHandle) -> tuple[str, Json | None]:
    seen = kernel.snapshot()
    if job.status == "ok":
        return "ok", None
    if run.cut_short_as:
        return run.cut_short_as, None
    if not job.done.is_set():
        return "error", _error("Timeout", f"The run took more than {run.timeout:g} s.") | {
            "cell": job.current
        }
    error = job.error or _error("Aborted", seen.detail or "The kernel was interrupted.")
    was_lost = error["ename"] == "KernelLost" or (job.status == "aborted" and seen.reason is Reason.LOST)
    return "lost" if was_lost else "error", error | {"cell": job.failed}


def _error(name: str, text: str) -> Json:
    return {"ename": name, "evalue": text, "traceback": []}


def _serialize(notebook: Json) -> bytes:
    return ipynb.serialize(ipynb.with_ids_as_its_version_has_them(notebook))


def _kernel_named_in(notebook: Json) -> str | None:
    spec = notebook["metadata"].get("kernelspec")
    return str(spec.get("name") or "") if isinstance(spec, dict) else None
