"""A room's Yjs document.

Yjs merges two copies by who wrote each part. If both took the same text from the file, each under an id of
its own, merging them doubles it. So whenever a document takes content from elsewhere, it also writes a
*marker*, under an id that shows it to be one. A copy with a marker that this one lacks is *foreign*, and is
merged by its content.

pycrdt keeps every other thread waiting while it works. So a notebook's first cells are written in *slices*,
each under an id of its own, by which it can later be asked for alone.

pycrdt's subscriptions must be freed on the thread that made them, so none outlives a call.
"""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from attrs import frozen
from pycrdt import Doc, Map, Text, merge_updates

from ganymede.notebooks import yupdate, ywire, ywrite
from ganymede.notebooks.cells import ClientChanges
from ganymede.notebooks.crdt.shared_cell import read
from ganymede.notebooks.crdt.shared_notebook import SharedNotebook
from ganymede.notebooks.crdt.text import mend_line_endings, set_text
from ganymede.notebooks.formats import Kind
from ganymede.notebooks.yupdate import Clocks, Deletions, Foreign, Item, ParsedUpdate
from ganymede.notebooks.yvalues import editable_text, into_y
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Buffer

# The top bits of the ids that the server writes under. Format 1 wrote everything under the first.
_MARKER_TAG, _SERVER_TAG, _RECEIPT_TAG, _SLICE_TAG = 0x6A9E5, 0x6A9E6, 0x6A9E7, 0x6A9E8
_NOTHING = b"\0\0"


@frozen
class Received:
    stray_text: str
    """What was typed into a cell that is gone."""
    overwritten: Any
    """The content as it was, if the update took away text that its sender had never seen."""
    has_server_writes: bool
    """It gave back what an earlier server wrote and did not store."""


