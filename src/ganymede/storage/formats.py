"""The kinds of file that a room can hold: how each is read, written and merged."""

import base64
from typing import Any, Protocol

from ganymede.errors import BadInput
from ganymede.notebooks import ipynb, marks, merge
from ganymede.protocol.jsontext import Json
from ganymede.storage import trust


class Format(Protocol):
    """`parse`, `serialize` and `saved` may block. Contents are JSON values, never changed in place."""

    def parse(self, data: bytes, name: str, base: Any) -> Any: ...

    def serialize(self, content: Any) -> bytes: ...

    def saved(self, content: Any) -> None: ...

    def differs(self, content: Any, base: Any) -> bool:
        """Whether the file would."""

    def merge(self, base: Any, winner: Any, loser: Any) -> tuple[Any, bool]:
        """And whether the loser lost anything."""


class NotebookFormat:
    def parse(self, data: bytes, name: str, base: Json | None) -> Json:
        notebook = trust.marked(ipynb.parse(data, name))
        return ipynb.with_ids(merge.with_ids_from(base, notebook) if base else notebook)

    def serialize(self, content: Json) -> bytes:
        return ipynb.serialize(ipynb.with_ids_as_its_version_has_them(content))

    def saved(self, content: Json) -> None:
        trust.sign_if_trusted(ipynb.with_ids_as_its_version_has_them(content))

    def differs(self, content: Json, base: Json) -> bool:
        this, that = (
            side | {"cells": [marks.unmarked(cell) for cell in side["cells"]]} for side in (content, base)
        )
        return this != that

    def merge(self, base: Json, winner: Json, loser: Json) -> tuple[Json, bool]:
        return merge.merge(base, winner, loser)


class TextFormat:
    """Editors count a CRLF as one character and Yjs as two, so a CRLF file is shared with LF."""

    def __init__(self) -> None:
        self._newline = "\n"

    def parse(self, data: bytes, name: str, base: str | None) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise BadInput(f"{name} is not UTF-8 text.") from None
        self._newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        return text.replace(self._newline, "\n")

    def serialize(self, content: str) -> bytes:
        return content.replace("\n", self._newline).encode()

    def saved(self, content: str) -> None:
        pass

    def differs(self, content: str, base: str) -> bool:
        return content != base

    def merge(self, base: str, winner: str, loser: str) -> tuple[str, bool]:
        return (loser, False) if winner in (base, loser) else (winner, loser != base)


class Base64Format(TextFormat):
    def parse(self, data: bytes, name: str, base: str | None) -> str:
        return base64.b64encode(data).decode()

    def serialize(self, content: str) -> bytes:
        try:
            return base64.b64decode(content, validate=True)
        except ValueError:
            raise BadInput("The room's content is not base64.") from None


FORMATS: dict[str, type[Format]] = {"notebook": NotebookFormat, "text": TextFormat, "base64": Base64Format}
