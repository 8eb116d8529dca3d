"""One cell in a Yjs document, in the layout that JupyterLab expects."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from attrs import define
from pycrdt import Array, Map, Text

from ganymede.notebooks import ywire, ywrite
from ganymede.notebooks.crdt.text import set_text
from ganymede.notebooks.yvalues import editable_text, into_y, valid_text
from ganymede.protocol.jsontext import Json

WALKED_OUTPUTS = 100


class Makers(NamedTuple):
    text: Callable[[str], object]
    map: Callable[[Json], object]
    array: Callable[[list[Any]], object]


FOR_PYCRDT = Makers(Text, Map, Array)
FOR_AN_UPDATE = Makers(ywrite.NewText, ywrite.NewMap, ywrite.NewArray)


@define(eq=False)
class Slot:
    """What is known of the cell at one position, so that it need not be looked up or read again."""

    id: str
    content: Json | None
    """As it was when last read or written."""
    shared: Map[Any] | None = None
    is_running: bool = False
    is_disturbed: bool = True
    last_output: bytes | None = None
    """Its id in Yjs, if it is known."""
    earlier_sources: tuple[str, ...] = ()
    """What it held each time that a client made it anew, the latest last."""


def read(shared: Map[Any] | Array[Any]) -> Any:
    """Many times faster than to_py, and it gives only what JSON can hold."""
    return json.loads(str(shared))


def new_cell(cell: Json, is_running: bool, new: Makers = FOR_PYCRDT) -> Any:
    parts = into_y(_other_keys(cell))
    parts |= {
        "source": new.text(editable_text(cell["source"])),
        "metadata": new.map(into_y(cell["metadata"])),
    }
    if cell["cell_type"] == "code":
        parts["outputs"] = new.array([_new_output(output, new) for output in cell["outputs"]])
        parts["execution_state"] = "running" if is_running else "idle"
    return new.map(parts)


def has_layout(shared: Map[Any], cell_type: str) -> bool:
    if not (isinstance(shared.get("source"), Text) and isinstance(shared.get("metadata"), Map)):
        return False
    return cell_type != "code" or isinstance(shared.get("outputs"), Array)


def write_cell(shared: Map[Any], cell: Json, current: Json) -> bool:
    """Changes only what differs from `current`. Returns whether that included the outputs."""
    if cell["source"] != current.get("source"):
        set_text(shared["source"], cell["source"])
    write_keys(shared["metadata"], cell["metadata"], current["metadata"])
    write_keys(shared, _other_keys(cell), _other_keys(current))
    if cell["cell_type"] != "code" or not _differ(cell["outputs"], current["outputs"]):
        return False
    _replace_outputs(shared["outputs"], 0, cell["outputs"])
    return True


def write_keys(shared: Map[Any], wanted: Json, current: Json) -> None:
    for key in sorted(current.keys() - wanted.keys()):
        shared.pop(valid_text(key), None)
    for key, value in wanted.items():
        if key not in current or _differ(current[key], value):
            shared[valid_text(key)] = into_y(value)


class SharedOutputs:
    def __init__(self, outputs: Array[Any], slot: Slot, appender: ywrite.Appender) -> None:
        self._outputs = outputs
        self._appender = appender
        self._slot = slot

    def __len__(self) -> int:
        return len(self._outputs)

    def read(self, start: int = 0) -> list[Json]:
        outputs: list[Json] = read(self._outputs)[start:]
        return outputs

    def replace_from(self, start: int, outputs: Sequence[Json]) -> None:
        slot, left = self._slot, self._slot.last_output
        slot.last_output = None
        if start != len(self) or start < WALKED_OUTPUTS:
            _replace_outputs(self._outputs, start, outputs)
            return
        if slot.is_disturbed or not left:
            last = self._outputs.sticky_index(start - 1).to_json()["item"]
            left = ywire.pack(last["client"], last["clock"])
        for output in outputs:
            update, left = self._appender.append(left, _new_output(output, FOR_AN_UPDATE))
            self._outputs.doc.apply_update(update)
        slot.last_output = left

    def update(self, position: int, keys: Json) -> None:
        if isinstance(output := self._outputs[position], Map):
            output.update(into_y(keys))
        else:  # A client wrote it as plain JSON. JupyterLab appends what is inserted, so the rest follows.
            self.replace_from(position, [output | keys, *self.read(position + 1)])

    def rewrite_stream_end(self, old_end: str, new_end: str) -> None:
        last = self._outputs[-1]
        if not (isinstance(last, Map) and isinstance(last.get("text"), Text)):
            self.replace_from(len(self) - 1, self.read(len(self) - 1))  # A client wrote it as plain JSON.
            last = self._outputs[-1]
        text: Text = last["text"]
        if old_end:
            del text[len(text) - len(valid_text(old_end).encode()) :]
        text += valid_text(new_end)

    def take_disturbance(self) -> bool:
        was_disturbed, self._slot.is_disturbed = self._slot.is_disturbed, False
        if was_disturbed:
            self._slot.last_output = None
        return was_disturbed


def _differ(this: Any, that: Any) -> bool:
    return bool(this != that and into_y(this) != into_y(that))


def _other_keys(cell: Json) -> Json:
    shared_keys = ("source", "metadata", "outputs") if cell["cell_type"] == "code" else ("source", "metadata")
    return {
        key: value
        for key, value in cell.items()
        if key not in shared_keys and (key, value) != ("attachments", {})
    }


def _new_output(output: Json, new: Makers = FOR_PYCRDT) -> Any:
    output = into_y(output)
    return new.map(
        output | {"text": new.text(output["text"])} if output["output_type"] == "stream" else output
    )


def _replace_outputs(shared: Array[Any], start: int, outputs: Sequence[Json]) -> None:
    if start < len(shared):
        del shared[start:]
    for position, output in enumerate(outputs, start):
        shared.insert(position, _new_output(output))