class SharedDocument:
    def __init__(self, kind: Kind, seed: str) -> None:
        """`seed` must differ for each opening."""
        self._kind = kind
        self._seed = seed
        self._doc = _new_doc(_SERVER_TAG, seed)
        self._markers = _new_doc(_MARKER_TAG, seed)
        self._state: Map[Any] = self._doc.get("state", type=Map)
        self._notebook = SharedNotebook(self._doc, self._doc.client_id ^ 1) if kind == "notebook" else None
        self._text = Text() if self._notebook else self._doc.get("source", type=Text)
        self._admission = yupdate.Admission()
        self._updates: list[bytes] = []
        self._is_indexed = False
        self._strangers = 0
        first = zlib.crc32(seed.encode())
        self._slice_writers = (_SLICE_TAG << 32 | number & 0xFFFFFFFF for number in itertools.count(first))
        self._fresh_slices: dict[int, bytes] = {}
        """As they were written, for the first client. They are dropped at any change to the cells."""

    # As any document

    def replay(self, updates: Sequence[bytes]) -> None:
        with self._doc.transaction():
            for update in updates:
                self._doc.apply_update(update)
        if self._notebook:
            self._notebook.note_replayed(sum(map(len, updates)))

    def peek(self) -> Any:
        return self._notebook.peek() if self._notebook else editable_text(str(self._text))

    def content(self) -> Any:
        with self._transaction():
            return self._notebook.content() if self._notebook else str(self._text)

    def write(self, content: Any) -> None:
        self._ensure_indexed()
        count, matters, self._fresh_slices = len(self._updates), True, {}
        if self._notebook and self._notebook.is_empty:
            for writer, update in self._notebook.fill(content["cells"], self._slice_writers):
                self._doc.apply_update(update)
                self._fresh_slices[writer] = update
            self._updates += self._fresh_slices.values()
        with self._transaction():
            if self._notebook:
                matters = self._notebook.write(content) or bool(self._fresh_slices)
            else:
                set_text(self._text, content)
        if matters and len(self._updates) > count:
            self._mark_from(count)

    def note_replacement(self) -> None:
        self._note_moment("replaced_at")

    @contextmanager
    def editing(self) -> Iterator[SharedNotebook]:
        assert self._notebook
        count = len(self._updates)
        with self._transaction():
            yield self._notebook
        if len(self._updates) > count:
            self._fresh_slices = {}

    def show(self, state: Json) -> None:
        with self._transaction():
            for key, value in into_y(state).items():
                if self._state.get(key) != value:
                    self._state[key] = value

    def take_updates(self) -> list[bytes]:
        updates, self._updates = self._updates, []
        return updates

    def whole(self) -> list[bytes]:
        return self._updates_for({})

    # As a shared one

    def shown(self, key: str) -> Any:
        return read(self._state).get(key)

    def take_client_changes(self) -> ClientChanges | None:
        return self._notebook.take_client_changes() if self._notebook else None

    def state_vector(self) -> bytes:
        return self._doc.get_state()

    def check_copy(self, state_vector: bytes) -> None:
        """Raises BadInput or Foreign."""
        theirs, ours = yupdate.read_clocks(state_vector), self._clocks()
        self._check_markers(theirs, ours)
        if _is_ahead(theirs, ours) and (self.has_replaced(state_vector) or self.lacks_receipt(state_vector)):
            raise Foreign

    def has_replaced(self, state_vector: bytes) -> bool:
        """Whether that copy is from before the file became another document."""
        return _is_ahead(self._moment("replaced_at"), yupdate.read_clocks(state_vector))

    def new_receipt(self) -> bytes:
        """An update for a client that is about to be shown another document. Its answer brings it back."""
        self._strangers += 1
        return _add_marker(_new_doc(_RECEIPT_TAG, f"{self._seed} {self._strangers}"))

    def lacks_receipt(self, state_vector: bytes) -> bool:
        """If so, that copy has the new document, and yet its edits may have been meant for the old."""
        ours = self._clocks()
        return any(
            writer >> 32 == _RECEIPT_TAG and writer not in ours
            for writer in yupdate.read_clocks(state_vector)
        )

    def has_taken_a_copy_since(self, state_vector: bytes) -> bool:
        """If so, that copy's news may already be here, under another writer's name."""
        return _is_ahead(self._moment("merged_at"), yupdate.read_clocks(state_vector))

    def is_replacement(self) -> bool:
        return bool(self._moment("replaced_at"))

    def has_diverged(self, state_vector: bytes, data: bytes) -> bool:
        """Whether a returning copy was edited while this one took other content from the file."""
        known = self._clocks()
        markers = {writer: clock for writer, clock in known.items() if writer >> 32 == _MARKER_TAG}
        if not _is_ahead(markers, yupdate.read_clocks(state_vector)):
            return False
        update, deleted = (
            yupdate.read_update(data),
            yupdate.read_update(self.missing_from(self.state_vector())),
        )
        return _is_ahead(update.clocks, known) or not deleted.deletions.covers(update.deletions)

    def missing_from(self, state_vector: bytes) -> bytes:
        return b"".join(ywrite.as_one(self._updates_for(yupdate.read_clocks(state_vector))))

    def take_missing_from(self, state_vector: bytes) -> list[Buffer]:
        """For a client."""
        updates, self._fresh_slices = self._updates_for(yupdate.read_clocks(state_vector)), {}
        return ywrite.as_one(updates)

    def _updates_for(self, theirs: Clocks) -> list[bytes]:
        """Each slice that they lack, and then the rest with all the deletions."""
        ours, updates = dict(self._clocks()), []
        slices = {writer: ours[writer] for writer in sorted(ours) if writer >> 32 == _SLICE_TAG}
        deletions_size = len(self._doc.get_update(self.state_vector())) - 1 if slices else 0
        for writer, clock in slices.items():
            if (known := theirs.get(writer, 0)) == 0 and writer in self._fresh_slices:
                updates.append(self._fresh_slices[writer])
            elif known < clock:
                update = self._doc.get_update(ywrite.state_vector(ours | {writer: known}))
                updates.append(update[:-deletions_size] + ywrite.NO_DELETIONS)
        return [*updates, self._doc.get_update(ywrite.state_vector({**theirs, **slices}))]

    def receive(self, data: bytes, returning_with: bytes | None = None) -> Received:
        """Raises BadInput, Foreign or Gap, having changed nothing.

        A client that has been away is `returning_with` the state vector that it had then.
        """
        update, known = yupdate.read_update(data), self._clocks()
        self._check_markers(update.clocks, known)
        self._admit(update, known)
        new = [item for item in update.items if item.end > known.get(item.writer, 0)]
        before, missed = (
            (self.content(), self.missing_from(returning_with)) if returning_with else (None, b"")
        )
        deleted = self._apply(data, update, is_live=not returning_with)

        def unseen_losses(items: Iterable[Item]) -> list[Item]:
            """Text that went with a cell, and that the sender did not delete knowingly."""
            ends = ((item, (item.writer, item.end - 1)) for item in items if item.text)
            return [item for item, end in ends if deleted.has(*end) and not update.deletions.has(*end)]

        stray = "".join(item.text for item in unseen_losses(new) if not _is_servers(item.writer))
        may_have_overwritten = missed and not update.deletions.covers(deleted)
        has_overwritten = may_have_overwritten and unseen_losses(yupdate.read_update(missed).items)
        return Received(
            stray, before if has_overwritten else None, any(_is_servers(item.writer) for item in new)
        )

    def new_foreign_marker(self) -> bytes:
        """An update for a foreign client alone. With it, that client is foreign to every other room too."""
        self._strangers += 1
        return _add_marker(_new_doc(_MARKER_TAG, f"{self._seed} {self._strangers}"))

    def read_foreign(self, whole: bytes) -> "SharedDocument":
        copy = SharedDocument(self._kind, f"{self._seed} copy")
        copy._admission.check(yupdate.read_update(whole), {})
        copy.replay([whole])
        return copy

    def take_foreign(self, whole: bytes, content: Any, *, keeps_its_cells: bool) -> None:
        """Takes in a foreign copy's history, so that it is foreign no more, and then becomes `content`."""
        update = yupdate.read_update(whole)
        self._admit(update, self._clocks())
        count = len(self._updates)
        self._apply(whole, update, arrivals_win=keeps_its_cells)
        self.write(content)
        self._note_moment("merged_at")
        self._join_updates_from(count)

    def _admit(self, update: ParsedUpdate, known: Clocks) -> None:
        self._admission.check(update, known)
        if not self._admission.is_unsure_of(update, known):
            return
        # What clients wrote, and the slices that they wrote into, is mostly enough, and far quicker to read.
        unread = {writer: clock for writer, clock in known.items() if _is_servers(writer)}
        by_clients = yupdate.read_update(self.missing_from(ywrite.state_vector(unread)))
        for item in (*by_clients.items, *update.items):
            for writer, _ in item.needs:
                if writer >> 32 == _SLICE_TAG:
                    unread.pop(writer, None)
        for skipped in (unread, {}):
            self._admission = yupdate.Admission()
            self._admission.check(
                yupdate.read_update(self.missing_from(ywrite.state_vector(skipped))), skipped
            )
            self._admission.check(update, known)
            if not self._admission.is_unsure_of(update, known):
                return

    def _apply(
        self, data: bytes, update: ParsedUpdate, *, is_live: bool = False, arrivals_win: bool | None = None
    ) -> Deletions:
        """Returns what it deleted."""
        notebook, deletions = self._notebook, [b"\0"]
        if data != _NOTHING:
            self._fresh_slices = {}
        with self._transaction():
            if notebook and any(item.is_text is not None for item in update.items):
                notebook.refresh()  # It may move a cell, which can then no longer be read.
        count = len(self._updates)
        with notebook.noting_changes() if notebook else nullcontext(), self._transaction(deletions):
            self._doc.apply_update(data)
        deleted = yupdate.read_deletions(ywire.Reader(deletions[-1]))
        has_returns, has_restored = any("\r" in item.text for item in update.items), False
        with self._transaction():
            if notebook:
                moved = notebook.admit_arrivals(arrivals_win=arrivals_win)
                if moved and is_live:
                    has_restored = notebook.keep_sources(
                        moved, was_unseen=not update.deletions.covers(deleted)
                    )
                if has_returns:
                    notebook.refresh()
            elif has_returns:
                mend_line_endings(self._text)
        if has_restored:
            self._mark_from(count)
        self._join_updates_from(count)
        return deleted

    def _mark_from(self, count: int) -> None:
        with self._transaction():
            self._doc.apply_update(_add_marker(self._markers))
        self._updates.insert(count, self._updates.pop())  # No client may have the content without it.

    def _join_updates_from(self, count: int) -> None:
        """So that no client is shown what lay between them."""
        if len(self._updates) > count + 1:
            self._updates[count:] = [merge_updates(*self._updates[count:])]

    def _clocks(self) -> Clocks:
        return yupdate.read_clocks(self.state_vector())

    def _note_moment(self, key: str) -> None:
        with self._transaction():
            self._doc.apply_update(_add_marker(self._markers))
            self._state[key] = self._markers.get_state().hex()

    def _moment(self, key: str) -> Clocks:
        with suppress(ValueError, TypeError):
            return yupdate.read_clocks(bytes.fromhex(self.shown(key)))
        return {}

    def _check_markers(self, theirs: Clocks, ours: Clocks) -> None:
        if any(
            writer >> 32 == _MARKER_TAG and clock > ours.get(writer, 0) for writer, clock in theirs.items()
        ):
            raise Foreign

    def _ensure_indexed(self) -> None:
        if not self._is_indexed:
            self._is_indexed = True
            with self._transaction():
                if self._notebook:
                    self._notebook.index()
                else:
                    mend_line_endings(self._text)

    @contextmanager
    def _transaction(self, deletions: list[bytes] | None = None) -> Iterator[None]:
        def note(event: Any) -> None:
            if (update := event.update) != _NOTHING:
                self._updates.append(update)
                if deletions is not None:
                    deletions.append(event.delete_set)

        self._ensure_indexed()
        subscription = self._doc.observe(note)
        try:
            with self._doc.transaction():
                yield
        finally:
            self._doc.unobserve(subscription)


def _new_doc(tag: int, seed: str) -> Doc[Any]:
    return Doc(client_id=tag << 32 | zlib.crc32(seed.encode()))


def _add_marker(markers: Doc[Any]) -> bytes:
    before = markers.get_state()
    text = markers.get("markers", type=Text)
    text += "."
    return markers.get_update(before)


def _is_ahead(these: Clocks, those: Clocks) -> bool:
    return any(clock > those.get(writer, 0) for writer, clock in these.items())


def _is_servers(writer: int) -> bool:
    return writer >> 32 in (_MARKER_TAG, _SERVER_TAG, _SLICE_TAG)
