"""ipywidgets' Output, as in `with out:` and `interact`, for cells that the server runs.

A page captures such output only for requests that it sent itself, such as a button's click. We capture for
every request, so that ours and the pages' add up, and say what a widget holds whenever ours had a part in it.
Clients are told at once. The kernel is told only between cells, since a busy one would just queue it.
"""

import math

from attrs import Factory, define

from ganymede.notebooks.outputs import OutputArea, has_script
from ganymede.notebooks.plain import PlainOutputs
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message

SHOW_EVERY_SECS = 0.05
SHOWN_BYTES_PER_SEC = 2**20
"""A widget can only be sent whole, so a large one is sent less often."""
SHARED_FOR_SECS = 2.0
"""For so long after our last update, a page may have written over it."""


@define(eq=False)
class _Widget:
    comm_id: str
    area: OutputArea = Factory(OutputArea)
    outputs: PlainOutputs = Factory(PlainOutputs)
    in_kernel: list[Json] = Factory(list)
    size: int = 0
    has_new_script: bool = False
    shown_at: float = -math.inf

    @property
    def due_at(self) -> float:
        return self.shown_at + max(SHOW_EVERY_SECS, self.size / SHOWN_BYTES_PER_SEC)

    def follow_kernel(self, outputs: list[Json], size: int) -> None:
        """Its `append_stdout` adds to its own copy, which lacks what we have yet to tell it."""
        if len(outputs) > (known := len(self.in_kernel)) and outputs[:known] == self.in_kernel:
            self.outputs.replace_from(len(self.outputs), outputs[known:])
        else:
            self.area, self.outputs = OutputArea(), PlainOutputs(outputs)
        self.size = max(size, self.size if len(self.outputs) > len(outputs) else 0)

    def update(self) -> Json:
        data = {"method": "update", "state": {"outputs": self.outputs.read()}, "buffer_paths": []}
        return {"comm_id": self.comm_id, "data": data}


class OutputWidgets:
    def __init__(self, size_limit: int) -> None:
        self._size_limit = size_limit
        self._widgets: dict[str, _Widget] = {}
        self._capturing: dict[_Widget, str] = {}
        self._unshown: dict[_Widget, None] = {}
        self._untold: dict[_Widget, None] = {}

    @property
    def next_due(self) -> float:
        return min((widget.due_at for widget in self._unshown), default=math.inf)

    def notice(self, comm: Message, now: float) -> None:
        if not (self._widgets or b"OutputModel" in comm.content):
            return
        content = comm.read_content()
        comm_id, data = str(content.get("comm_id")), content.get("data")
        data = data if isinstance(data, dict) else {}
        state = data["state"] if isinstance(data.get("state"), dict) else {}
        if comm.msg_type == "comm_open" and state.get("_model_name") == "OutputModel":
            self._widgets[comm_id] = _Widget(comm_id)
        if not (widget := self._widgets.get(comm_id)):
            return
        if comm.msg_type == "comm_close":
            del self._widgets[comm_id]
            for table in (self._capturing, self._unshown, self._untold):
                table.pop(widget, None)
        if isinstance(outputs := state.get("outputs"), list):
            if data.get("method") != "echo_update":
                widget.follow_kernel(outputs, len(comm.content))
            widget.in_kernel = outputs
            # An echo, or the kernel's own change, may have crossed with our update and undone it somewhere.
            is_shared = now < widget.due_at + SHARED_FOR_SECS or widget in self._untold
            if is_shared and (data.get("method") != "echo_update" or outputs != widget.outputs.read()):
                self._unshown[widget] = None
        if "msg_id" in state:
            self._capturing.pop(widget, None)
            if isinstance(state["msg_id"], str) and state["msg_id"]:
                self._capturing[widget] = state["msg_id"]

    def capture(self, output: Message, is_ours: bool, now: float) -> bool:
        """The innermost `with` takes it."""
        if not self._capturing:
            return False
        widget = next((w for w in reversed(self._capturing) if self._capturing[w] == output.parent_id), None)
        if widget:
            widget.size = 0 if output.msg_type == "clear_output" else widget.size + len(output.content)
            if widget.size <= self._size_limit:
                widget.area.add(widget.outputs, output.msg_type, content := output.read_content())
                widget.has_new_script |= has_script(content)
                if is_ours or now < widget.due_at + SHARED_FOR_SECS:
                    self._unshown[widget] = None
        return widget is not None

    def take_for_clients(self, now: float, *, even_early: bool) -> list[Json]:
        """The contents of comm messages."""
        due = [
            widget for widget in self._unshown if even_early or widget.has_new_script or widget.due_at <= now
        ]
        for widget in due:
            del self._unshown[widget]
            widget.shown_at, widget.has_new_script, self._untold[widget] = now, False, None
        return [widget.update() for widget in due]

    def take_for_kernel(self) -> list[Json]:
        untold, self._untold = self._untold, {}
        return [widget.update() for widget in untold]
