"""Notebook files as people have them, read into one clean shape, and written as nbformat writes them.

nbformat is imported on first use: it is slow to load, and needs compiled modules.
"""

import io
import json
import re
from typing import Any

from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

FIRST_MINOR_WITH_IDS = 5

_MERGE_MARKER = re.compile(r"^<{7} ", re.MULTILINE)
_pieces_of = json.JSONEncoder(indent=1, sort_keys=True, ensure_ascii=False).iterencode


def empty() -> Json:
    return {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": FIRST_MINOR_WITH_IDS}


def new_cell(cell_id: str, cell_type: str, source: str) -> Json:
    cell: Json = {"id": cell_id, "cell_type": cell_type, "source": source, "metadata": {}}
    return cell | {"outputs": [], "execution_count": None} if cell_type == "code" else cell


def parse(data: bytes, name: str) -> Json:
    """Ids are left as they are in the file."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{name} is not a notebook: it is not UTF-8 text (at byte {error.start}).") from None
    try:
        return clean(jsontext.parse_object(text, name), name)
    except BadInput:
        if not text or text.isspace():
            raise BadInput(f"{name} is empty.") from None
        if marker := _MERGE_MARKER.search(text):
            line = text.count("\n", 0, marker.start()) + 1
            raise BadInput(f"{name} has merge conflict markers, at line {line}.") from None
        if (
            text.lstrip().startswith("{")
            and not text.endswith(("\n}", "\n}\n", "\n}\r\n"))
            and not _is_json(text)
        ):
            raise BadInput(f"{name} is not valid JSON: it seems to have been cut short.") from None
        raise


def clean(notebook: Json, name: str) -> Json:
    """Version 4, with text in one piece, and with what other tools leave out filled in."""
    import nbformat.v4.rwbase

    try:
        major = jsontext.required(notebook, "nbformat", int)
        if major > 4:
            raise BadInput(f"nbformat {major} is newer than this server can read")
        node: Any = nbformat.from_dict(notebook if major == 4 else _upgraded(notebook))
        node.setdefault("nbformat_minor", 0)
        jsontext.required(node, "nbformat_minor", int)
        node.metadata = _part(node, "metadata", dict)
        if not isinstance(node.get("cells"), list):
            raise BadInput('"cells" must be a list')
        for cell in node.cells:
            clean_cell(cell)
        cleaned: Json = _plain(nbformat.v4.rwbase.rejoin_lines(node))
    except (BadInput, AttributeError, KeyError, TypeError) as error:
        raise BadInput(f"{name} is not a notebook: {error}") from None
    return cleaned


def as_stored(notebook: Json) -> Any:
    """A copy for nbformat, without what a file never holds. It is what is written, and what is signed."""
    import nbformat.v4.rwbase

    return nbformat.v4.rwbase.strip_transient(nbformat.from_dict(notebook))


def serialize(notebook: Json) -> bytes:
    """The bytes that `nbformat.write` gives, without its four copies of the whole text."""
    import nbformat.v4.rwbase

    data = io.BytesIO()
    for piece in _pieces_of(nbformat.v4.rwbase.split_lines(as_stored(notebook))):
        data.write(piece.encode("utf-8", "backslashreplace"))
    data.write(b"\n")
    return data.getvalue()


def has_ids(notebook: Json) -> bool:
    return bool(notebook["nbformat_minor"] >= FIRST_MINOR_WITH_IDS)


def with_ids(notebook: Json) -> Json:
    """A cell with a missing or doubled id gets one from its position, so every reader gives it the same."""
    taken = {cell["id"] for cell in notebook["cells"] if isinstance(cell.get("id"), str)}
    seen: set[str] = set()
    cells = []
    for position, cell in enumerate(notebook["cells"]):
        cell_id = cell.get("id")
        if not isinstance(cell_id, str) or not cell_id or cell_id in seen:
            cell_id = f"cell-{position}"
            while cell_id in taken:
                cell_id += "_"
        seen.add(cell_id)
        cells.append(cell if cell_id == cell.get("id") else cell | {"id": cell_id})
    return notebook | {"cells": cells}


def with_ids_as_its_version_has_them(notebook: Json) -> Json:
    if has_ids(notebook):
        return with_ids(notebook)
    return notebook | {
        "cells": [{key: cell[key] for key in cell if key != "id"} for cell in notebook["cells"]]
    }


def _is_json(text: str) -> bool:
    try:
        jsontext.parse(text, "")
    except BadInput:
        return False
    return True


def _upgraded(notebook: Json) -> Json:
    import nbformat

    try:
        upgraded: Json = nbformat.convert(nbformat.reader.reads(jsontext.dump(notebook)), 4)
    except Exception as error:  # Its converters raise whatever they trip over.
        raise BadInput(f"it cannot be upgraded from nbformat {notebook['nbformat']} ({error!r})") from None
    for cell in upgraded["cells"]:
        cell.pop("id", None)  # These are random.
    for key in ("orig_nbformat", "orig_nbformat_minor", "signature"):
        upgraded["metadata"].pop(key, None)
    return upgraded


def _part(owner: Json, key: str, kind: type) -> Any:
    value = owner.get(key) or kind()
    if not isinstance(value, kind):
        raise BadInput(f'"{key}" must be {"an object" if kind is dict else "a list"}')
    return value


def clean_cell(cell: Any) -> None:
    if not isinstance(cell, dict):
        raise BadInput("each cell must be an object")
    jsontext.required(cell, "cell_type", str)
    cell["metadata"] = _part(cell, "metadata", dict)
    cell["source"] = (
        "".join(cell.get("source") or "") if not isinstance(cell.get("source"), str) else cell["source"]
    )
    if not cell.get("attachments", True):
        cell["attachments"] = {}
    if cell["cell_type"] == "code":
        cell.setdefault("execution_count", None)
        cell["outputs"] = _part(cell, "outputs", list)
        for output in cell["outputs"]:
            if jsontext.required(output, "output_type", str) == "stream" and not isinstance(
                output.get("text"), str
            ):
                output["text"] = "".join(output.get("text") or "")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
