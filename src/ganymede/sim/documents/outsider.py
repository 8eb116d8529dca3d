"""Another program that works on the same files, and the watch that is kept on them from outside."""

import itertools
import posixpath
from random import Random

from ganymede.sim.documents.words import BREAKAGE, Words, words_in
from ganymede.sim.history import History, Saw
from ganymede.sim.machine import ROOT, Machine


class Outsider:
    """It reads a file and writes it back in one step, so it never drops what the server has saved."""

    def __init__(self, machine: Machine, history: History, words: Words) -> None:
        self._machine = machine
        self._history = history
        self._words = words
        self._numbers = itertools.count(1)
        self._seen: dict[str, bytes] = {}
        machine.add(f"{ROOT}/sub", None)

    def documents(self) -> list[str]:
        return [path for path in self._files() if "conflict" not in path and not _is_hidden(path)]

    def read(self, path: str) -> bytes:
        return self._files()[path]

    def free_path(self, like: str, random: Random) -> str:
        return f"{random.choice(('', 'sub/'))}m{next(self._numbers)}{posixpath.splitext(like)[1]}"

    def create(self, path: str) -> None:
        data = self._words.new_file(path)
        self._machine.add(f"{ROOT}/{path}", data)
        self._did("writes", words_in(data))

    def edit(self, path: str, random: Random) -> None:
        data, word = self._words.edited(path, self.read(path), random)
        self._write(path, data, in_place=random.random() < 0.5)
        self._did("writes", word)

    def spoil(self, path: str) -> None:
        if path.endswith(".ipynb"):
            self._write(path, BREAKAGE + self.read(path).removeprefix(BREAKAGE), in_place=True)
            self._did("leaves merge markers in", path)

    def mend_all(self) -> None:
        for path in self.documents():
            if (data := self.read(path)).startswith(BREAKAGE):
                self._write(path, data.removeprefix(BREAKAGE), in_place=True)
                self._did("mends", path)

    def move(self, path: str, random: Random) -> None:
        self._machine.move(f"{ROOT}/{path}", f"{ROOT}/{(new := self.free_path(path, random))}")
        self._did("moves", f"{path} to {new}")
        self._perhaps_succeed(path, random)

    def delete(self, path: str, random: Random) -> None:
        words = words_in(self.read(path))
        self._machine.trash(f"{ROOT}/{path}")
        self._did("deletes", words)
        self._perhaps_succeed(path, random)

    def note_changes(self, writer: str, server: str = "") -> bool:
        """Returns whether there were any."""
        files = {path: data for path, data in self._files().items() if not _is_hidden(path)}
        if files == self._seen:
            return False
        for path in self._seen | files:
            if files.get(path) != self._seen.get(path):
                self._history.note(
                    Saw.WROTE, server, client=writer, id=path, what=words_in(files.get(path, b""))
                )
        self._seen = files
        return True

    def report(self) -> None:
        for path, data in self._files().items():
            name = posixpath.join(posixpath.dirname(path), ".draft") if _is_hidden(path) else path
            self._history.note(Saw.FOUND, id=name, what=words_in(data))
        for data in self._machine.trashed:
            self._history.note(Saw.FOUND, id="the trash", what=words_in(data))

    def _perhaps_succeed(self, path: str, random: Random) -> None:
        """Only a notebook's cells show that it is another document than the one that had its name."""
        if path.endswith(".ipynb") and random.random() < 0.6:
            self.create(path)

    def _write(self, path: str, data: bytes, *, in_place: bool) -> None:
        if in_place:
            inode = self._machine.names[f"{ROOT}/{path}"]
            inode.data, inode.synced, inode.modified = data, data, self._machine.tick()
        else:
            self._machine.add(f"{ROOT}/{path}", data)

    def _did(self, what: str, about: str) -> None:
        self._machine.sync_names()
        self._history.note(Saw.OUTSIDE, what=what, id=about)
        self.note_changes("other")

    def _files(self) -> dict[str, bytes]:
        names = self._machine.names.items()
        return {
            name[len(ROOT) + 1 :]: i.data for name, i in names if i.data is not None and name.startswith(ROOT)
        }


def _is_hidden(path: str) -> bool:
    return posixpath.basename(path).startswith(".")
