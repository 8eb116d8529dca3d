"""The state of a kernel's widgets, as a notebook's metadata holds it for viewers that have no kernel."""

import base64
from collections.abc import Sequence

from ganymede.protocol.jsontext import Json

WIDGET_STATE = "application/vnd.jupyter.widget-state+json"


class WidgetState:
    def __init__(self) -> None:
        self._states: dict[str, Json] = {}
        self._buffers: dict[str, dict[str, Json]] = {}

    def follow(self, comm: Json, buffers: Sequence[bytes | memoryview]) -> None:
        comm_id, data = str(comm.get("comm_id")), comm.get("data")
        if not isinstance(data, dict) or not isinstance(state := data.get("state"), dict):
            return
        # An echo repeats what we told the kernel, and may arrive after something newer.
        if data.get("method") == "echo_update" or (
            comm_id not in self._states and "_model_name" not in state
        ):
            return
        self._states[comm_id] = self._states.get(comm_id, {}) | state
        paths = data.get("buffer_paths")
        for path, buffer in zip(paths if isinstance(paths, list) else (), buffers, strict=False):
            encoded = {"data": base64.b64encode(buffer).decode(), "encoding": "base64", "path": path}
            self._buffers.setdefault(comm_id, {})[repr(path)] = encoded

    def metadata(self) -> Json:
        models = {
            comm_id: {
                key: state.get(f"_{key}") for key in ("model_name", "model_module", "model_module_version")
            }
            | {"state": state}
            | ({"buffers": list(self._buffers[comm_id].values())} if comm_id in self._buffers else {})
            for comm_id, state in self._states.items()
        }
        saved = {"state": models, "version_major": 2, "version_minor": 0}
        return {"widgets": {WIDGET_STATE: saved}} if models else {}
