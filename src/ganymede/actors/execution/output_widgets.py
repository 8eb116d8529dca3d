"""ipywidgets' Output, as in `with out:` and `interact`, for cells that the server runs.

A page captures such output only for requests that it sent itself. For ours, we do it, and tell the
kernel what the widget now holds; the kernel passes that on to every page.
"""

from attrs import Factory, define

from ganymede.notebooks.outputs import OutputArea
from ganymede.notebooks.plain import PlainOutputs
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message


@define(eq=False)
class _Widget:
    comm_id: str
    area: OutputArea = Factory(OutputArea)
    outputs: PlainOutputs = Factory(PlainOutputs)
    size: int = 0


class OutputWidgets:
    def __init__(self, size_limit: int) -> None:
        self._size_limit = size_limit
        self._widgets: dict[str, _Widget] = {}
        self._capturing: dict[_Widget, str] = {}
        self._changed: dict[_Widget, None] = {}

    def notice(self, comm: Message) -> None:
        if comm.msg_type == "comm_open" and b"OutputModel" not in comm.content:
            return
        if comm.msg_type != "comm_open" and not self._widgets:
            return
        content = comm.read_content()
        comm_id, data = str(content.get("comm_id")), content.get("data")
        state = data["state"] if isinstance(data, dict) and isinstance(data.get("state"), dict) else {}
        if comm.msg_type == "comm_open" and state.get("_model_name") == "OutputModel":
            self._widgets[comm_id] = _Widget(comm_id)
        if not (widget := self._widgets.get(comm_id)):
            return
        if comm.msg_type == "comm_close":
            del self._widgets[comm_id]
        if (
            isinstance(data, dict)
            and data.get("method") != "echo_update"
            and isinstance(state.get("outputs"), list)
        ):
            widget.area, widget.outputs = OutputArea(), PlainOutputs(state["outputs"])
        if "msg_id" in state or comm.msg_type == "comm_close":
            self._capturing.pop(widget, None)
            if isinstance(state.get("msg_id"), str) and state["msg_id"]:
                self._capturing[widget] = state["msg_id"]

    def capture(self, output: Message) -> bool:
        """The innermost `with` takes it."""
        widget = next((w for w in reversed(self._capturing) if self._capturing[w] == output.parent_id), None)
        if widget:
            widget.size = 0 if output.msg_type == "clear_output" else widget.size + len(output.content)
            if widget.size <= self._size_limit:
                widget.area.add(widget.outputs, output.msg_type, output.read_content())
                self._changed[widget] = None
        return widget is not None

    def take_updates(self) -> list[Json]:
        """The contents of comm messages. A busy kernel would only queue them, so take them as a cell ends."""
        changed, self._changed = self._changed, {}
        return [
            {
                "comm_id": w.comm_id,
                "data": {"method": "update", "state": {"outputs": w.outputs.read()}, "buffer_paths": []},
            }
            for w in changed
        ]
