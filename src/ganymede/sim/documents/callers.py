"""Programs that use a server's handles as HTTP and the execute queue would."""

import json
from random import Random

import trio

from ganymede.actors.files import handle as files
from ganymede.actors.rooms.handle import AddCell, ApplyEdits
from ganymede.notebooks.edits import AddOutput, Begin, Mark
from ganymede.sim.documents.outsider import Outsider
from ganymede.sim.documents.words import Words, cell_of, document_of
from ganymede.sim.history import Saw
from ganymede.sim.playing import Outcome, Planted
from ganymede.sim.server import Server


class Callers:
    def __init__(self, outcome: Outcome, outsider: Outsider, words: Words) -> None:
        self._outcome = outcome
        self._history = outcome.history
        self._outsider = outsider
        self._words = words

    async def print(self, server: Server, path: str, random: Random) -> None:
        """A new cell prints a few lines, and perhaps one more long after it has ended."""
        async with server.actors.rooms.leased("notebook", path) as lease:
            document = document_of(json.dumps(cells := await lease.cells()).encode())
            cell = cell_of(word := self._words.new(document))
            self._history.note(Saw.EDIT, server.name, id=word, what="a new cell")
            # With no cell to go before, it would rightly go into whichever notebook had the path by now.
            await lease.room.ask(AddCell(cell, cells[-1]["id"]))
            await lease.apply([Mark(cell["id"], True), Begin(cell["id"])])
            for pause in (0, 0.25, 1, random.choice((0, 0, 61))):
                if pause > 1:
                    await lease.release()
                    self._outcome.reached.add("output long after its cell")
                await trio.sleep(pause)
                self._history.note(
                    Saw.EDIT, server.name, id=(word := self._words.new(document)), what="output"
                )
                await lease.apply([AddOutput(cell["id"], "stream", {"name": "stdout", "text": word})])

    async def put(self, server: Server, path: str, random: Random) -> None:
        data, word = self._words.edited(path, self._outsider.read(path), random)
        self._history.note(Saw.EDIT, server.name, id=word, what=f"a save of {path} over HTTP")
        is_notebook = path.endswith(".ipynb")
        model = (
            {"type": "notebook", "content": json.loads(data)}
            if is_notebook
            else {"type": "file", "format": "text", "content": data.decode()}
        )
        await server.actors.files.ask(files.Save(path, model))

    async def rename(self, server: Server, path: str, random: Random) -> None:
        new = self._outsider.free_path(path, random)
        self._history.note(Saw.EDIT, server.name, id=path, what=f"a rename to {new}")
        await server.actors.files.ask(files.Rename(path, new))

    async def delete(self, server: Server, path: str, random: Random) -> None:
        self._history.note(Saw.EDIT, server.name, id=path, what="a delete")
        await server.actors.files.ask(files.Delete(path))

    async def panic(self, server: Server, path: str, random: Random) -> None:
        async with server.actors.rooms.leased("notebook", path) as lease:
            self._history.note(Saw.SERVER, server.name, what="has a room that panics")
            self._outcome.reached.add("a room that panics")
            await lease.room.ask(ApplyEdits([Begin(_Poison())]))


class _Poison(str):
    def __hash__(self) -> int:
        raise Planted
