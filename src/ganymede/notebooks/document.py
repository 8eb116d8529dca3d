"""What a room needs of the document that it holds."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ganymede.notebooks.cells import Cells
from ganymede.protocol.jsontext import Json


class Document(Protocol):
    """Each change gives an *update*: bytes that `replay` can make the same change from.

    It may pass from one thread to another between calls.
    """

    def replay(self, updates: Sequence[bytes]) -> None:
        """Only `replay` and `peek` may have been called before."""

    def peek(self) -> Any:
        """The content, read without changing anything."""

    def content(self) -> Any:
        """Cells that have not changed since the last call are the same objects."""

    def write(self, content: Any) -> None:
        """Takes this content, from a file or a merge, by changing only what differs."""

    def note_replacement(self) -> None:
        """What was last written is another document, which edits made before then must stay out of."""

    def editing(self) -> AbstractContextManager[Cells]:
        """A notebook's cells. What is done to them in the block is one change."""

    def show(self, state: Json) -> None:
        """Tells clients these facts about the file."""

    def take_updates(self) -> list[bytes]: ...

    def whole(self) -> list[bytes]:
        """Updates that stand for all so far."""
