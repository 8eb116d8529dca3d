"""What it costs a C app to go to the background, and to come back."""

import json
import os
import time
from statistics import median

import pycrdt
from support.notebooks import write_notebook

from benchmarks.measuring import Targets, median_ms, timed
from benchmarks.notebooks import large_cells
from benchmarks.rooms import BINARY, join
from benchmarks.servers import c_host

ROOMS = 30
TIMES = 5


class Typist:
    def __init__(self, server, path):
        self._socket, whole = join(server, path)
        self._doc, self._saves = pycrdt.Doc(), 0
        pycrdt.handle_sync_message(whole[1:], self._doc)

    def type(self):
        """Returns once the room has it."""
        before = self._doc.get_state()
        self._doc.get("cells", type=pycrdt.Array)[0]["source"].insert(0, mark := os.urandom(4).hex())
        self._socket.send(pycrdt.create_update_message(self._doc.get_update(before)), BINARY)
        self._socket.wait_for(mark.encode())

    def save(self):
        self._saves += 1
        self._socket.send(b"\2\4save" + bytes([self._saves]), BINARY)
        while (answer := self._socket.receive())[0] != 2:
            pass
        assert json.loads(answer[answer.index(b'{"type"') :])["status"] == "success"


def call(server, line):
    server.popen.stdin.write(f"{line}\n")
    server.popen.stdin.flush()
    return int(server.popen.stdout.readline())


def suspend_secs(server, typists):
    for typist in typists:
        typist.type()
    began = time.perf_counter()
    assert call(server, "suspend") == 0
    took = time.perf_counter() - began
    call(server, "resume")
    return took


def suspending(targets, cells):
    with c_host() as server:
        for number in range(ROOMS):
            small = {f"c{n}": f"x = {n}\nprint(x)\n" for n in range(20)}
            write_notebook(server.root / f"{number}.ipynb", small if number else cells)
        large, *others = (Typist(server, f"{number}.ipynb") for number in range(ROOMS))
        suspend_secs(server, [large, *others])
        saves, one_edited, all_edited = [], [], []
        for _ in range(TIMES):
            large.type()
            saves.append(timed(large.save))
            one_edited.append(suspend_secs(server, [large]))
            all_edited.append(suspend_secs(server, [large, *others]))
        save = median(saves)
        targets.add("Saving the 50 MB notebook alone, ms", None, save * 1e3)
        targets.add("Suspend with that one edited, as a multiple of its save", 1.5, median(one_edited) / save)
        targets.add("Suspend with all 30 edited, ms", None, median(all_edited) * 1e3)
        targets.add("The same, as a multiple of that save", 1.5, median(all_edited) / save)
        targets.add("Suspend with none edited, ms", None, suspend_secs(server, []) * 1e3)


def resuming(targets):
    with c_host() as server:
        session = server.open_session("echo")
        kernel = server.attach(session)
        round_trip, times = median_ms(lambda: kernel.run("x"), 100), {False: [], True: []}
        for is_lost in [False, True] * TIMES:
            call(server, "suspend")
            call(server, "cut")
            kernel.close()
            if is_lost:
                server.lose(session["kernel"]["id"])
                call(server, "suspend")
            began = time.perf_counter()
            assert call(server, "resume") == 0
            kernel = server.attach(session | {"id": os.urandom(8).hex()})
            kernel.run("x")
            times[is_lost].append((time.perf_counter() - began) * 1e3)
        targets.add("Resume to a cell's result, ms", None, median(times[False]))
        targets.add("The same, in round trips", 20, median(times[False]) / round_trip)
        targets.add("The same if the kernel was lost meanwhile", 20, median(times[True]) / round_trip)


def run(rounds):
    targets, cells = Targets(), large_cells()
    for _ in range(rounds):
        suspending(targets, cells)
        resuming(targets)
    return targets.table(), None
