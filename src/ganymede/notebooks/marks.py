"""Marks of trust. In memory each code cell carries `metadata.trusted`. A file never does."""

from ganymede.notebooks import ipynb
from ganymede.protocol.jsontext import Json

_HARMLESS_KEYS = {"output_type", "execution_count", "metadata"}


def with_marks(notebook: Json, trusted: bool) -> Json:
    return notebook | {"cells": [marked(cell, trusted) for cell in notebook["cells"]]}


def marked(cell: Json, trusted: bool) -> Json:
    if cell["cell_type"] != "code":
        return unmarked(cell)
    return cell | {"metadata": cell["metadata"] | {"trusted": trusted}}


def unmarked(cell: Json) -> Json:
    return cell | {"metadata": {key: value for key, value in cell["metadata"].items() if key != "trusted"}}


def is_marked(cell: Json) -> bool:
    return bool(cell["metadata"].get("trusted"))


def is_wholly_trusted(notebook: Json) -> bool:
    return {is_marked(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"} == {True}


def may_sign(notebook: Json) -> bool:
    """A cell with no rich output needs no mark, unless there is widget state, which can hold script too."""
    if notebook["metadata"].get("widgets"):
        return is_wholly_trusted(notebook)
    return not any(
        output["output_type"] in ipynb.RICH_OUTPUTS and output.keys() - _HARMLESS_KEYS
        for cell in notebook["cells"]
        if cell["cell_type"] == "code" and not is_marked(cell)
        for output in cell["outputs"]
    )
