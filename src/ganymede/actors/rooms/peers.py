"""Keeps a room's clients in step with its document, by Yjs's sync protocol.

Each side sends its state vector, and the other answers with what it lacks. Two kinds of returning client are
first asked for their whole copy, which the room merges by its content. Yjs would double a foreign one. And it
would splice together the two versions of a line that was edited both in the client and in the file.

The room's answer may delete cells in which a returning client has typed. So it waits until that client's
edits have come, and until any conflict copy that holds them is safe.
"""

import re
from enum import Enum, auto
from typing import TYPE_CHECKING, cast

from attrs import define

from ganymede.actors.rooms.peer import Peer
from ganymede.actors.rooms.presence import Presence
from ganymede.actors.rooms.state import RoomState
from ganymede.errors import BadInput, Unavailable
from ganymede.notebooks import ywire
from ganymede.notebooks.cells import ClientChanges
from ganymede.notebooks.yupdate import Foreign, Gap
from ganymede.storage.storage import Threads

if TYPE_CHECKING:
    from ganymede.notebooks.crdt.document import SharedDocument

APPLIED_IN_PLACE_BYTES = 64 * 2**10

_NO_WRITERS = b"\0"
_EMOJI = re.compile(rb"[\xf0-\xf4][\x80-\xbf]{3}")
"""Checking where one goes can take a reading of the whole document."""


class _Whole(Enum):
    """Why a client has been asked for its whole copy."""

    FOREIGN = auto()
    DIVERGED = auto()


@define
class _Exchange:
    unanswered: int = 0
    """State vectors that it has been sent."""
    owes_whole: _Whole | None = None
    """The last of those was empty."""
    awaits: bytes | None = None
    """Its state vector, which is yet to be answered."""
    is_level: bool = False
    """It has been sent all that it lacked, and so is sent each update."""
    shows_another: bool = False
    """It came with a document that has been replaced, and has yet to confirm that it has the new one."""

    @property
    def returning_with(self) -> bytes | None:
        return None if self.is_level or self.awaits == _NO_WRITERS else self.awaits


