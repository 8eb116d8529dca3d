"""Reads and checks a Yjs update before pycrdt sees it.

pycrdt trusts what it is given. Deep nesting overflows its stack, which ends the process. An emoji put
straight into an array makes it loop for ever. And it holds back a part whose neighbours are missing, where no
store would see it.

Each writer of a document has an id, and numbers what it writes with a clock. An *item* is a run of values
or characters, placed beside other items or in a parent.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from attrs import frozen

from ganymede.errors import BadInput
from ganymede.notebooks.ywire import Reader

VALUE_DEPTH_LIMIT = 300
SHARED_DEPTH_LIMIT = 24

_COLLECTED, _DELETED, _BINARY, _STRING, _SHARED, _VALUES, _SKIP = 0, 1, 3, 4, 7, 8, 10
_HAS_LEFT, _HAS_RIGHT, _HAS_KEY, _KIND = 0x80, 0x40, 0x20, 0x1F
_SHARED_TYPES = _SHARED_ARRAY, _SHARED_MAP, _SHARED_TEXT = range(3)
_ROOTS_WITHOUT_TEXT = ("cells", "meta", "state")
_FIXED_SIZES = {127: 0, 126: 0, 124: 4, 123: 8, 122: 8, 121: 0, 120: 0}
_INTEGER, _TEXT, _OBJECT, _LIST, _BYTES = 125, 119, 118, 117, 116

Clocks = Mapping[int, int]
"""How much has been written, by writer. Yjs calls it a state vector."""

Id = tuple[int, int]


class Gap(Exception):
    """The update builds on something that the document does not have."""


class Foreign(Exception):
    """The sender's copy took content from the file apart from this one, so Yjs would double it."""


class Item(NamedTuple):
    writer: int
    start: int
    end: int
    neighbours: tuple[Id, ...] = ()
    parent: Id | None = None
    root: str | None = None
    text: str = ""
    is_text: bool | None = None
    """If it is a shared type: whether that is a Text."""

    @property
    def needs(self) -> tuple[Id, ...]:
        return (*self.neighbours, self.parent) if self.parent else self.neighbours


class Container(NamedTuple):
    """What is known of the shared type that an item is in."""

    depth: int = 0
    is_text: bool | None = None


@frozen
class Deletions:
    _spans: dict[int, list[tuple[int, int]]]

    def has(self, writer: int, clock: int) -> bool:
        return self._has_span(writer, clock, clock + 1)

    def covers(self, other: "Deletions") -> bool:
        spans = ((writer, span) for writer, spans in other._spans.items() for span in spans)
        return all(self._has_span(writer, *span) for writer, span in spans)

    def _has_span(self, writer: int, start: int, end: int) -> bool:
        spans = self._spans.get(writer, [])
        position = max(bisect_right(spans, (start, 2**32)) - 1, 0)
        while position < len(spans) and spans[position][0] <= start < end:
            start, position = max(start, spans[position][1]), position + 1
        return start >= end

    def fit(self, clocks: Clocks) -> bool:
        return all(end <= clocks.get(writer, 0) for writer, spans in self._spans.items() for _, end in spans)


@frozen
class ParsedUpdate:
    items: list[Item]
    deletions: Deletions

    @property
    def clocks(self) -> Clocks:
        return {item.writer: item.end for item in self.items}


def read_clocks(state_vector: bytes) -> Clocks:
    reader = Reader(state_vector)
    return dict(_read_id(reader) for _ in range(reader.number()))


def read_deletions(reader: Reader) -> Deletions:
    spans: dict[int, list[tuple[int, int]]] = {}
    for _ in range(reader.number()):
        writer = _read_writer(reader, spans)
        starts_and_sizes = [(reader.number(), _read_size(reader)) for _ in range(reader.number())]
        spans[writer] = sorted((start, start + size) for start, size in starts_and_sizes)
    return Deletions(spans)


def read_update(update: bytes) -> ParsedUpdate:
    reader, items = Reader(update), list[Item]()
    seen: dict[int, None] = {}
    for _ in range(reader.number()):
        count, writer, clock = reader.number(), _read_writer(reader, seen), reader.number()
        seen[writer] = None
        for _ in range(count):
            if (info := reader.byte()) == _SKIP:
                clock += _read_size(reader)
            else:
                items.append(_read_item(reader, info, writer, clock))
                clock = items[-1].end
        if clock >= 2**31:
            raise BadInput("A clock in the update is too large.")
    return ParsedUpdate(items, read_deletions(reader))


