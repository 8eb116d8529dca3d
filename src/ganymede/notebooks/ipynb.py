"""Notebook files as people have them, read into one clean shape.

nbformat is imported only to upgrade an old file: it is slow to load, and needs compiled modules.
"""

import re
import secrets
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

FIRST_MINOR_WITH_IDS = 5
RICH_OUTPUTS = ("display_data", "execute_result")
TRANSIENT_METADATA = ("orig_nbformat", "orig_nbformat_minor", "signature")
JSON_TYPE = re.compile(r"application/(.*\+)?json")
"""The MIME types whose data may be any JSON. That of the others is text."""

SLICE_BYTES = 2**18

_BETWEEN_CELLS = b"\n  },\n  {\n"
_MERGE_MARKER = re.compile(r"^<{7} ", re.MULTILINE)


def empty() -> Json:
    return {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": FIRST_MINOR_WITH_IDS}


def new_cell(cell_id: str, cell_type: str, source: str) -> Json:
    cell: Json = {"id": cell_id, "cell_type": cell_type, "source": source, "metadata": {}}
    return cell | {"outputs": [], "execution_count": None} if cell_type == "code" else cell


def parse(data: bytes, name: str) -> Json:
    """Ids are left as they are in the file."""
    with suppress(BadInput, UnicodeDecodeError):
        if notebook := _parse_in_slices(data):
            return clean(notebook, name)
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
    try:
        major = jsontext.required(notebook, "nbformat", int)
        if major > 4:
            raise BadInput(f"nbformat {major} is newer than this server can read")
        notebook = {"nbformat_minor": 0} | (notebook if major == 4 else _upgraded(notebook))
        jsontext.required(notebook, "nbformat_minor", int)
        if not isinstance(notebook.get("cells"), list):
            raise BadInput('"cells" must be a list')
        cells = [_clean_cell(cell) for cell in notebook["cells"]]
        return notebook | {"metadata": _part(notebook, "metadata", dict), "cells": cells}
    except BadInput as error:
        raise BadInput(f"{name} is not a notebook: {error}") from None


def repaired_cell(cell: Json) -> Json:
    """Without whatever would make a file that holds it unreadable. Clients and kernels can send anything."""
    cell = jsontext.cut_to_depth(cell, jsontext.DEPTH_LIMIT - 2)
    with suppress(BadInput):
        return _clean_cell(cell)
    sound: Json = {"cell_type": cell["cell_type"] if type(cell.get("cell_type")) is str else "raw"}
    for key, value in cell.items():
        if key == "outputs" and isinstance(value, list):
            value = [output for output in value if _is_sound({"cell_type": "code", key: [output]})]
        if _is_sound(sound | {key: value}):
            sound[key] = value
    return _clean_cell(sound)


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


def is_positional(cell_id: str) -> bool:
    """Whether `with_ids` could have made it."""
    return re.fullmatch(r"cell-\d+_*", cell_id) is not None


def _parse_in_slices(data: bytes) -> Json | None:
    """The parser keeps other threads waiting, so a large file in Jupyter's layout is cut between cells.

    A cut anywhere else leaves a slice that does not parse, and then the caller reads the file whole.
    """
    cuts = [0]
    while (cut := data.find(_BETWEEN_CELLS, cuts[-1] + SLICE_BYTES)) > 0:
        cuts.append(cut + len(b"\n  },"))
    if len(cuts) == 1:
        return None

    def read(before: str, start: int, end: int | None, after: str) -> Json:
        return jsontext.parse_object(before + data[start:end].decode() + after, "it")

    key = secrets.token_hex(8)  # So that nothing in the file can pass for what is added here.
    head = read("", 0, cuts[1], f'"{key}"]}}')
    if not isinstance(cells := head.get("cells"), list) or cells[-1:] != [key]:
        return None
    for start, end in pairwise(cuts[1:]):
        middle = read(f'{{"{key}":[', start, end, "0]}")
        if len(middle) > 1:
            return None
        cells[-1:] = middle[key]
    tail = read(f'{{"{key}":[', cuts[-1], None, "")
    cells[-1:] = tail.pop(key)
    return head | tail


def _is_json(text: str) -> bool:
    try:
        jsontext.parse(text, "")
    except BadInput:
        return False
    return True


def _is_sound(cell: Json) -> bool:
    try:
        _clean_cell(cell)
    except BadInput:
        return False
    return True


def _upgraded(notebook: Json) -> Json:
    try:
        import nbformat
    except ImportError:
        raise BadInput(
            f"it is in format {notebook['nbformat']}, and upgrading that needs the package nbformat, which "
            "is not installed here. Save it with a desktop's Jupyter first"
        ) from None
    try:
        converted = nbformat.convert(nbformat.reader.reads(jsontext.dump(notebook)), 4)
    except Exception as error:  # Its converters raise whatever they trip over.
        raise BadInput(f"it cannot be upgraded from nbformat {notebook['nbformat']} ({error!r})") from None
    upgraded = jsontext.parse_object(jsontext.dump(converted), "it")
    for cell in upgraded["cells"]:
        cell.pop("id", None)  # These are random.
    for key in TRANSIENT_METADATA:
        upgraded["metadata"].pop(key, None)
    return upgraded


def _part(owner: Json, key: str, kind: type) -> Any:
    value = owner.get(key) or kind()
    if not isinstance(value, kind):
        raise BadInput(f'"{key}" must be {"an object" if kind is dict else "a list"}')
    return value


def _clean_cell(given: Any) -> Json:
    if not isinstance(given, dict):
        raise BadInput("each cell must be an object")
    cell: Json = given | {"metadata": _part(given, "metadata", dict), "source": _text(given, "source")}
    cell.pop("execution_state", None)
    if "attachments" in cell:
        attachments = _part(cell, "attachments", dict)
        cell["attachments"] = {name: _clean_bundle(_part(attachments, name, dict)) for name in attachments}
    if jsontext.required(cell, "cell_type", str) == "code":
        cell.setdefault("execution_count", None)
        cell["outputs"] = [_clean_output(output) for output in _part(cell, "outputs", list)]
    return cell


def _clean_output(output: Any) -> Json:
    if not isinstance(output, dict):
        raise BadInput("each output must be an object")
    output_type = jsontext.required(output, "output_type", str)
    if output_type == "stream":
        return output | {"text": _text(output, "text")}
    if output_type in RICH_OUTPUTS and "data" in output:
        return output | {"data": _clean_bundle(_part(output, "data", dict))}
    return output


def _clean_bundle(data: Json) -> Json:
    return {
        key: "".join(value) if _is_lines(value) and not JSON_TYPE.fullmatch(key) else value
        for key, value in data.items()
    }


def _text(owner: Json, key: str) -> str:
    value = owner.get(key) or ""
    if isinstance(value, str):
        return value
    if not _is_lines(value):
        raise BadInput(f'"{key}" must be text, or a list of lines')
    return "".join(value)


def _is_lines(value: object) -> bool:
    return type(value) is list and all(type(line) is str for line in value)
