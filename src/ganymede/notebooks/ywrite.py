"""Writes Yjs updates without pycrdt, which takes several times as long to build a notebook call by call.

`yupdate.py` reads the same format, and explains its terms.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from ganymede.notebooks import ywire
from ganymede.notebooks.yupdate import Clocks
from ganymede.protocol.message import Buffer

SLICE_BYTES = 2**20
SLICE_ITEMS = 8000
"""pycrdt keeps other threads waiting for as long as it works on one update."""

NO_DELETIONS = b"\0"

_HAS_LEFT, _HAS_KEY = 0x80, 0x20
_STRING, _SHARED, _VALUES = 4, 7, 8
_TEXT, _OBJECT, _LIST, _NUMBER = b"\x77", b"\x76", b"\x75", b"\x7b"
_CONSTANTS = {None: b"\x7e", False: b"\x79", True: b"\x78"}
_pack_number = struct.Struct(">cd").pack


class NewText(str):
    __slots__ = ()


class NewMap(dict[str, Any]):
    __slots__ = ()


class NewArray(list[Any]):
    """Of shared types only."""

    __slots__ = ()


_SHARED_TYPES: dict[type, bytes] = {NewArray: b"\0", NewMap: b"\1", NewText: b"\2"}


def fill_array(root: str, elements: Iterable[Any], writers: Iterator[int]) -> Iterator[tuple[int, bytes]]:
    """Updates that put these in an empty array, each by a writer of its own. Values must be from `into_y`."""
    update, left = None, None
    for element in elements:
        update = update or _Update(next(writers))
        left = update.add(element, _HAS_LEFT if left else 0, left or ywire.pack(1, root.encode()))
        if update.size >= SLICE_BYTES or update.count >= SLICE_ITEMS:
            yield update.writer, update.finish()
            update = None
    if update:
        yield update.writer, update.finish()


class Appender:
    """Adds to an array after a known item. pycrdt would walk the whole array to get there."""

    def __init__(self, writer: int) -> None:
        self._writer = writer
        self._clock = 0

    def append(self, left: bytes, element: NewMap) -> tuple[bytes, bytes]:
        """Returns an update, which must be applied, and the new item's id."""
        own_id = (update := _Update(self._writer, self._clock)).add(element, _HAS_LEFT, left)
        assert own_id
        self._clock = update.clock
        return update.finish(), own_id


def state_vector(clocks: Clocks) -> bytes:
    return ywire.pack(len(clocks), *(number for pair in clocks.items() for number in pair))


def as_one(updates: Sequence[bytes]) -> list[Buffer]:
    """The pieces of one update that does what these do. Only the last may delete. No writer is in two."""
    readers = [ywire.Reader(update) for update in updates]
    writers = sum(reader.number() for reader in readers)
    *earlier, last = (reader.rest() for reader in readers)
    return [ywire.number(writers), *(items[: -len(NO_DELETIONS)] for items in earlier), last]


class _Update:
    def __init__(self, writer: int, clock: int = 0) -> None:
        self.writer = writer
        self.count = self.size = 0
        self._start = self.clock = clock
        self._writer = ywire.number(writer)
        self._parts: list[bytes] = []

    def finish(self) -> bytes:
        return b"".join([ywire.pack(1, self.count, self.writer, self._start), *self._parts, NO_DELETIONS])

    def add(self, value: Any, flags: int, place: bytes) -> bytes | None:
        """Returns the id of a shared type."""
        clock, parts = self.clock, self._parts
        self.count += 1
        self.clock += 1
        if not (shared_type := _SHARED_TYPES.get(type(value))):
            parts.append(b"%c%b\1" % (flags | _VALUES, place))
            self._add_value(value)
            return None
        own_id = self._writer + ywire.number(clock)
        parts.append(b"%c%b%b" % (flags | _SHARED, place, shared_type))
        inside = b"\0" + own_id
        if type(value) is NewMap:
            for key, item in value.items():
                self.add(item, _HAS_KEY, inside + _key(key))
        elif type(value) is NewArray:
            left = None
            for item in value:
                left = self.add(item, _HAS_LEFT if left else 0, left or inside)
        elif value:
            self.count += 1
            self.clock += len(value) if value.isascii() else len(value.encode("utf-16-le")) // 2
            self._add_text(b"%c%b" % (_STRING, inside), value)
        return own_id

    def _add_text(self, before: bytes, text: str) -> None:
        data = text.encode()
        self._parts += (before, ywire.number(len(data)), data)
        self.size += len(data)

    def _add_value(self, value: Any) -> None:
        if isinstance(value, str):
            self._add_text(_TEXT, value)
        elif isinstance(value, float):
            self._parts.append(_pack_number(_NUMBER, value))
        elif isinstance(value, dict):
            self._parts += (_OBJECT, ywire.number(len(value)))
            for key, item in value.items():
                self._add_text(b"", key)
                self._add_value(item)
        elif isinstance(value, list):
            self._parts += (_LIST, ywire.number(len(value)))
            self.size += 8 * len(value)
            for item in value:
                self._add_value(item)
        else:
            self._parts.append(_CONSTANTS[value])


@lru_cache(maxsize=64)
def _key(key: str) -> bytes:
    return ywire.pack(key.encode())