class Peers:
    def __init__(self, state: RoomState, threads: Threads) -> None:
        self._state = state
        self._document = cast("SharedDocument", state.document)
        self._threads = threads
        self._presence = Presence()
        self._exchanges: dict[Peer, _Exchange] = {}

    def __len__(self) -> int:
        return len(self._exchanges)

    def join(self, peer: Peer) -> None:
        self._exchanges[peer] = _Exchange()
        self._ask(peer, self._document.state_vector())
        self._presence.join(peer)

    def leave(self, peer: Peer) -> None:
        self._exchanges.pop(peer, None)
        self._presence.leave(peer)

    def end_all(self) -> None:
        self._exchanges.clear()
        self._presence.end_all()

    async def send_updates(self) -> None:
        """They wait for the conflict copies that hold what they delete."""
        self._state.collect()
        if self._exchanges and not self._state.log.has_stored_owed:
            return
        for update in self._state.take_outgoing():
            if level := [peer for peer, exchange in self._exchanges.items() if exchange.is_level]:
                head = ywire.pack(ywire.SYNC, ywire.UPDATE, len(update))
                for peer in level:
                    peer.put(head, update)
        for peer, exchange in self._exchanges.items():
            if exchange.awaits is not None and not (exchange.returning_with and exchange.unanswered):
                if exchange.shows_another:
                    peer.put(ywire.pack(ywire.SYNC, ywire.UPDATE, self._document.new_receipt()))
                missing = await self._threads.run(self._document.take_missing_from, exchange.awaits)
                peer.put(ywire.pack(ywire.SYNC, ywire.MISSING, sum(map(len, missing))), *missing)
                exchange.awaits, exchange.is_level = None, True
                if exchange.shows_another:
                    self._ask(peer, self._document.state_vector())

    async def hear(self, peer: Peer, said: ywire.StateVector | ywire.Update | ywire.Awareness) -> bool:
        """Returns whether it may have changed what only the server should say, such as which cells run."""
        if not (exchange := self._exchanges.get(peer)):
            raise Unavailable("The room has closed.")
        try:
            if isinstance(said, ywire.Awareness):
                self._presence.hear(peer, said.presences)
            elif isinstance(said, ywire.Update):
                return await self._hear_update(peer, exchange, said)
            elif not exchange.owes_whole:
                self._document.check_copy(said.data)
                exchange.shows_another = said.data != _NO_WRITERS and self._document.has_replaced(said.data)
                exchange.awaits = said.data
        except Foreign:
            exchange.owes_whole, exchange.is_level, exchange.awaits = _Whole.FOREIGN, False, None
            peer.put(ywire.pack(ywire.SYNC, ywire.UPDATE, self._document.new_foreign_marker()))
            self._ask(peer, _NO_WRITERS)
        except Gap:
            if isinstance(said, ywire.Update) and said.is_answer:
                raise BadInput("The update builds on parts that it does not hold.") from None
            if not exchange.unanswered:  # It will be in the answer, with what it builds on.
                self._ask(peer, self._document.state_vector())
        return False

    def take_changes(self) -> ClientChanges | None:
        return self._document.take_client_changes()

    async def _hear_update(self, peer: Peer, exchange: _Exchange, update: ywire.Update) -> bool:
        if update.is_answer and exchange.unanswered:
            exchange.unanswered -= 1
        if exchange.owes_whole:
            if exchange.unanswered:
                return False  # It will be in the whole.
            is_alone = not any(other.is_level for other in self._exchanges.values())
            diverged_at = exchange.returning_with if exchange.owes_whole is _Whole.DIVERGED else None
            exchange.awaits, exchange.shows_another = await self._threads.run(
                self._merge_whole, update.data, diverged_at, is_alone
            )
            exchange.owes_whole = None
            return True
        if not (exchange.is_level or exchange.awaits) and self._document.is_replacement():
            raise Foreign  # It has not said which document it has.
        if returning_with := exchange.returning_with:
            if await self._threads.run(self._document.has_diverged, returning_with, update.data):
                exchange.owes_whole = _Whole.DIVERGED
                self._ask(peer, _NO_WRITERS)
                return False
        elif exchange.shows_another:
            exchange.shows_another = exchange.unanswered > 0
            return await self._threads.run(self._receive_into_copy, update.data)
        elif len(update.data) <= APPLIED_IN_PLACE_BYTES and not _EMOJI.search(update.data):
            return self._receive(update.data, None)
        return await self._threads.run(self._receive, update.data, returning_with)

    def _receive(self, data: bytes, returning_with: bytes | None) -> bool:
        received = self._document.receive(data, returning_with)
        self._state.owe(received.overwritten)
        if received.stray_text.strip():
            self._state.keep_stray_text(received.stray_text)
        return received.has_server_writes

    def _receive_into_copy(self, data: bytes) -> bool:
        before = self._document.content()
        has_server_writes = self._receive(data, None)
        if (after := self._document.content()) != before:
            self._state.owe(after)
            self._document.write(before)
        return has_server_writes

    def _merge_whole(self, whole: bytes, diverged_at: bytes | None, is_alone: bool) -> tuple[bytes, bool]:
        """Returns the client's state vector, and whether it has another document altogether.

        Whoever is typing in the room keeps their cells and cursors.
        """
        copy = self._document.read_foreign(whole)
        base, theirs = self._state.base_with(copy.shown("hash")), copy.peek()
        if self._document.lacks_receipt(copy.state_vector()) and self._state.has_edits(theirs, base):
            base = None
        is_another = base is None and not self._state.is_related_to(theirs)
        if (
            diverged_at
            and base is None
            and not (is_another or self._document.has_taken_a_copy_since(diverged_at))
        ):
            self._receive(whole, diverged_at)
        else:
            content = self._state.merged_with_client(base, theirs)
            self._document.take_foreign(whole, content, keeps_its_cells=is_alone)
        return copy.state_vector(), is_another

    def _ask(self, peer: Peer, state_vector: bytes) -> None:
        self._exchanges[peer].unanswered += 1
        peer.put(ywire.pack(ywire.SYNC, ywire.STATE_VECTOR, state_vector))
