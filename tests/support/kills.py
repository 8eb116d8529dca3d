"""Kills a real server again and again, while two clients type and a cell prints."""

import itertools
import random
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import httpx
import pycrdt
from attrs import define
from websockets.exceptions import ConnectionClosed, InvalidMessage

from support.client import eventually
from support.notebooks import RoomClient, cells_in, text_of, write_notebook
from support.programs import Daemon
from support.specs import BARE_KERNEL, install_spec

STORED_WITHIN_SECS = 0.2
WORD = re.compile(r"<[a-z]\d+(?:\.\d+)?>")
PRINTER = "import time\nfor n in range(10_000): say('<p%d.%d>\\n' % ({}, n)); time.sleep(0.01)"


@define
class Report:
    kills: int = 0
    typed: int = 0
    typed_offline: int = 0
    checked: int = 0
    """Words that a server had had for long enough when it was killed."""
    oldest_lost_secs: float = 0


class Typist:
    """It notes when each word first comes from the server, which has had it at least since then."""

    def __init__(self, name, client, heard_at, seed):
        self.room = RoomClient(client, "a.ipynb")
        self.typed = []
        self._words = (f"<{name}{number}>" for number in itertools.count())
        self._heard_at = heard_at
        self._random = random.Random(f"{seed} {name}")

    def type(self):
        before, source = self.room.doc.get_state(), self.room.cell(self._random.choice("ab"))["source"]
        self.typed.append(word := next(self._words))
        source.insert(self._random.choice((0, len(source))), word + " ")
        return pycrdt.create_update_message(self.room.doc.get_update(before))

    def work(self, client):
        with suppress(ConnectionClosed, InvalidMessage, OSError, EOFError):
            self.room.connect(client)
            while True:
                self.room.socket.send(self.type())
                until = time.monotonic() + self._random.uniform(0.005, 0.05)
                with suppress(TimeoutError):
                    while True:
                        message = self.room.receive(max(0, until - time.monotonic()))
                        for word in WORD.findall(message.decode("latin-1")):
                            self._heard_at.setdefault(word, time.monotonic())


def words_of(cells):
    return Counter(WORD.findall(" ".join(f"{cell['source']} {text_of(cell)}" for cell in cells)))


def kill_repeatedly(folder, kills, seed):
    install_spec("bare", BARE_KERNEL)
    (root := folder / "root").mkdir()
    path = write_notebook(root / "a.ipynb", {"a": "", "b": ""})
    dice, heard_at, report = random.Random(seed), {}, Report()
    with ExitStack() as stack:
        server = Daemon(stack, root, folder / "state")
        typists = [Typist(name, server.client, heard_at, seed) for name in "xy"]
        for number in range(kills):
            killed_at = _work_until_killed(server, typists, number, dice.uniform(0, 1.6))
            for typist in typists * dice.randrange(4):
                typist.type()
                report.typed_offline += 1
            server.start()
            # No client is back yet, so this is what the server kept by itself.
            kept = words_of(server.client.json("GET", "api/contents/a.ipynb")["content"]["cells"])
            ages = {word: killed_at - at for word, at in heard_at.items()}
            oldest = max((age for word, age in ages.items() if word not in kept), default=0)
            assert oldest < STORED_WITHIN_SECS, (
                f"kill {number} lost a word that the server had had {oldest} s"
            )
            assert max(kept.values(), default=1) == 1, f"kill {number} doubled {kept.most_common(3)}"
            for word in heard_at.keys() - kept.keys():
                del heard_at[word]
            report.kills += 1
            report.checked = sum(age >= STORED_WITHIN_SECS for age in ages.values())
            report.oldest_lost_secs = max(report.oldest_lost_secs, oldest)

        for typist in typists * 2:
            typist.room.connect(server.client)
        typed = Counter(word for typist in typists for word in typist.typed)
        eventually(lambda: words_of(cells_in(path).values()) >= typed)
        cells = list(cells_in(path).values())
        assert set(words_of(cells).values()) == {1}
        assert all(typist.room.sources() == [cell["source"] for cell in cells] for typist in typists)
        assert all(set(typist.room.states()) == {"idle"} for typist in typists)
    assert [file.name for file in root.iterdir()] == ["a.ipynb"]
    assert not list(folder.glob("state/**/*.lock"))
    report.typed = typed.total()
    return report


def _work_until_killed(server, typists, number, seconds):
    def print_in_a_new_cell(client):
        with suppress(httpx.TransportError):
            cell = client.json("POST", "api/cells/a.ipynb", {"source": PRINTER.format(number)})
            client.submit(client.start("bare"), {"path": "a.ipynb", "cells": [cell["id"]]})

    jobs = (print_in_a_new_cell, *(typist.work for typist in typists))
    threads = [threading.Thread(target=job, args=[server.client]) for job in jobs]
    for thread in threads:
        thread.start()
    time.sleep(seconds)
    killed_at = time.monotonic()
    server.process.kill()
    for thread in threads:
        thread.join()
    server.stop()
    return killed_at
