"""Values on their way into and out of a Yjs document, which has only JavaScript's numbers and valid text."""

import re
import sys
from typing import Any

from ganymede.protocol.jsontext import Json

_SURROGATE = re.compile("[\ud800-\udfff]")


def valid_text(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def editable_text(text: str) -> str:
    """JupyterLab's editor counts CRLF as one character and Yjs as two, so it must never be sent one."""
    return valid_text(text).replace("\r\n", "\n").replace("\r", "\n")


def into_y(value: Any) -> Any:
    if isinstance(value, str):
        return valid_text(value)
    if isinstance(value, dict):
        return {valid_text(key): into_y(item) for key, item in value.items()}
    if isinstance(value, list):
        return [into_y(item) for item in value]
    if type(value) is int:
        return float(value) if abs(value) <= sys.float_info.max else None
    return value


def out_of_y(value: Any, original: Any = None) -> Any:
    """Whatever has not really changed comes back as it was: 2.0 as 2.0, and a long integer whole."""
    if isinstance(value, dict):
        known = original if isinstance(original, dict) else {}
        return {key: out_of_y(item, known.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        earlier = original if isinstance(original, list) else []
        return [out_of_y(item, earlier[n] if n < len(earlier) else None) for n, item in enumerate(value)]
    if type(original) in (str, int, float) and type(value) is not bool and into_y(original) == value:
        return original
    return value


def exact_cell(cell: Json, original: Json | None) -> Json:
    if original is None:
        return cell
    if original.get("attachments") == {}:
        cell = {"attachments": {}} | cell
    if cell == original:
        return original
    exact: Json = out_of_y(cell, original)
    if exact.get("source") == editable_text(original["source"]):
        exact["source"] = original["source"]
    return exact
