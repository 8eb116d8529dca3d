"""Tells the restore actor what a kernel runs, for which notebook, and how each of its runs ends."""

from ganymede.actors.kernel.relay.recorder import Recorder
from ganymede.actors.kernel.relay.server_messages import Failure
from ganymede.actors.restore import handle as h
from ganymede.protocol.kernelspec import Kernelspec


class Reporter:
    def __init__(self, restore: h.Restore, kernel_id: str, spec: Kernelspec, notebook: str | None) -> None:
        self.recorder = Recorder(spec.language.lower())
        self.recorder.has_notebook = notebook is not None
        self._restore = restore
        self._has_adopted_work_ended = False
        self._kernel = h.Kernel(kernel_id, spec.name, notebook)

    @property
    def notebook(self) -> str | None:
        return self._kernel.notebook

    def work_for(self, notebook: str | None) -> None:
        self._kernel = self._kernel._replace(notebook=notebook)
        self.recorder.has_notebook = notebook is not None

    async def move_to(self, notebook: str | None) -> None:
        """Its history goes with it."""
        if notebook:
            await self._restore.tell(h.KernelMoved(self._kernel, notebook))
        self.work_for(notebook)

    def note_adopted_work_ended(self) -> None:
        self._has_adopted_work_ended = True

    async def report_steps(self) -> None:
        if self._has_adopted_work_ended:
            self._has_adopted_work_ended = False
            await self._restore.tell(h.AdoptedWorkEnded(self._kernel))
        if news := self.recorder.take_news():
            await self._restore.tell(h.Ran(self._kernel, news))

    async def report_end(self, reason: str, failure: Failure, *, is_last: bool = False) -> None:
        if reason == "requested":
            self.recorder.mute()
        await self.report_steps()
        await self._restore.tell(h.RunOver(self._kernel, reason, failure.text, failure.last_lines, is_last))
