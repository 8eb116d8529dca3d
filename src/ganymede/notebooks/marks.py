"""Marks of trust. In memory each code cell carries `metadata.trusted`. A file never does."""

from ganymede.protocol.jsontext import Json


def with_marks(notebook: Json, trusted: bool) -> Json:
    def mark(cell: Json) -> Json:
        return (
            cell | {"metadata": cell["metadata"] | {"trusted": trusted}}
            if cell["cell_type"] == "code"
            else cell
        )

    return notebook | {"cells": [mark(cell) for cell in notebook["cells"]]}


def unmarked(cell: Json) -> Json:
    return cell | {"metadata": {key: value for key, value in cell["metadata"].items() if key != "trusted"}}