class Admission:
    """Checks one document's updates in turn. It remembers where their items are, for those that follow.

    Reading a whole document is slow, so it starts out knowing nothing of what was stored or the server wrote.
    That counts as 0 deep, and the limit leaves room for it.
    """

    def __init__(self) -> None:
        self._spans: dict[int, list[tuple[int, int, Container]]] = {}
        self._is_text: dict[Id, bool] = {}

    def check(self, update: ParsedUpdate, known: Clocks) -> None:
        """Raises Gap unless every item can be placed, given what is `known`."""
        clocks = dict(known)
        queues: dict[int, deque[Item]] = {}
        for item in update.items:
            queues.setdefault(item.writer, deque()).append(item)
        for writer, queue in queues.items():
            while queue:
                self._place_next(writer, queues, clocks)
        if not update.deletions.fit(clocks):
            raise Gap

    def is_unsure_of(self, update: ParsedUpdate, known: Clocks) -> bool:
        """After `check`: whether it has an emoji in a place that is not known to be a text."""
        new = (item for item in update.items if item.end > known.get(item.writer, 0))
        with_emoji = (item for item in new if len(item.text) not in (0, item.end - item.start))
        return any(self._container_at((item.writer, item.end - 1)).is_text is None for item in with_emoji)

    def _place_next(self, first: int, queues: dict[int, deque[Item]], clocks: dict[int, int]) -> None:
        waiting = {first: None}
        while waiting:
            writer = next(reversed(waiting))
            item, clock = queues[writer][0], clocks.get(writer, 0)
            awaited = next((other for other, at in item.needs if at >= clocks.get(other, 0)), None)
            if item.start > clock or awaited in waiting or (awaited is not None and not queues.get(awaited)):
                raise Gap
            if awaited is not None:
                waiting[awaited] = None
                continue
            if item.end > clock:
                self._note_place(item, clock)
                clocks[writer] = item.end
            queues[writer].popleft()
            del waiting[writer]

    def _note_place(self, item: Item, start: int) -> None:
        container = self._container_of(item)
        if container.depth > SHARED_DEPTH_LIMIT:
            raise BadInput(f"Shared types are nested more than {SHARED_DEPTH_LIMIT} deep.")
        if item.text and container.is_text is False:
            raise BadInput("The update puts characters in something that is not a text.")
        if item.is_text is not None:
            self._is_text[item.writer, item.start] = item.is_text
        spans = self._spans.setdefault(item.writer, [])
        while spans and spans[-1][0] >= start:  # These are from an update that was then refused.
            spans.pop()
        if spans and spans[-1][1:] == (start, container):
            start = spans.pop()[0]
        spans.append((start, item.end, container))

    def _container_of(self, item: Item) -> Container:
        if item.parent:
            return Container(self._container_at(item.parent).depth + 1, self._is_text.get(item.parent))
        if item.root is not None:
            return Container(0, item.root not in _ROOTS_WITHOUT_TEXT)
        beside = [self._container_at(neighbour) for neighbour in item.neighbours] or [Container()]
        kinds = {container.is_text for container in beside}
        return Container(
            max(c.depth for c in beside), False if False in kinds else None if None in kinds else True
        )

    def _container_at(self, place: Id) -> Container:
        spans = self._spans.get(place[0], [])
        position = bisect_right(spans, (place[1], 2**32))
        return spans[position - 1][2] if position and place[1] < spans[position - 1][1] else Container()


def _read_writer(reader: Reader, seen: Mapping[int, object]) -> int:
    if (writer := reader.number()) >= 2**53 or writer in seen:
        raise BadInput("A writer's id in the update is too large, or comes twice.")
    return writer


def _read_id(reader: Reader) -> Id:
    writer, clock = _read_writer(reader, {}), reader.number()
    if clock >= 2**31:
        raise BadInput("A clock in the message is too large.")
    return writer, clock


def _read_size(reader: Reader) -> int:
    if not (size := reader.number()):
        raise BadInput("A part of the update is empty.")
    return size


def _read_item(reader: Reader, info: int, writer: int, clock: int) -> Item:
    if info == _COLLECTED:
        return Item(writer, clock, clock + _read_size(reader))
    neighbours = tuple(_read_id(reader) for flag in (_HAS_LEFT, _HAS_RIGHT) if info & flag)
    parent = root = None
    if not neighbours:
        if reader.number() == 1:
            root = reader.text()
        else:
            parent = _read_id(reader)
        if info & _HAS_KEY:
            reader.text()
    kind, size, text, is_text = info & _KIND, 1, "", None
    if kind == _STRING and (text := reader.text()):
        size = len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2
    elif kind == _DELETED:
        size = _read_size(reader)
    elif kind == _VALUES:
        _skip_values(reader, size := _read_size(reader))
    elif kind == _BINARY:
        reader.blob()
    elif kind == _SHARED and (shared_type := reader.number()) in _SHARED_TYPES:
        is_text = shared_type == _SHARED_TEXT
    else:
        raise BadInput("The update holds a kind of content that no document here has.")
    return Item(writer, clock, clock + size, neighbours, parent, root, text, is_text)


def _skip_values(reader: Reader, count: int) -> None:
    outer: list[tuple[int, bool]] = []
    has_keys = False
    while count or outer:
        if not count:
            count, has_keys = outer.pop()
            continue
        count -= 1
        if has_keys:
            reader.text()
        tag = reader.byte()
        if tag in (_OBJECT, _LIST):
            outer.append((count, has_keys))
            count, has_keys = reader.number(), tag == _OBJECT
            if len(outer) > VALUE_DEPTH_LIMIT:
                raise BadInput(f"A value is nested more than {VALUE_DEPTH_LIMIT} deep.")
        elif tag == _TEXT:
            reader.text()
        elif tag == _INTEGER:
            reader.number()
        elif tag == _BYTES:
            reader.blob()
        elif tag in _FIXED_SIZES:
            reader.take(_FIXED_SIZES[tag])
        else:
            raise BadInput("The update holds a value of no known type.")
