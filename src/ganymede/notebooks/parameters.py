"""A notebook as a program: how parameters go in, and how results come out."""

import json
import keyword

from ganymede.errors import BadInput, TooLarge
from ganymede.notebooks import ipynb, marks
from ganymede.protocol.jsontext import Json

PARAMS_LIMIT = 100_000  # Linux allows an environment variable 128 KiB.

_VALUE_KEYS = {
    "application/vnd.ganymede.result+json": "value",
    "application/scrapbook.scrap.json+json": "data",
}


def as_variable(params: Json) -> str:
    if len(text := json.dumps(params)) > PARAMS_LIMIT:
        raise TooLarge(f"The parameters are over {PARAMS_LIMIT} bytes of JSON. Pass a file's path instead.")
    return text


def prepare(notebook: Json, params: Json, language: str) -> Json:
    """A copy with no outputs and, as papermill does it, a Python cell that sets the parameters."""
    cells: list[Json] = [
        marks.unmarked(cell)
        | ({"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else {})
        for cell in notebook["cells"]
    ]
    injected, defaults = (
        next(iter(_positions(cells, tag)), None) for tag in ("injected-parameters", "parameters")
    )
    if params and language.lower() == "python":
        if injected is not None:
            cells[injected] = _parameters_cell(params)
        elif defaults is not None:
            cells.insert(defaults + 1, _parameters_cell(params))
    return ipynb.with_ids(notebook | {"cells": cells})


def tagged(notebook: Json, tag: str) -> frozenset[str]:
    return frozenset(notebook["cells"][position]["id"] for position in _positions(notebook["cells"], tag))


def results_of(notebook: Json) -> Json:
    """The last value given to a name wins."""
    results = {}
    for output in (
        output for cell in notebook["cells"] if cell["cell_type"] == "code" for output in cell["outputs"]
    ):
        for mime_type, key in _VALUE_KEYS.items():
            result = output.get("data", {}).get(mime_type)
            if isinstance(result, dict) and isinstance(result.get("name"), str) and key in result:
                results[result["name"]] = result[key]
    return results


def _positions(cells: list[Json], tag: str) -> list[int]:
    tags = (cell["metadata"].get("tags") for cell in cells)
    return [position for position, found in enumerate(tags) if isinstance(found, list) and tag in found]


def _parameters_cell(params: Json) -> Json:
    for name in params:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise BadInput(f"The parameter {name!r} is not a name that Python can assign to.")
    # The repr of a JSON value is a literal, on one line.
    source = "# Parameters\n" + "".join(f"{name} = {value!r}\n" for name, value in params.items())
    return ipynb.new_cell("injected-parameters", "code", source) | {
        "metadata": {"tags": ["injected-parameters"]}
    }
