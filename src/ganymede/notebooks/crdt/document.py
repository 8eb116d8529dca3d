"""A room's Yjs document."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pycrdt
from pycrdt import Doc, Map, Text

from ganymede.errors import BadInput
from ganymede.notebooks.crdt.shared_notebook import SharedNotebook
from ganymede.notebooks.crdt.values import set_text
from ganymede.notebooks.ywire import OtherLineage, Reader

_SERVER_TAG = 0x6A9E5
"""The top bits of the Yjs client id that each opening of a room writes under."""


class Document:
    def __init__(self, kind: str, stored: bytes | None = None) -> None:
        self._doc: Doc[Any] = Doc(client_id=_SERVER_TAG << 32 | secrets.randbits(32))
        self._state: Map[Any] = self._doc.get("state", type=Map)
        self.notebook = SharedNotebook(self._doc) if kind == "notebook" else None
        self._text = None if self.notebook else self._doc.get("source", type=Text)
        self._updates: list[bytes] = []
        if stored:
            self.apply(stored, is_ours=True)
        self._subscription = self._doc.observe(lambda event: self._updates.append(event.update))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """With an origin, or jupyter-ydoc's undo manager would keep every deleted output."""
        with self._doc.transaction(origin="server"):
            yield

    def take_updates(self) -> list[bytes]:
        updates, self._updates = [update for update in self._updates if update != b"\0\0"], []
        return updates

    @property
    def sheet(self) -> SharedNotebook:
        assert self.notebook
        return self.notebook

    def close(self) -> None:
        """pycrdt's objects must be freed on their own thread, so none is left to the collector."""
        if self.notebook:
            self.notebook.close()
        self._doc.unobserve(self._subscription)
        self.__dict__.clear()

    def read(self, original: Any, *, afresh: bool = False) -> Any:
        return self.notebook.read(original, afresh) if self.notebook else str(self._text)

    def write(self, content: Any, current: Any) -> None:
        if self.notebook:
            self.notebook.write(content, current)
        elif self._text is not None:
            set_text(self._text, content)

    def set_state(self, **state: object) -> None:
        for key, value in state.items():
            if self._state.get(key) != value:
                self._state[key] = value

    def state_vector(self) -> bytes:
        return self._doc.get_state()

    def whole(self) -> bytes:
        return self._doc.get_update()

    def missing_from(self, state_vector: bytes) -> bytes:
        with _vetted():
            self._check_lineage(state_vector)
            return self._doc.get_update(state_vector)

    def apply(self, update: bytes, *, is_ours: bool = False) -> None:
        with _vetted(), self.transaction():
            if not is_ours:
                self._check_lineage(pycrdt.get_state(update))
            self._doc.apply_update(update)

    def _check_lineage(self, state_vector: bytes) -> None:
        """A copy that came from another load of the file would double every cell if it were merged."""
        servers = {writer for writer in _writers(state_vector) if writer >> 32 == _SERVER_TAG}
        if servers and not servers <= _writers(self.state_vector()):
            raise OtherLineage


def _writers(state_vector: bytes) -> set[int]:
    reader = Reader(state_vector)
    return {(reader.number(), reader.number())[0] for _ in range(reader.number())}


@contextmanager
def _vetted() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in pycrdt's Rust is not an Exception.
        if isinstance(error, ValueError | RuntimeError) or type(error).__name__ == "PanicException":
            raise BadInput(f"This is not a Yjs update: {error}") from None
        raise
