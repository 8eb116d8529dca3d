"""Who is in a room, and the one room that is only for that."""

from ganymede.actors.rooms import handle as h
from ganymede.actors.rooms.peer import Peer
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.errors import BadInput
from ganymede.notebooks import ywire

PRESENCES_PER_PEER = 256

_NO_WRITERS, _NO_CHANGE = b"\0", b"\0\0"


class Presence:
    def __init__(self) -> None:
        self._peers: dict[Peer, dict[int, tuple[int, bytes]]] = {}

    def join(self, peer: Peer) -> None:
        if present := {client: state for known in self._peers.values() for client, state in known.items()}:
            peer.put(ywire.pack_presences(present))
        self._peers[peer] = {}

    def leave(self, peer: Peer) -> None:
        if gone := {client: (clock + 1, b"null") for client, (clock, _) in self._peers.pop(peer, {}).items()}:
            self._tell_all(gone)

    def hear(self, peer: Peer, presences: ywire.Presences) -> None:
        """Clients repeat what they hear of others, so a presence belongs to the peer that first told it."""
        for client, (clock, state) in presences.items():
            owner = next((known for known in self._peers.values() if client in known), self._peers[peer])
            if state == b"null":
                owner.pop(client, None)
            elif clock >= owner.get(client, (0,))[0]:
                owner[client] = clock, state
        if len(self._peers[peer]) > PRESENCES_PER_PEER:
            raise BadInput(f"A connection may speak for at most {PRESENCES_PER_PEER} clients.")
        self._tell_all(presences)  # To its sender too: JupyterLab drops a socket that is silent for 30 s.

    def end_all(self) -> None:
        peers, self._peers = self._peers, {}
        for peer in peers:
            peer.end()

    def _tell_all(self, presences: ywire.Presences) -> None:
        message = ywire.pack_presences(presences)
        for peer in self._peers:
            peer.put(message)


class PresenceRoom:
    """Its clients sync a document too, which stays empty."""

    def __init__(self) -> None:
        self._mailbox = Mailbox[h.AboutPeers]()
        self._presence = Presence()
        self.handle = h.Meeting(self._mailbox)

    async def live(self) -> None:
        try:
            await self._mailbox.serve(self._on_mail)
        finally:
            self._presence.end_all()

    async def _on_mail(self, mail: h.AboutPeers) -> None:
        if isinstance(mail, h.Leave):
            self._presence.leave(mail.peer)
            return
        if isinstance(mail, h.Join):
            mail.peer.put(ywire.pack(ywire.SYNC, ywire.STATE_VECTOR, _NO_WRITERS))
            self._presence.join(mail.peer)
        elif isinstance(mail.said, ywire.Awareness):
            self._presence.hear(mail.peer, mail.said.presences)
        elif isinstance(mail.said, ywire.StateVector):
            mail.peer.put(ywire.pack(ywire.SYNC, ywire.MISSING, _NO_CHANGE))
        mail.answer.give(None)
