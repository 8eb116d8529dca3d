"""Rooms, beside those of jupyter-server-ydoc and of jupyverse."""

import gc
import itertools
import threading
import time
from contextlib import contextmanager

import pycrdt
from support.notebooks import code_cell, write_notebook

from benchmarks.measuring import Comparison, timed
from benchmarks.notebooks import large_cells
from benchmarks.rooms import BINARY, add_cell, join, type_in_last_cell
from benchmarks.servers import install, started

PEERS = ("jupyter-server-ydoc", "fps-yjs")
IDLE_ROOMS, IDLE_SECS = 30, 10
SETTLE_SECS, SAVE_PATIENCE_SECS = 2, 35
BURSTS, KEYS_IN_A_BURST, KEY_SECS, PAUSE_SECS = 4, 20, 0.1, 2

FIRST = "Spawn to a small notebook synced, ms"
IDLE = "CPU with 30 idle rooms, ms each second"
OPEN = "Opening a room of 3,000 cells, ms"
WAIT = "Another client's longest wait meanwhile, ms (as a share of the peer's open)"
INSERT = "CPU to insert one cell there and save, ms"
TYPING_CPU = "Opening a 50 MB notebook and typing for 16 s: CPU, s"
TYPING_WRITTEN = "The same: written, MB"
TYPING_MEMORY = "The same: peak memory, MB"
TARGETS = {
    FIRST: 0.4,
    IDLE: 0.5,
    OPEN: 0.7,
    WAIT: 0.05,
    INSERT: 0.1,
    TYPING_CPU: 0.3,
    TYPING_WRITTEN: 0.4,
    TYPING_MEMORY: 0.6,
}


class NeverSaved(Exception):
    pass


def cells_that_ran(count):
    def cell(n):
        output = {"output_type": "stream", "name": "stdout", "text": f"{n}\n"}
        return code_cell(f"c{n}", f"x = {n}\nprint(x)", outputs=[output], execution_count=n + 1)

    return [cell(n) for n in range(count)]


class Editor:
    def __init__(self, socket, whole):
        self._socket, self._doc = socket, pycrdt.Doc()
        pycrdt.handle_sync_message(whole[1:], self._doc)

    def edit(self, change, mark):
        before = self._doc.get_state()
        with self._doc.transaction():
            change(self._doc.get("cells", type=pycrdt.Array), mark)
        self._socket.send(pycrdt.create_update_message(self._doc.get_update(before)), BINARY)


def wait_until_saved(path, mark):
    """The mark is in the last cell, so only the file's end is read."""

    def has_mark():
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - 2000))
            return mark.encode() in file.read()

    deadline = time.monotonic() + SAVE_PATIENCE_SECS
    while not has_mark():
        if time.monotonic() > deadline:
            raise NeverSaved
        time.sleep(0.005)
    time.sleep(SETTLE_SECS)


@contextmanager
def waits_of(action):
    """Of a client that asks again as soon as it has its answer."""
    waits, is_over = [], threading.Event()

    def ask():
        while not is_over.wait(0.002):
            waits.append(timed(action))

    gc.disable()  # Its pauses here would be taken for the server's.
    (thread := threading.Thread(target=ask)).start()
    try:
        yield waits
    finally:
        is_over.set()
        thread.join()
        gc.enable()


def small_and_long(name):
    def prepare(root):
        for number in range(IDLE_ROOMS):
            write_notebook(root / f"{number}.ipynb", cells_that_ran(10))
        write_notebook(root / "long.ipynb", cells_that_ran(3000))
        write_notebook(root / "watched.ipynb", cells_that_ran(3000))

    with started(name, prepare) as server:
        held = [join(server, "0.ipynb")]
        yield FIRST, (time.perf_counter() - server.began) * 1e3
        time.sleep(SETTLE_SECS)

        began = time.perf_counter()
        long = join(server, "long.ipynb")
        yield OPEN, (time.perf_counter() - began) * 1e3
        editor = Editor(*long)
        time.sleep(SETTLE_SECS)
        cpu_before = server.cpu_secs
        editor.edit(add_cell, "inserted")
        wait_until_saved(server.root / "long.ipynb", "inserted")
        yield INSERT, (server.cpu_secs - cpu_before) * 1e3

        with waits_of(lambda: server.raw("GET", "/api/kernels")) as waits:
            held.append(join(server, "watched.ipynb"))
        yield WAIT, max(waits) * 1e3

    with started(name, prepare) as server:
        held = [join(server, f"{number}.ipynb") for number in range(IDLE_ROOMS)]
        time.sleep(SETTLE_SECS)
        cpu_before = server.cpu_secs
        time.sleep(IDLE_SECS)
        yield IDLE, (server.cpu_secs - cpu_before) / IDLE_SECS * 1e3


def typing(name, cells):
    with started(name, lambda root: write_notebook(root / "large.ipynb", cells)) as server:
        cpu_before, written_before = server.cpu_secs, server.written_mb
        editor = Editor(*join(server, "large.ipynb"))
        for _ in range(BURSTS):
            for _ in range(KEYS_IN_A_BURST):
                editor.edit(type_in_last_cell, "k")
                time.sleep(KEY_SECS)
            time.sleep(PAUSE_SECS)
        wait_until_saved(server.root / "large.ipynb", "k" * BURSTS * KEYS_IN_A_BURST)
        yield TYPING_CPU, server.cpu_secs - cpu_before
        yield TYPING_WRITTEN, server.written_mb - written_before
        yield TYPING_MEMORY, server.peak_memory_mb


def run(rounds):
    comparison, cells = Comparison("Ganymede", {name: install(name) for name in PEERS}), large_cells()
    for _ in range(rounds):
        for name, own in comparison.samples.items():
            try:
                for what, value in itertools.chain(small_and_long(name), typing(name, cells)):
                    own[what].append(value)
            except NeverSaved:
                if name not in PEERS:
                    raise
                print(f"{name} never saved an edit, so the rest of its round is left out.")
    return comparison.table(TARGETS, {WAIT: OPEN}), None
