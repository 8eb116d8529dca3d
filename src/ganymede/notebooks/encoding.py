"""A notebook as the bytes that nbformat would write, and as the bytes that its notary would sign."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from ganymede.notebooks import ipynb, marks
from ganymede.protocol.jsontext import Json

CACHED_CELL_BYTES = 16_384
CACHED_BYTES_PER_VALUE = 200
"""A cell that exceeds both is mostly long strings, which are quick to encode and would double in memory."""
PIECE_BYTES = 2**20

_SPLIT_TYPES = ("text/", "application/javascript", "image/svg+xml")
_quoted: Callable[[str], str] = json.encoder.encode_basestring


class Encoder:
    """Used again for the same notebook, it encodes only the cells that are not the same objects as before."""

    def __init__(self, *, drops_ids: bool = False) -> None:
        """With `drops_ids`, a notebook whose version has no cell ids is encoded without them."""
        self._written = _CellCache(_written_cell, drops_ids)
        self._signed = _CellCache(lambda cell: _signed(marks.unmarked(cell)), drops_ids)

    def file_bytes(self, notebook: Json) -> bytes:
        return b"".join(self.file_pieces(notebook))

    def file_pieces(self, notebook: Json) -> Iterator[bytes]:
        # Only a top-level key can follow a line break and one space.
        before, _, after = _encoded(_head(notebook) | {"cells": []}, "\n").partition(b'\n "cells": []')
        parts, size = [before, b'\n "cells": ['], 0
        for position, cell in enumerate(self._written.encode(notebook)):
            parts += (b",\n  " if position else b"\n  ", cell)
            if (size := size + len(cell)) >= PIECE_BYTES:
                yield b"".join(parts)
                parts, size = [], 0
        yield b"".join([*parts, b"\n ]" if notebook["cells"] else b"]", after, b"\n"])

    def signed_bytes(self, notebook: Json) -> Iterator[bytes]:
        for key, value in sorted(_head(notebook).items()):
            yield _signed(key)[0]
            yield from self._signed.encode(notebook) if key == "cells" else _signed(value)[:1]


class _CellCache:
    def __init__(self, encode: Callable[[Json], tuple[bytes, int]], drops_ids: bool) -> None:
        """`encode` also says about how many values the cell has."""
        self._encode = encode
        self._drops_ids = drops_ids
        self._known: dict[tuple[int, bool], tuple[Json, bytes, int]] = {}

    def encode(self, notebook: Json) -> Iterator[bytes]:
        earlier, self._known = self._known, {}
        has_ids = ipynb.has_ids(notebook) or not self._drops_ids
        for cell in notebook["cells"]:
            key = id(cell), has_ids
            # The cell is kept beside its bytes, so that no other object can take its address.
            known = earlier.get(key) or (cell, *self._encode(cell if has_ids else _without_id(cell)))
            if len(known[1]) <= max(CACHED_CELL_BYTES, CACHED_BYTES_PER_VALUE * known[2]):
                self._known[key] = known
            yield known[1]


def _without_id(cell: Json) -> Json:
    return {key: value for key, value in cell.items() if key != "id"}


def _head(notebook: Json) -> Json:
    metadata = {
        key: value for key, value in notebook["metadata"].items() if key not in ipynb.TRANSIENT_METADATA
    }
    return notebook | {"metadata": metadata}


def _encoded(value: Json, line_break: str) -> bytes:
    return _indented(value, line_break).encode("utf-8", "backslashreplace")


def _indented(value: Any, line_break: str) -> str:
    """As json.dumps with indent=1 and sorted keys, which before Python 3.14 takes twice as long."""
    inner = line_break + " "
    if isinstance(value, dict) and value:
        pairs = [
            f"{_quoted(key)}: {_quoted(item) if type(item) is str else _indented(item, inner)}"
            for key, item in sorted(value.items())
        ]
        return f"{{{inner}{(',' + inner).join(pairs)}{line_break}}}"
    if isinstance(value, list) and value:
        items = [_quoted(item) if type(item) is str else _indented(item, inner) for item in value]
        return f"[{inner}{(',' + inner).join(items)}{line_break}]"
    is_plain = type(value) in (int, dict, list) or (type(value) is float and math.isfinite(value))
    return repr(value) if is_plain else json.dumps(value)


def _written_cell(cell: Json) -> tuple[bytes, int]:
    cell = marks.unmarked(cell) | {"source": cell["source"].splitlines(True)}
    if "attachments" in cell:
        cell["attachments"] = {name: _split_bundle(data) for name, data in cell["attachments"].items()}
    if cell["cell_type"] == "code":
        cell["outputs"] = [_split_output(output) for output in cell["outputs"]]
    data = _encoded(cell, "\n  ")
    return data, data.count(b"\n")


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


def _signed(value: Any) -> tuple[bytes, int]:
    parts: list[str] = []
    _gather_signed(value, parts)
    return "".join(parts).encode("utf-8", "surrogatepass"), len(parts)


def _gather_signed(value: Any, parts: list[str]) -> None:
    if isinstance(value, dict):
        for key in sorted(value):
            parts.append(key)
            parts.append(item) if type(item := value[key]) is str else _gather_signed(item, parts)
    elif isinstance(value, list):
        for item in value:
            _gather_signed(item, parts)
    else:
        parts.append(str(value))
