"""A room and its clients, with messages delayed and lost in any order."""

import re
from collections import Counter, deque

import trio
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import feed, fuzz, new_room, sound_messages
from support.notebooks import code_cell, notebook
from support.stage import staged, wait

from ganymede.notebooks import ywire
from ganymede.notebooks.crdt.replica import Replica
from ganymede.notebooks.encoding import Encoder
from ganymede.notebooks.yupdate import read_update
from ganymede.sim.machine import ROOT


class Tab:
    def __init__(self, number, room):
        self.replica = Replica(number, is_notebook=True)
        self.room = room
        self.peer = None

    async def connect(self):
        if self.peer:
            await self.joining.__aexit__(None, None, None)
        self.joining = self.room.join()
        self.peer = await self.joining.__aenter__()
        self.outgoing, self.incoming = deque([ywire.StateVector(self.replica.state_vector())]), deque()

    def edit(self, word, place, adds_cell):
        cell, replica = code_cell(word, word), self.replica
        update = replica.add_cell(place, cell) if adds_cell else replica.type(place, word, at_end=True)
        self.outgoing.append(ywire.Update(update, False))
        return word

    async def send(self):
        if self.outgoing:
            await self.room.hear(self.peer, self.outgoing.popleft())

    async def receive(self):
        with trio.move_on_after(0.01):
            self.incoming += map(ywire.read_message, map(b"".join, await self.peer.take()))
        said = self.incoming.popleft() if self.incoming else None
        if isinstance(said, ywire.StateVector):
            self.outgoing.append(ywire.Update(self.replica.missing_from(said.data), True))
        elif said:
            self.replica.apply(said.data)


ACTS = st.sampled_from(["type", "type", "add", "send", "send", "receive", "receive", "reconnect"])


@given(st.lists(st.tuples(st.integers(0, 1), ACTS, st.floats(0, 0.99)), max_size=40))
def test_all_copies_converge_with_every_word_once(steps):
    async def settle(tabs):
        while True:
            for tab in tabs:
                await tab.send()
                await tab.receive()
            if not any(tab.outgoing or tab.incoming or tab.peer._messages for tab in tabs):
                return

    async def main():
        async with staged() as stage:
            stage.machine.add(f"{ROOT}/a.ipynb", Encoder().file_bytes(notebook({"a": "<0>"})))
            lease = await stage.actors.rooms.lease("notebook", "a.ipynb")
            tabs, typed = [Tab(number, lease.room) for number in (1, 2)], ["<0>"]
            for tab in tabs:
                await tab.connect()
            await settle(tabs)
            for number, (who, act, place) in enumerate(steps, 1):
                if act in ("type", "add"):
                    typed.append(tabs[who].edit(f"<{number}>", place, act == "add"))
                else:
                    await {
                        "send": tabs[who].send,
                        "receive": tabs[who].receive,
                        "reconnect": tabs[who].connect,
                    }[act]()
            await settle(tabs)
            await wait(1)
            saved = re.findall(r'(?<!"id": ")<\d+>', stage.machine.names[f"{ROOT}/a.ipynb"].data.decode())
            assert tabs[0].replica.text() == tabs[1].replica.text() == "".join(saved)
            assert Counter(saved) == Counter(typed)
            for tab in tabs:
                await tab.joining.__aexit__(None, None, None)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_sound_messages_are_taken():
    assert {feed(message) for message in sound_messages()} == {"taken"}


def test_an_emoji_put_straight_into_an_array_is_refused():
    """pycrdt would loop for ever on reading it."""
    cells = next(item for item in read_update(new_room().missing_from(b"\0")).items if item.root == "cells")
    beside_a_cell = ywire.pack(1, 1, 7, 0) + b"\x84" + ywire.pack(cells.writer, cells.start, "🪐".encode(), 0)
    assert feed(ywire.pack(ywire.SYNC, ywire.UPDATE, beside_a_cell)) == "BadInput"


def test_mangled_messages_are_taken_or_refused_cleanly():
    outcomes = fuzz(seed=0, count=6000)
    assert min(outcomes[kind] for kind in ("taken", "BadInput", "Gap")) > 100
