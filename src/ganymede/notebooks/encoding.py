"""A notebook as the bytes that nbformat would write, and as the bytes that its notary would sign."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ganymede.notebooks import ipynb, marks
from ganymede.protocol.jsontext import Json

CACHED_CELL_BYTES = 16_384
"""A larger cell is mostly long strings, which are quick to encode and would double in memory."""

_SPLIT_TYPES = ("text/", "application/javascript", "image/svg+xml")
_indented = json.JSONEncoder(indent=1, sort_keys=True, ensure_ascii=False, check_circular=False).encode


class Encoder:
    """Used again for the same notebook, it encodes only the cells that are not the same objects as before."""

    def __init__(self, *, drops_ids: bool = False) -> None:
        """With `drops_ids`, a notebook whose version has no cell ids is encoded without them."""
        self._written = _CellCache(_written_cell, drops_ids)
        self._signed = _CellCache(lambda cell: b"".join(_signed_parts(marks.unmarked(cell))), drops_ids)

    def file_bytes(self, notebook: Json) -> bytes:
        # Only a top-level key can follow a line break and one space.
        before, _, after = _encoded(_head(notebook) | {"cells": []}).partition(b'\n "cells": []')
        pieces = [before, b'\n "cells": [']
        for position, cell in enumerate(self._written.encode(notebook)):
            pieces += (b",\n  " if position else b"\n  ", cell)
        return b"".join([*pieces, b"\n ]" if notebook["cells"] else b"]", after, b"\n"])

    def signed_bytes(self, notebook: Json) -> Iterator[bytes]:
        for key, value in sorted(_head(notebook).items()):
            yield from _signed_parts(key)
            yield from self._signed.encode(notebook) if key == "cells" else _signed_parts(value)


class _CellCache:
    def __init__(self, encode: Callable[[Json], bytes], drops_ids: bool) -> None:
        self._encode = encode
        self._drops_ids = drops_ids
        self._known: dict[tuple[int, bool], tuple[Json, bytes]] = {}

    def encode(self, notebook: Json) -> Iterator[bytes]:
        earlier, self._known = self._known, {}
        has_ids = ipynb.has_ids(notebook) or not self._drops_ids
        for cell in notebook["cells"]:
            key = id(cell), has_ids
            # The cell is kept beside its bytes, so that no other object can take its address.
            known = earlier.get(key) or (cell, self._encode(cell if has_ids else _without_id(cell)))
            if len(known[1]) <= CACHED_CELL_BYTES:
                self._known[key] = known
            yield known[1]


def _without_id(cell: Json) -> Json:
    return {key: value for key, value in cell.items() if key != "id"}


def _head(notebook: Json) -> Json:
    metadata = {
        key: value for key, value in notebook["metadata"].items() if key not in ipynb.TRANSIENT_METADATA
    }
    return notebook | {"metadata": metadata}


def _encoded(value: Json) -> bytes:
    return _indented(value).encode("utf-8", "backslashreplace")


def _written_cell(cell: Json) -> bytes:
    cell = marks.unmarked(cell) | {"source": cell["source"].splitlines(True)}
    if "attachments" in cell:
        cell["attachments"] = {name: _split_bundle(data) for name, data in cell["attachments"].items()}
    if cell["cell_type"] == "code":
        cell["outputs"] = [_split_output(output) for output in cell["outputs"]]
    return _encoded(cell).replace(b"\n", b"\n  ")


def _split_output(output: Json) -> Json:
    if output["output_type"] == "stream":
        return output | {"text": output["text"].splitlines(True)}
    if output["output_type"] in ipynb.RICH_OUTPUTS and "data" in output:
        return output | {"data": _split_bundle(output["data"])}
    return output


def _split_bundle(data: Json) -> Json:
    return {
        key: value.splitlines(True) if isinstance(value, str) and key.startswith(_SPLIT_TYPES) else value
        for key, value in data.items()
    }


def _signed_parts(value: Any) -> Iterator[bytes]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            for key in sorted(value, reverse=True):
                pending += (value[key], key)
        elif isinstance(value, list):
            pending += reversed(value)
        else:
            yield str(value).encode("utf-8", "surrogatepass")
