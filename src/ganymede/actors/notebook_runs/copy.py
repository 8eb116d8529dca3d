"""The copy of a notebook that a run writes into, with the record of each cell that papermill keeps."""

from collections.abc import Callable, Sequence

import trio

from ganymede.actors.execution.handle import ScratchNotebook
from ganymede.notebooks.edits import Begin, Edit, Mark
from ganymede.notebooks.widget_state import WidgetState
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp


class RunCopy(ScratchNotebook):
    def __init__(self, content: Json, now: Callable[[], float]) -> None:
        super().__init__(content)
        self.widgets = WidgetState()
        self.changed = trio.Event()
        self._now = now
        self._started = now()
        self._began: dict[str, float] = {}
        self._ended: dict[str, float] = {}

    async def apply(self, edits: Sequence[Edit]) -> None:
        await super().apply(edits)
        for edit in edits:
            if isinstance(edit, Begin):
                self._began[edit.cell_id] = self._now()
            elif isinstance(edit, Mark) and not edit.is_running and edit.cell_id in self._began:
                self._ended[edit.cell_id] = self._now()
        self.changed.set()

    def record(self, language_info: Json, is_ok: bool | None = None, failed: str | None = None) -> Json:
        """`is_ok` is None while the run goes on, and `failed` is the cell that ended it."""
        self.changed = trio.Event()
        content, cells = self.content(), []
        for cell in content["cells"]:
            began, ended = self._began.get(cell["id"]), self._ended.get(cell["id"])
            status = "failed" if cell["id"] == failed else "completed" if ended else "running"
            times = _times(began, ended) | {"exception": began and cell["id"] == failed}
            is_pending = not began and (cell["cell_type"] == "code" or not is_ok)
            record = times | {"status": "pending" if is_pending else status if began else "completed"}
            cells.append(cell | {"metadata": cell["metadata"] | {"papermill": record}})
        whole = _times(self._started, None if is_ok is None else self._now())
        metadata = content["metadata"] | self.widgets.metadata()
        metadata["papermill"] = metadata.get("papermill", {}) | whole | {"exception": is_ok is False or None}
        if language_info:
            metadata["language_info"] = language_info
        return content | {"cells": cells, "metadata": metadata}


def _times(began: float | None, ended: float | None) -> Json:
    return {
        "start_time": began and timestamp(began),
        "end_time": ended and timestamp(ended),
        "duration": round(ended - began, 6) if began and ended else None,
    }
