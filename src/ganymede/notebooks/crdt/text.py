"""Changes to a shared text. pycrdt counts its positions in bytes of UTF-8."""

import os
import re

from pycrdt import Text

from ganymede.notebooks.yvalues import editable_text

RETURNS_MENDED_SINGLY = 1000


def set_text(text: Text, new: str) -> None:
    """Touches only the part that differs, so that cursors and others' typing around it stay."""
    old, new = str(text), editable_text(new)
    if old == new:
        return
    start = len(os.path.commonprefix([old, new]))
    kept = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))
    offset = len(old[:start].encode())
    if removed := len(old[start : len(old) - kept].encode()):
        del text[offset : offset + removed]
    if added := new[start : len(new) - kept]:
        text.insert(offset, added)


def mend_line_endings(text: Text) -> None:
    """One at a time where that is quick, so that the text between them stays its writer's."""
    data = str(text).encode()
    if data.count(b"\r") > RETURNS_MENDED_SINGLY:
        set_text(text, data.decode())
        return
    for found in reversed(list(re.finditer(b"\r\n?", data))):
        del text[found.start() : found.start() + 1]
        if found[0] == b"\r":
            text.insert(found.start(), "\n")
