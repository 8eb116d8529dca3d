"""A scripted page: it holds a real Yjs copy of one document, and reconnects for as long as it is online."""

import math
from contextlib import suppress
from random import Random
from typing import Any

import trio

from ganymede.actors.rooms.handle import FileId, Lease, Peer
from ganymede.errors import Refusal
from ganymede.notebooks import ywire
from ganymede.notebooks.crdt.replica import Replica
from ganymede.notebooks.formats import Kind
from ganymede.sim.documents.words import Words, cell_of, document_of, spaced, words_in
from ganymede.sim.history import Saw
from ganymede.sim.playing import TICK, Outcome
from ganymede.sim.server import Server

RECONNECT_SECS = (0.125, 0.5, 2, 8)


class Tab:
    def __init__(
        self, name: str, number: int, server: Server, path: str, outcome: Outcome, words: Words
    ) -> None:
        self.name = name
        self.server = server
        self.life = trio.CancelScope()
        self._path = path
        self._outcome = outcome
        self._words = words
        self._random = Random(number)
        self._kind: Kind = "notebook" if path.endswith(".ipynb") else "text"
        self._replica = Replica(number, is_notebook=self._kind == "notebook")
        self._file: FileId | None = None
        self._online = trio.Event()
        self._online.set()
        self._link = trio.CancelScope()
        self._outgoing: trio.MemorySendChannel[bytes] | None = None
        self._lease: Lease | None = None
        self._is_synced = False

    async def live(self) -> None:
        with self.life:
            failures = 0
            while True:
                await self._online.wait()
                await self.server.wait_until_up()
                with trio.CancelScope() as self._link, suppress(Refusal):
                    await self._connect()
                failures = 0 if self._is_synced else failures + 1
                self._outgoing, self._lease, self._is_synced = None, None, False
                await trio.sleep(RECONNECT_SECS[min(failures, len(RECONNECT_SECS) - 1)])

    def go_offline(self) -> None:
        """Whatever is on its way, in either direction, is lost."""
        if self._online.is_set():
            self._online = trio.Event()
        self._outgoing = None
        self._link.cancel()

    def go_online(self) -> None:
        self._online.set()

    def edit(self, random: Random, *, adds_cell: bool) -> None:
        if not (document := document_of(self._replica.text().encode())):
            return
        word = self._words.new(document)
        if adds_cell and self._kind == "notebook":
            update = self._replica.add_cell(random.random(), cell_of(word))
        else:
            update = self._replica.type(random.random(), spaced(word), at_end=random.random() < 0.8)
        is_online = self._is_synced and self._outgoing and self.server.is_up
        if not is_online:
            self._outcome.reached.add("typing while offline")
        self._note(Saw.TYPE, word, "online" if is_online else "connecting" if self._outgoing else "offline")
        self._send(ywire.pack(ywire.SYNC, ywire.UPDATE, update))

    async def save(self) -> None:
        if self._lease:
            await self._lease.save()

    def report(self) -> None:
        if self._is_synced:
            self._note(Saw.VIEW, self._replica.shown("path"), words_in(self._replica.text().encode()))

    async def _connect(self) -> None:
        rooms = self.server.actors.rooms
        async with rooms.leased(self._kind, self._file or self._path) as lease, lease.room.join() as peer:
            self._file, self._lease = self._file or FileId(lease.room.snapshot().file.id), lease
            self._outgoing, messages = trio.open_memory_channel[bytes](math.inf)
            self._send(ywire.pack(ywire.SYNC, ywire.STATE_VECTOR, self._replica.state_vector()))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read, peer)
                async for message in messages:
                    await self._travel()
                    said: Any = ywire.read_message(message)
                    try:
                        await lease.room.hear(peer, said)
                    except Refusal as refusal:
                        if refusal.status == 400:
                            self._outcome.history.note(Saw.FAULT, what=f"{self.name} is refused: {refusal}")
                        self._link.cancel()

    async def _read(self, peer: Peer) -> None:
        server = self.server.process
        while messages := await peer.take():
            await self._travel()
            if not server.is_alive:
                break
            for said in map(ywire.read_message, map(b"".join, messages)):
                if isinstance(said, ywire.StateVector):
                    if said.data == b"\0":
                        self._is_synced = False
                        self._outcome.reached.add("a foreign client")
                    self._send(ywire.pack(ywire.SYNC, ywire.MISSING, self._replica.missing_from(said.data)))
                elif isinstance(said, ywire.Update):
                    self._replica.apply(said.data)
                    self._is_synced |= said.is_answer
        self._link.cancel()

    async def _travel(self) -> None:
        await trio.sleep(self._random.choice((0, 0, TICK, 4 * TICK)))
        await trio.lowlevel.checkpoint_if_cancelled()

    def _send(self, message: bytes) -> None:
        if self._outgoing:
            self._outgoing.send_nowait(message)

    def _note(self, saw: Saw, about: str, what: str) -> None:
        self._outcome.history.note(saw, self.server.name, client=self.name, id=about, what=what)
