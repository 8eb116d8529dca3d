"""How parameters go into a notebook that is run as a program: by papermill's rules."""

import json
import re

from attrs import frozen

from ganymede.errors import BadInput, TooLarge
from ganymede.notebooks import ipynb, marks
from ganymede.notebooks.assignments import LANGUAGES
from ganymede.protocol.jsontext import Json

VARIABLE = "GANYMEDE_PARAMS"
PARAMS_LIMIT = 100_000  # Linux allows an environment variable 128 KiB.


@frozen
class Prepared:
    notebook: Json
    warnings: list[str]


def as_variable(params: Json) -> str:
    if len(text := json.dumps(params)) > PARAMS_LIMIT:
        raise TooLarge(f"The parameters are over {PARAMS_LIMIT} bytes of JSON. Pass a file's path instead.")
    return text


def prepare(notebook: Json, params: Json, language: str) -> Prepared:
    """A copy with nothing left of earlier runs, and with a cell that sets the parameters."""
    cells = [
        _unrun(cell)
        for cell in notebook["cells"]
        if not has_tag(cell["metadata"], "papermill-error-cell-tag")
    ]
    warnings = _inject(cells, params, language) if params else []
    metadata = {key: value for key, value in notebook["metadata"].items() if key != "widgets"}
    metadata["papermill"] = {"default_parameters": {}, "environment_variables": {}, "parameters": params}
    return Prepared(ipynb.with_ids(notebook | {"cells": cells, "metadata": metadata}), warnings)


def tagged(notebook: Json, tag: str) -> frozenset[str]:
    return frozenset(cell["id"] for cell in notebook["cells"] if has_tag(cell["metadata"], tag))


def has_tag(metadata: Json, tag: str) -> bool:
    return isinstance(tags := metadata.get("tags"), list) and tag in tags


def _unrun(cell: Json) -> Json:
    cell = marks.unmarked(cell)
    cell["metadata"].pop("papermill", None)
    return cell | ({"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else {})


def _inject(cells: list[Json], params: Json, language_name: str) -> list[str]:
    injected, defaults = (
        next((position for position, cell in enumerate(cells) if has_tag(cell["metadata"], tag)), None)
        for tag in ("injected-parameters", "parameters")
    )
    is_tagged = injected is not None or defaults is not None
    if not is_tagged and any(cell["cell_type"] == "code" and VARIABLE in cell["source"] for cell in cells):
        return []  # It takes them as data, and a variable named `id` or `list` would only harm it.
    language = LANGUAGES.get(language_name.lower())
    if is_tagged and not language:
        raise BadInput(
            f"The notebook has a cell tagged `parameters`, and Ganymede cannot write parameters in the"
            f" kernel's language, {language_name!r}. Remove the tag, and read them from {VARIABLE}."
        )
    assigned = {name: value for name, value in params.items() if language and language.is_name(name)}
    left_out = [name for name in params if name not in assigned]
    if is_tagged and left_out:
        raise BadInput(f"The parameter {left_out[0]!r} is not a name that {language_name} can assign to.")
    declared = set() if defaults is None else set(re.findall(r"#.*|\w+", cells[defaults]["source"]))
    if language and assigned:
        cell = ipynb.new_cell("injected-parameters", "code", language.cell_source(assigned))
        cell["metadata"]["tags"] = ["injected-parameters"]
        if injected is not None:
            cells[injected] = cell
        else:
            cells.insert(0 if defaults is None else defaults + 1, cell)
    return [
        f"No cell tagged `parameters` has {name!r}, so the notebook may ignore it or set it again."
        for name in assigned
        if not declared.issuperset(re.findall(r"\w+", name))
    ] + [f"The parameter {name!r} is set only in {VARIABLE}." for name in left_out]
