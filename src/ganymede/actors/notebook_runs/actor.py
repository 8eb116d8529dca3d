"""Knows which notebook runs are unfinished. Each has a task, and all else about them is in the ledger."""

import math
import posixpath
from collections.abc import Callable
from functools import partial
from typing import assert_never

import trio

from ganymede.actors.files.handle import Files, ReadBytes
from ganymede.actors.kernel.handle import Place
from ganymede.actors.notebook_runs import handle as h
from ganymede.actors.notebook_runs.task import NotebookRun, Services, serialize
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.actors.runtime.spawn import answer_later, spawn
from ganymede.errors import Conflict, Unavailable
from ganymede.notebooks import ipynb, parameters
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.storage.drafts import digest_of

RUNS_QUEUED = 10_000


@mail_class
class _Recorded(Ask[None]):
    run_id: str
    spec: Kernelspec
    place: Place
    timeout: float


@mail_class
class _Ended:
    run_id: str


_Mail = h.ToNotebookRuns | _Recorded | _Ended


class NotebookRunsActor:
    def __init__(self, services: Services, files: Files, new_id: Callable[[], str]) -> None:
        self._services = services
        self._ledger = services.storage.ledger
        self._files = files
        self._new_id = new_id
        self._mailbox = Mailbox[_Mail]()
        self._unfinished: dict[str, NotebookRun] = {}
        self._is_stopping = False
        self.handle = h.NotebookRuns(self._mailbox)

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: _Mail) -> None:
        nursery, in_ledger = self._nursery, self._services.in_ledger
        match mail:
            case h.Submit():
                if len(self._unfinished) >= RUNS_QUEUED:
                    raise Unavailable(f"{RUNS_QUEUED} runs are queued.")
                answer_later(nursery, mail.answer, partial(self._submit, mail))
            case h.Find():
                answer_later(nursery, mail.answer, partial(self._find, mail.run_id))
            case h.FindUnfinished():
                found = self._unfinished.get(mail.run_id)
                mail.answer.give(h.Unfinished(found.eventual_job, found.ended) if found else None)
            case h.ListPage():
                answer_later(
                    nursery, mail.answer, partial(in_ledger, self._ledger.page, mail.limit, mail.before)
                )
            case h.ReadCopy():
                answer_later(nursery, mail.answer, partial(in_ledger, self._ledger.copy, mail.run_id))
            case h.Cancel() if run := self._unfinished.get(mail.run_id):
                run.cut_short("cancelled")
                answer_later(nursery, mail.answer, run.ended.wait)
            case h.Cancel():
                answer_later(nursery, mail.answer, partial(self._check_ended, mail.run_id))
            case h.SuspendRuns():
                self._services.stopwatch.set_running(not mail.is_suspended)
                mail.answer.give(None)
            case h.RecordRuns():
                answer_later(nursery, mail.answer, partial(_record, list(self._unfinished.values())))
            case h.InterruptAll():
                self._is_stopping = True
                for unfinished in self._unfinished.values():
                    unfinished.cut_short("interrupted")
                mail.answer.give(None)
            case h.Drain():
                answer_later(nursery, mail.answer, partial(_wait_for, list(self._unfinished.values())))
            case _Recorded():
                self._start(mail)
            case _Ended():
                self._unfinished.pop(mail.run_id).note_end()
            case _:
                assert_never(mail)

    def _start(self, mail: _Recorded) -> None:
        run = NotebookRun(self._services, mail.run_id, mail.spec, mail.place, mail.timeout)
        self._unfinished[run.id] = run
        if self._is_stopping:
            run.cut_short("interrupted")
        spawn(self._nursery, f"Notebook run {run.id}", partial(self._watch, run))
        mail.answer.give(None)

    # Child tasks

    async def _watch(self, run: NotebookRun) -> None:
        try:
            await run.live()
        finally:
            await self._mailbox.tell(_Ended(run.id))

    async def _submit(self, mail: h.Submit) -> Json:
        storage, path, params = self._services.storage, mail.path, mail.params
        env = {
            parameters.VARIABLE: parameters.as_variable(params),
            "JPY_SESSION_NAME": str(storage.root.folder / path),
        }
        data = await self._files.ask(ReadBytes(path))
        notebook, digest = await storage.work_threads.run(lambda: (ipynb.parse(data, path), digest_of(data)))
        spec = await self._services.kernels.specs.find(mail.kernel_name or _kernel_named_in(notebook))
        prepared = await storage.work_threads.run(parameters.prepare, notebook, params, spec.language)
        copy = await storage.work_threads.run(serialize, prepared.notebook)
        run_id = self._new_id()
        await self._services.in_ledger(self._ledger.add, run_id, path, digest, spec.name, params, copy)
        # The kernel is not the notebook's own, so that its end leaves that notebook's Restore plan alone.
        place = Place(str(mail.folder or posixpath.dirname(path)), env=env)
        await self._mailbox.ask(_Recorded(run_id, spec, place, mail.timeout or math.inf))
        return {"id": run_id, "warnings": prepared.warnings}

    async def _find(self, run_id: str) -> Json:
        model = await self._services.in_ledger(self._ledger.find, run_id)
        if (run := self._unfinished.get(run_id)) and run.job and model["status"] == "running":
            job = run.job.snapshot()
            model["progress"] = {"done": job.steps_run, "total": job.total}
        return model

    async def _check_ended(self, run_id: str) -> None:
        if (await self._find(run_id))["status"] in ("queued", "running"):
            raise Conflict("Another process has this run, and only it can cancel it.")


async def _record(runs: list[NotebookRun]) -> bool:
    return all([await run.record() for run in runs])


async def _wait_for(runs: list[NotebookRun]) -> None:
    for run in runs:
        await run.ended.wait()


def _kernel_named_in(notebook: Json) -> str | None:
    spec = notebook["metadata"].get("kernelspec")
    return str(spec.get("name") or "") if isinstance(spec, dict) else None
