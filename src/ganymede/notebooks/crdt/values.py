"""Values on their way into and out of a Yjs document, which has only JavaScript's numbers and valid text."""

import math
import os
import re
import sys
from typing import Any

from pycrdt import Text

_SURROGATE = re.compile("[\ud800-\udfff]")


def valid_text(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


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
    if isinstance(value, float):
        return (
            None
            if not math.isfinite(value)
            else int(value)
            if value.is_integer() and abs(value) < 2**53
            else value
        )
    return None if isinstance(value, bytes | bytearray) else value


def set_text(text: Text, new: str) -> None:
    """Touches only the part that differs, so that cursors and others' typing around it stay."""
    old, new = str(text), valid_text(new)
    start = len(os.path.commonprefix([old, new]))
    kept = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))
    offset = len(old[:start].encode())  # pycrdt counts bytes.
    if removed := len(old[start : len(old) - kept].encode()):
        del text[offset : offset + removed]
    if added := new[start : len(new) - kept]:
        text.insert(offset, added)
