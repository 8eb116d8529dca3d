"""The state of a kernel's widgets, as a notebook's metadata holds it for viewers that have no kernel."""

import base64
from collections.abc import Iterable, Sequence

from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Buffer

WIDGET_STATE = "application/vnd.jupyter.widget-state+json"


class WidgetState:
    def __init__(self) -> None:
        self._states: dict[str, Json] = {}
        self._changed: dict[str, None] = {}
        self._buffers: dict[str, dict[str, Json]] = {}

    def follow(self, comm: Json, buffers: Sequence[Buffer]) -> None:
        comm_id, data = str(comm.get("comm_id")), comm.get("data")
        if not isinstance(data, dict) or not isinstance(state := data.get("state"), dict):
            return
        if comm_id not in self._states and "_model_name" not in state:
            return
        self._changed[comm_id] = None
        self._states[comm_id] = self._states.get(comm_id, {}) | state
        paths = data.get("buffer_paths")
        for path, buffer in zip(paths if isinstance(paths, list) else (), buffers, strict=False):
            encoded = {"data": base64.b64encode(buffer).decode(), "encoding": "base64", "path": path}
            self._buffers.setdefault(comm_id, {})[repr(path)] = encoded

    def metadata(self) -> Json:
        return {"widgets": with_models(None, self._models(self._states))} if self._states else {}

    def take_changed(self) -> Json:
        changed, self._changed = self._changed, {}
        return self._models(changed)

    def _models(self, comm_ids: Iterable[str]) -> Json:
        return {
            comm_id: {
                key: self._states[comm_id].get(f"_{key}")
                for key in ("model_name", "model_module", "model_module_version")
            }
            | {"state": self._states[comm_id]}
            | ({"buffers": list(self._buffers[comm_id].values())} if comm_id in self._buffers else {})
            for comm_id in comm_ids
        }


def with_models(saved: object, models: Json) -> Json:
    """What a notebook's `metadata.widgets` becomes with these in it."""
    for key in (WIDGET_STATE, "state"):
        saved = saved.get(key) if isinstance(saved, dict) else None
    state = (saved if isinstance(saved, dict) else {}) | models
    return {WIDGET_STATE: {"state": state, "version_major": 2, "version_minor": 0}}
