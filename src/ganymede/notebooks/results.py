"""What a notebook that was run as a program gives back: its results, and whether it failed."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress

from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

_OURS = "application/vnd.ganymede.result+json"
_SCRAP = "application/scrapbook.scrap"
_RECORD = "application/papermill.record+"  # What papermill wrote before there was scrapbook.
_DEEPEST = jsontext.DEPTH_LIMIT - 10


def results_of(notebook: Json) -> Json:
    """The last value given to a name wins."""
    return {name: value for _, output in _outputs(notebook) for name, value in _results_in(output)}


def has_result(output: Json) -> bool:
    data = output.get("data")
    return isinstance(data, dict) and any(kind.startswith((_OURS, _SCRAP, _RECORD)) for kind in data)


def is_clean_exit(error: Json) -> bool:
    """It ends a run early, and well."""
    return error.get("ename") == "SystemExit" and error.get("evalue") in ("", "0")


def first_error(notebook: Json, tolerated: Collection[str]) -> Json | None:
    """A cell can show an error and still end well, as `%run` does. As in papermill, that fails a run."""
    for cell_id, output in _outputs(notebook):
        if output["output_type"] == "error" and cell_id not in tolerated and not is_clean_exit(output):
            return {key: output[key] for key in ("ename", "evalue", "traceback")} | {"cell": cell_id}
    return None


def _outputs(notebook: Json) -> Iterator[tuple[str, Json]]:
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            yield from ((cell["id"], output) for output in cell["outputs"])


def _results_in(output: Json) -> Iterator[tuple[str, object]]:
    for kind, payload in output.get("data", {}).items():
        if not isinstance(payload, dict):
            continue
        name = payload.get("name")
        if kind.startswith(_RECORD):
            yield from ((key, _decoded(data, kind.removeprefix(_RECORD))) for key, data in payload.items())
        elif kind == _OURS and isinstance(name, str) and "value" in payload:
            yield name, payload["value"]
        elif kind.startswith(_SCRAP) and isinstance(name, str) and "data" in payload:
            yield name, _decoded(payload["data"], payload.get("encoder", "json"))


def _decoded(data: object, encoder: object) -> object:
    """As scrapbook's encoder of that name would. One whose values are not JSON is left to the reader."""
    if encoder == "text":
        return str(data)
    if encoder != "json":
        return {"encoder": encoder, "data": data}
    with suppress(TypeError, ValueError, RecursionError):
        jsontext.dump(value := json.loads(data))  # type: ignore[arg-type]
        if jsontext.cut_to_depth(value, _DEEPEST) is value:
            return value
    return data
