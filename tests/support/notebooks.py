"""Notebook files, and a client of their rooms."""

import gc
import itertools
import json
from contextlib import contextmanager
from urllib.parse import quote

import nbformat
import pycrdt
from pycrdt import Array, Doc, Map, Text

from support.client import PATIENCE


def code_cell(cell_id, source, **keys):
    cell = {"id": cell_id, "cell_type": "code", "source": source, "metadata": {}}
    return cell | {"outputs": [], "execution_count": None} | keys


def notebook(cells=(), **keys):
    cells = [code_cell(*item) for item in cells.items()] if isinstance(cells, dict) else list(cells)
    return {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5} | keys


def write_notebook(path, cells=(), **keys):
    """Replaces the file at once, as editors do."""
    draft = path.with_name(".draft")
    draft.write_text(nbformat.v4.writes(nbformat.from_dict(notebook(cells, **keys))) + "\n")
    draft.replace(path)
    return path


def cells_in(path):
    return {cell["id"]: cell for cell in nbformat.v4.reads(path.read_text())["cells"]}


def sources_in(path):
    return [cell["source"] for cell in nbformat.v4.reads(path.read_text())["cells"]]


def text_of(cell):
    return "".join(
        output.get("text") or output.get("data", {}).get("text/plain") or output["ename"]
        for output in cell["outputs"]
    )


def open_documents():
    """How many rooms of this process's servers are awake."""
    gc.collect()
    return sum(type(thing).__name__ == "SharedDocument" for thing in gc.get_objects())


class RoomClient:
    """It reads only when asked to, so a test says what it has and has not seen."""

    def __init__(self, client, path, kind="json:notebook"):
        encoding, type_ = kind.split(":")
        session = client.json(
            "PUT", f"api/collaboration/session/{quote(path, safe='')}", {"format": encoding, "type": type_}
        )
        self.id = f"{kind}:{session['fileId']}"
        self._address = f"api/collaboration/room/{self.id}?sessionId={session['sessionId']}"
        self.doc = Doc()
        self.cells, self.state = self.doc.get("cells", type=Array), self.doc.get("state", type=Map)
        self.text = self.doc.get("source", type=Text)
        self._numbers = itertools.count()
        self.connect(client)

    def connect(self, client):
        self.socket = client.websocket(self._address)
        self.sync()

    def go_offline(self):
        self.socket.close()
        self.socket = None

    def sync(self):
        self.socket.send(pycrdt.create_sync_message(self.doc))
        while not self.receive().startswith(b"\0\1"):
            pass
        return self

    def receive(self, seconds=PATIENCE):
        message = self.socket.recv(seconds)
        if message[0] == 0 and (reply := pycrdt.handle_sync_message(message[1:], self.doc)):
            self.socket.send(reply)
        return message

    def until(self, holds):
        while not holds():
            self.receive()

    @contextmanager
    def editing(self):
        before = self.doc.get_state()
        yield
        if self.socket:
            self.socket.send(pycrdt.create_update_message(self.doc.get_update(before)))
            self.sync()

    def cell(self, cell_id):
        return next(cell for cell in self.cells if cell["id"] == cell_id)

    def type(self, cell_id, text):
        with self.editing():
            source = self.cell(cell_id)["source"]
            source += text

    def sources(self):
        return [str(cell["source"]) for cell in self.sync().cells]

    def states(self):
        return [cell["execution_state"] for cell in self.sync().cells]

    def save(self):
        self.socket.send(b"\2\4save" + bytes([number := next(self._numbers)]))
        while (message := self.receive())[0] != 2:
            pass
        answer = json.loads(message[message.index(b'{"type"') :])
        assert answer["responseTo"] == number
        return answer
