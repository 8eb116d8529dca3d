"""Someone who runs cells through the server's execute queue, and restores them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import trio

from ganymede.actors.execution import handle as execution
from ganymede.actors.handles import Actors
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.rooms.handle import AddCell, Lease, ListRunning
from ganymede.errors import Refusal, Unavailable
from ganymede.notebooks import ipynb
from ganymede.sim.history import History, Saw
from ganymede.sim.kernels.client import THINK_SECS


class NotebookUser:
    """Each cell is new, and its source ends in its id, so that the app's record shows which one ran."""

    def __init__(self, actors: Actors, history: History, numbers: Iterator[int]) -> None:
        self._rooms = actors.rooms
        self._ask = actors.execution.ask
        self._history = history
        self._numbers = numbers
        self._open: dict[str, Lease] = {}

    async def run_cells(self, kernel: KernelHandle, path: str, kinds: Sequence[str]) -> None:
        ids = [f"c{next(self._numbers)}" for _ in kinds]
        async with self._rooms.leased("notebook", path) as self._open[path]:
            for cell_id, kind in zip(ids, kinds, strict=True):
                await self._open[path].room.ask(
                    AddCell(ipynb.new_cell(cell_id, "code", f"{kind} {cell_id}"), None)
                )
        await self._follow(kernel, await self._ask(execution.RunCells(kernel, path, ids)))

    async def restore(self, kernel: KernelHandle) -> None:
        await self._follow(kernel, await self._ask(execution.RunRestore(kernel)))

    async def cancel_one(self, kernel: KernelHandle) -> None:
        if jobs := await self._ask(execution.ListJobs(kernel.id)):
            self._history.note(Saw.CANCEL, kernel.id, id=jobs[-1].id)
            await self._ask(execution.CancelJob(kernel.id, jobs[-1].id))

    async def look_for_marks(self) -> None:
        for lease in self._open.values():
            with suppress(Unavailable):
                if marked := await lease.room.ask(ListRunning()):
                    self._history.note(Saw.MARKED, what=" ".join(marked))

    async def _follow(self, kernel: KernelHandle, handle: execution.JobHandle) -> None:
        job = handle.snapshot()
        cells, reason = " ".join(cell.id for cell in job.cells), "restore" if job.is_restore else ""
        self._history.note(Saw.JOB, kernel.id, id=job.id, what=cells, reason=reason)
        may_prompt = job.is_restore or any(cell.source.startswith("input") for cell in job.cells)
        while may_prompt and not handle.snapshot().has_ended:
            with trio.move_on_after(5 * THINK_SECS):
                await handle.wait()
            if handle.snapshot().prompt:
                with suppress(Refusal):
                    await self._ask(execution.AnswerPrompt(kernel, ""))
        job = await handle.wait()
        self._history.note(Saw.JOB_END, kernel.id, id=job.id, what=job.status, number=len(job.ran))
