"""The kinds of file that a room can hold: how each is read, written, compared and merged.

A document's *content* is a JSON value that is never changed in place: a notebook, or a string.
"""

import base64
from collections.abc import Iterable
from typing import Any, Literal, Protocol

from ganymede.errors import BadInput
from ganymede.notebooks import ipynb, marks, merge, yvalues
from ganymede.notebooks.cells import is_placeholder
from ganymede.notebooks.encoding import Encoder
from ganymede.notebooks.text_changes import merged_text
from ganymede.protocol.jsontext import Json

Kind = Literal["notebook", "text", "base64", "plain"]
"""A plain room is a notebook's, on a server that has no pycrdt to share it with."""


class Format(Protocol):
    def parse(self, data: bytes, name: str) -> Any: ...

    def serialize(self, content: Any) -> bytes: ...

    def pieces(self, content: Any) -> Iterable[bytes]:
        """The same bytes, without holding them all at once."""

    def aligned(self, parsed: Any, base: Any) -> Any:
        """What was parsed, with its parts named as they are in `base`, which may be None."""

    def exact(self, content: Any, original: Any) -> Any:
        """What was read from Yjs, with the values that Yjs cannot hold as `original` has them."""

    def differs(self, content: Any, base: Any, *, results_count: bool = True) -> bool:
        """Whether the two would be different files."""

    def is_related(self, content: Any, other: Any) -> bool:
        """Whether the two can be versions of one document."""

    def merge(self, base: Any, winner: Any, loser: Any, *, results_count: bool = True) -> tuple[Any, bool]:
        """Both sides' changes, and whether the loser lost any."""

    def guarded(self, merged: Any, before: Any, foreign: Any) -> Any:
        """`merged`, with no trust in any script that `foreign` has brought in since `before`."""

    def holding(self, text: str) -> Any:
        """A document that holds only this text."""


class NotebookFormat:
    def __init__(self) -> None:
        self.encoder = Encoder(drops_ids=True)

    def parse(self, data: bytes, name: str) -> Json:
        return ipynb.parse(data, name)

    def serialize(self, content: Json) -> bytes:
        return self.encoder.file_bytes(content)

    def pieces(self, content: Json) -> Iterable[bytes]:
        return self.encoder.file_pieces(content)

    def aligned(self, parsed: Json, base: Json | None) -> Json:
        return ipynb.with_ids(merge.with_ids_from(base, parsed) if base else parsed)

    def exact(self, content: Json, original: Json) -> Json:
        originals = {cell["id"]: cell for cell in original["cells"]}
        head: Json = yvalues.out_of_y(content | {"cells": []}, original)
        cells = [yvalues.exact_cell(cell, originals.get(cell["id"])) for cell in content["cells"]]
        return original | head | {"cells": cells}

    def differs(self, content: Json, base: Json, *, results_count: bool = True) -> bool:
        if len(content["cells"]) != len(base["cells"]) or content | {"cells": []} != base | {"cells": []}:
            return True
        counted = marks.unmarked if results_count else merge.without_result
        pairs = zip(content["cells"], base["cells"], strict=True)
        return any(this is not that and counted(this) != counted(that) for this, that in pairs)

    def is_related(self, content: Json, other: Json) -> bool:
        if all(map(is_placeholder, content["cells"] + other["cells"])):
            return True
        return not {cell["id"] for cell in content["cells"]}.isdisjoint(cell["id"] for cell in other["cells"])

    def merge(
        self, base: Json, winner: Json, loser: Json, *, results_count: bool = True
    ) -> tuple[Json, bool]:
        return merge.merge(base, winner, loser, keeps_results=results_count)

    def guarded(self, merged: Json, before: Json, foreign: Json) -> Json:
        widgets = foreign["metadata"].get("widgets")
        if widgets and widgets != before["metadata"].get("widgets") and not marks.is_wholly_trusted(foreign):
            return marks.with_marks(merged, False)
        return merged

    def holding(self, text: str) -> Json:
        return ipynb.empty() | {"cells": [ipynb.new_cell("typed", "raw", text)]}


class TextFormat:
    """It is shared with LF, and an edited file is written with the line ending that most of it had."""

    def __init__(self) -> None:
        self._newline = "\n"

    def parse(self, data: bytes, name: str) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise BadInput(f"{name} is not UTF-8 text.") from None
        pairs = text.count("\r\n")
        counts = {"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs}
        self._newline = max(counts, key=counts.__getitem__)
        return yvalues.editable_text(text)

    def serialize(self, content: str) -> bytes:
        return content.replace("\n", self._newline).encode()

    def pieces(self, content: str) -> Iterable[bytes]:
        return [self.serialize(content)]

    def aligned(self, parsed: str, base: str | None) -> str:
        return parsed

    def exact(self, content: str, original: str) -> str:
        return content

    def differs(self, content: str, base: str, *, results_count: bool = True) -> bool:
        return content != base

    def is_related(self, content: str, other: str) -> bool:
        return True

    def merge(self, base: str, winner: str, loser: str, *, results_count: bool = True) -> tuple[str, bool]:
        merged = merged_text(base, winner, loser)
        return (winner, True) if merged is None else (merged, False)

    def guarded(self, merged: str, before: str, foreign: str) -> str:
        return merged

    def holding(self, text: str) -> str:
        return text


class Base64Format(TextFormat):
    def parse(self, data: bytes, name: str) -> str:
        return base64.b64encode(data).decode()

    def serialize(self, content: str) -> bytes:
        try:
            return base64.b64decode(content, validate=True)
        except ValueError:
            raise BadInput("The room's content is not base64.") from None

    def holding(self, text: str) -> str:
        return base64.b64encode(text.encode()).decode()


FORMATS: dict[Kind, type[Format]] = {
    "notebook": NotebookFormat,
    "plain": NotebookFormat,
    "text": TextFormat,
    "base64": Base64Format,
}
