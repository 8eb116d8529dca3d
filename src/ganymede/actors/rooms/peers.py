"""Keeps a room's clients in step with its document, by Yjs's sync protocol.

Each side sends its state vector, and the other answers with what it lacks. A foreign client is first asked
for its whole copy, which the room merges by its content.

The room's answer may delete cells in which a returning client has typed. So it waits until that client's
edits have come, and until any conflict copy that holds them is safe.
"""

from typing import TYPE_CHECKING, cast

from attrs import define

from ganymede.actors.rooms.peer import Peer
from ganymede.actors.rooms.presence import Presence
from ganymede.actors.rooms.state import RoomState
from ganymede.errors import BadInput, Unavailable
from ganymede.notebooks import ywire
from ganymede.notebooks.yupdate import Foreign, Gap
from ganymede.storage.storage import Threads

if TYPE_CHECKING:
    from ganymede.notebooks.crdt.document import SharedDocument

APPLIED_IN_PLACE_BYTES = 64 * 2**10

_NO_WRITERS = b"\0"


@define
class _Exchange:
    unanswered: int = 0
    """State vectors that it has been sent."""
    owes_whole: bool = False
    """The last of those was empty."""
    awaits: bytes | None = None
    """Its state vector, which is yet to be answered."""
    has_news: bool = False
    is_level: bool = False
    """It has been sent all that it lacked, and so is sent each update."""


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

    def send_updates(self, *, is_hopeless: bool) -> None:
        """Unless it `is_hopeless`, they wait for the conflict copies that hold what they delete."""
        self._state.collect()
        if not (self._state.log.has_stored_owed or is_hopeless):
            return
        for update in self._state.take_outgoing():
            if level := [peer for peer, exchange in self._exchanges.items() if exchange.is_level]:
                message = ywire.pack(ywire.SYNC, ywire.UPDATE, update)
                for peer in level:
                    peer.put(message)
        for peer, exchange in self._exchanges.items():
            if exchange.awaits is not None and not self._must_wait(exchange):
                peer.put(ywire.pack(ywire.SYNC, ywire.MISSING, self._document.missing_from(exchange.awaits)))
                exchange.awaits, exchange.is_level = None, True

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
                exchange.has_news, exchange.awaits = self._document.has_news(said.data), said.data
        except Foreign:
            exchange.owes_whole, exchange.is_level, exchange.awaits = True, False, None
            peer.put(ywire.pack(ywire.SYNC, ywire.UPDATE, self._document.new_foreign_marker()))
            self._ask(peer, _NO_WRITERS)
        except Gap:
            if isinstance(said, ywire.Update) and said.is_answer:
                raise BadInput("The update builds on parts that it does not hold.") from None
            if not exchange.unanswered:  # It will be in the answer, with what it builds on.
                self._ask(peer, self._document.state_vector())
        return False

    async def _hear_update(self, peer: Peer, exchange: _Exchange, update: ywire.Update) -> bool:
        if update.is_answer and exchange.unanswered:
            exchange.unanswered -= 1
        if exchange.owes_whole:
            if exchange.unanswered:
                return False  # It will be in the whole.
            is_alone = not any(other.is_level for other in self._exchanges.values())
            exchange.awaits = await self._threads.run(self._merge_foreign, update.data, is_alone)
            exchange.owes_whole = False
            return True
        if len(update.data) > APPLIED_IN_PLACE_BYTES:
            received = await self._threads.run(self._document.receive, update.data, exchange.is_level)
        else:
            received = self._document.receive(update.data, exchange.is_level)
        if received.stray_text.strip():
            self._state.keep_stray_text(received.stray_text)
        return received.has_server_writes

    def _merge_foreign(self, whole: bytes, is_alone: bool) -> bytes:
        """Whoever is typing in the room keeps their cells, and with them their cursors."""
        copy = self._document.read_foreign(whole)
        content = self._state.merged_with_client(copy.peek(), copy.shown("hash"))
        self._document.take_foreign(whole, content, keeps_its_cells=is_alone)
        return copy.state_vector()

    def _must_wait(self, exchange: _Exchange) -> bool:
        if exchange.is_level or exchange.awaits == _NO_WRITERS:
            return False
        return bool(exchange.has_news and exchange.unanswered) or not self._state.log.has_stored_owed

    def _ask(self, peer: Peer, state_vector: bytes) -> None:
        self._exchanges[peer].unanswered += 1
        peer.put(ywire.pack(ywire.SYNC, ywire.STATE_VECTOR, state_vector))
