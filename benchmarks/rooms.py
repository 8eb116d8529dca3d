"""What opening and editing a room cost, in a small notebook and in a long one."""

import time

import pycrdt
from support.notebooks import code_cell, write_notebook

from benchmarks.client import Socket
from benchmarks.measuring import Targets, median_ms
from benchmarks.servers import started

BINARY = 2
EDITS = 100
SIZES = {"10 cells": 10, "10,000 cells": 10_000}


def join(server, path):
    """Returns a socket, and the message that brought it the whole document."""
    session = server.call("PUT", f"/api/collaboration/session/{path}", {"format": "json", "type": "notebook"})
    room = f"json:notebook:{session['fileId']}?sessionId={session['sessionId']}"
    socket = Socket(server.address, f"/api/collaboration/room/{room}", server.token)
    socket.send(pycrdt.create_sync_message(pycrdt.Doc()), BINARY)
    while not (message := socket.receive()).startswith(b"\0\1"):
        pass
    return socket, message


def edit_ms(doc, edit, sender, watcher):
    """The messages are made beforehand, so that the client's Yjs is not timed."""
    messages = []
    for number in range(EDITS):
        before, mark = doc.get_state(), f"{edit.__name__}{number}x"
        with doc.transaction():
            edit(doc.get("cells", type=pycrdt.Array), mark)
        messages.append((pycrdt.create_update_message(doc.get_update(before)), mark.encode()))

    def relay():
        message, mark = messages.pop(0)
        sender.send(message, BINARY)
        watcher.wait_for(mark)

    return median_ms(relay, EDITS)


def type_in_last_cell(cells, mark):
    cells[-1]["source"].insert(0, mark)


def add_cell(cells, mark):
    shared = {"source": pycrdt.Text(), "metadata": pycrdt.Map(), "outputs": pycrdt.Array()}
    cells.append(pycrdt.Map(code_cell(mark, "") | shared))


def measure(server, count):
    path = f"{count}.ipynb"
    write_notebook(server.root / path, {f"c{n}": f"x = {n}\nprint(x)\n" for n in range(count)})
    began = time.perf_counter()
    sender, whole = join(server, path)
    yield "open", (time.perf_counter() - began) * 1e3
    (watcher, _), doc = join(server, path), pycrdt.Doc()
    pycrdt.handle_sync_message(whole[1:], doc)
    yield "a keystroke reaches another client", edit_ms(doc, type_in_last_cell, sender, watcher)
    yield "a new cell reaches another client", edit_ms(doc, add_cell, sender, watcher)
    body = {"source": "y"}
    yield (
        "add a cell over HTTP and save",
        median_ms(lambda: server.call("POST", f"/api/cells/{path}", body), 5),
    )
    sender.close()
    watcher.close()


def run(rounds):
    targets = Targets()
    for _ in range(rounds):
        for name, count in SIZES.items():
            with started("Ganymede") as server:
                for what, ms in measure(server, count):
                    targets.add(f"{name}: {what}, ms", None, ms)
    return targets.table(), None
