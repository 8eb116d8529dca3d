"""A room's actor: it owns one shared document, and keeps its peers' copies in step with it."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar, assert_never

import trio
from attrs import frozen
from trio.lowlevel import ParkingLot

from ganymede.actors.runtime.mailbox import Ask, Mailbox
from ganymede.errors import BadInput
from ganymede.notebooks import ywire

if TYPE_CHECKING:
    from ganymede.notebooks.crdt.document import Document

T = TypeVar("T")

PEER_BACKLOG_LIMIT = 64 * 2**20
PRESENCES_PER_PEER = 256


class Peer:
    """The queue to one connection. Past its bound it ends, and the client syncs again when it returns."""

    def __init__(self) -> None:
        self._messages: deque[bytes] = deque()
        self._bytes = self._largest = 0
        self._waiting = ParkingLot()
        self._has_ended = False

    def put(self, message: bytes) -> None:
        self._bytes += len(message)
        self._largest = max(self._largest, len(message))
        if self._bytes - self._largest > PEER_BACKLOG_LIMIT:
            self._messages.clear()
            self.end()
        elif not self._has_ended:
            self._messages.append(message)
            self._waiting.unpark()

    def end(self) -> None:
        self._has_ended = True
        self._waiting.unpark()

    async def take(self) -> list[bytes]:
        """None once it has ended."""
        while not self._messages and not self._has_ended:
            await self._waiting.park()
        messages = list(self._messages)
        self._messages.clear()
        self._bytes = self._largest = 0
        return messages


@frozen
class _Edit(Ask[Any]):
    action: Callable[["Document"], Any]


@frozen
class _Join:
    peer: Peer


@frozen
class _Leave:
    peer: Peer


@frozen
class _Hear(Ask[bool]):
    """Answered with whether the peer's copy is of this room's lineage."""

    peer: Peer
    message: bytes


_Mail = _Edit | _Join | _Leave | _Hear


@frozen(eq=False)
class RoomHandle:
    _mailbox: Mailbox[_Mail]

    async def edit(self, action: Callable[["Document"], T]) -> T:
        """Runs a quick function on the document, as one transaction in the actor's turn."""
        result: T = await self._mailbox.ask(_Edit(action))
        return result

    @asynccontextmanager
    async def join(self) -> AsyncIterator[Peer]:
        await self._mailbox.tell(_Join(peer := Peer()))
        try:
            yield peer
        finally:
            with trio.CancelScope(shield=True):
                await self._mailbox.tell(_Leave(peer))

    async def hear(self, peer: Peer, message: bytes) -> bool:
        return await self._mailbox.ask(_Hear(peer, message))


class RoomActor:
    def __init__(self, document: "Document") -> None:
        self._document = document
        self._mailbox = Mailbox[_Mail]()
        self._peers: dict[Peer, dict[int, tuple[int, bytes]]] = {}
        self.handle = RoomHandle(self._mailbox)

    async def live(self) -> None:
        try:
            await self._mailbox.serve(self._on_mail)
        finally:
            for peer in self._peers:
                peer.end()
            self._document.close()

    async def _on_mail(self, mail: _Mail) -> None:
        try:
            match mail:
                case _Edit():
                    with self._document.transaction():
                        result = mail.action(self._document)
                    mail.answer.give(result)
                case _Join():
                    self._welcome(mail.peer)
                case _Leave():
                    gone = {
                        client: (clock + 1, b"null")
                        for client, (clock, _) in self._peers.pop(mail.peer).items()
                    }
                    if gone:
                        self._tell_all(ywire.pack_presences(gone))
                case _Hear():
                    mail.answer.give(self._hear(mail.peer, mail.message))
                case _:
                    assert_never(mail)
        finally:
            for update in self._document.take_updates():
                if self._peers:
                    self._tell_all(ywire.pack(ywire.SYNC, ywire.UPDATE, update))

    def _welcome(self, peer: Peer) -> None:
        peer.put(ywire.pack(ywire.SYNC, ywire.STATE_VECTOR, self._document.state_vector()))
        if present := {client: state for known in self._peers.values() for client, state in known.items()}:
            peer.put(ywire.pack_presences(present))
        self._peers[peer] = {}

    def _hear(self, peer: Peer, message: bytes) -> bool:
        reader = ywire.Reader(message)
        kind = reader.number()
        if kind == ywire.AWARENESS:
            self._note_presences(peer, ywire.read_presences(reader.blob()))
            self._tell_all(message)  # To its sender too: JupyterLab drops a socket that is silent for 30 s.
        elif kind == ywire.SYNC:
            step, blob = reader.number(), reader.blob()
            try:
                if step == ywire.STATE_VECTOR:
                    peer.put(ywire.pack(ywire.SYNC, ywire.MISSING, self._document.missing_from(blob)))
                else:
                    self._document.apply(blob)
            except ywire.OtherLineage:
                return False
        return True

    def _note_presences(self, peer: Peer, presences: ywire.Presences) -> None:
        """Clients repeat what they hear of others, so a presence belongs to the peer that first told it."""
        for client, (clock, state) in presences.items():
            owner = next((known for known in self._peers.values() if client in known), self._peers[peer])
            if state == b"null":
                owner.pop(client, None)
            elif clock >= owner.get(client, (0,))[0]:
                owner[client] = clock, state
        if len(self._peers[peer]) > PRESENCES_PER_PEER:
            raise BadInput(f"A connection may speak for at most {PRESENCES_PER_PEER} clients.")

    def _tell_all(self, message: bytes) -> None:
        for peer in self._peers:
            peer.put(message)
