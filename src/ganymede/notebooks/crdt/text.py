"""Changes to a shared text. pycrdt counts its positions in bytes of UTF-8."""

import re

from pycrdt import Text

from ganymede.notebooks.text_changes import changes
from ganymede.notebooks.yvalues import editable_text

RETURNS_MENDED_SINGLY = 1000


def set_text(text: Text, new: str) -> None:
    old = str(text)
    at, offset = len(old), len(text)
    for start, end, added in changes(old, editable_text(new)):
        at, offset = start, offset - len(old[start:at].encode())
        if end > start:
            del text[offset : offset + len(old[start:end].encode())]
        if added:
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
