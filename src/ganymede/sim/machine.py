"""A fake machine: one disk, whose unsynced writes a power cut drops, and the processes that use it."""

import errno
import itertools
import os
import sqlite3
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import TypeVar, TypeVarTuple

import trio
from attrs import define

from ganymede.errors import NoSpace
from ganymede.notebooks.encoding import Encoder
from ganymede.protocol.jsontext import Json
from ganymede.storage.database import RESERVE_BYTES, create_schema
from ganymede.storage.disk import Entry, Private, Rename, Stamp
from ganymede.storage.ledger import Ledger
from ganymede.storage.root import Root
from ganymede.storage.storage import Storage
from ganymede.storage.store import Store

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

ROOT = "/root"


class Killed(BaseException):
    """Unwinds the thread of a process that has died. Nothing that it does on the way reaches the disk."""


@define(eq=False)
class Inode:
    number: int
    modified: int
    data: bytes | None
    """None for a folder."""
    synced: bytes = b""
    holder: "Process | None" = None


class Machine:
    """Its own methods are what other programs do to the disk. The hooks are for a world to set."""

    def __init__(self) -> None:
        self.names: dict[str, Inode] = {}
        self.full: set[str] = set()
        """The top folders that have no space."""
        self.can_exchange = True
        self.largest_row = RESERVE_BYTES
        self.trashed: list[bytes] = []
        self.on_step: Callable[[Process, str], None] = lambda process, what: None
        self.on_call_end: Callable[[Process], None] = lambda process: None
        self.on_commit: Callable[[Process, list[bytes]], None] = lambda process, rows: None
        self.on_replace: Callable[[bytes, bytes], None] = lambda old, new: None
        self.latency: Callable[[], float] = lambda: 0
        self._clock = itertools.count(1)
        self._unsynced_names: list[dict[str, Inode]] = []
        self._databases: dict[str, sqlite3.Connection] = {}
        self._written_rows: list[bytes] = []
        self.add(ROOT, None)

    def close(self) -> None:
        for db in self._databases.values():
            db.close()

    def add(self, name: str, data: bytes | None) -> Inode:
        """Inode numbers are used again, as on a real disk."""
        used = {inode.number for names in (self.names, *self._unsynced_names) for inode in names.values()}
        number = next(n for n in itertools.count(1) if n not in used)
        self.names[name] = inode = Inode(number, self.tick(), data, data or b"")
        return inode

    def tick(self) -> int:
        return next(self._clock)

    def move(self, old: str, new: str) -> None:
        for name in [name for name in self.names if name == old or name.startswith(old + "/")]:
            self.names[new + name[len(old) :]] = self.names.pop(name)

    def trash(self, top: str) -> None:
        for name in [name for name in self.names if name == top or name.startswith(top + "/")]:
            self.trashed.append(self.names.pop(name).data or b"")

    def before_naming(self) -> None:
        self._unsynced_names.append(dict(self.names))

    def sync_names(self) -> None:
        """As on a journalling file system, changes of name reach the disk in order."""
        self._unsynced_names.clear()

    def cut_power(self, random: Random) -> bool:
        """Returns whether anything was dropped."""
        earlier = random.choice([*self._unsynced_names, *self._unsynced_names[:1], self.names])
        has_dropped, self.names = earlier is not self.names, earlier
        self.sync_names()
        for inode in self.names.values():
            if inode.data not in (None, inode.synced):
                inode.data, has_dropped = inode.synced, True
        return has_dropped

    def database(self, folder: str) -> sqlite3.Connection:
        """The real SQL, in memory. A commit is durable, as it is with synchronous = FULL."""
        if folder not in self._databases:
            db = self._databases[folder] = sqlite3.connect(":memory:", isolation_level=None)
            create_schema(db)
            db.create_function("written", 1, self._written_rows.append)
            db.execute(
                "CREATE TEMP TRIGGER watch AFTER INSERT ON entries BEGIN SELECT written(new.data); END"
            )
            db.create_function(
                "named", 1, lambda name: self._written_rows.append(self.names[f"{folder}/{name}"].synced)
            )
            db.execute(
                "CREATE TEMP TRIGGER files AFTER INSERT ON entry_files BEGIN SELECT named(new.name); END"
            )
            self.add(folder, None)
            self.sync_names()
        return self._databases[folder]

    def take_written_rows(self) -> list[bytes]:
        rows = list(self._written_rows)
        self._written_rows.clear()
        return rows


class Process:
    """One life of a server. It is that server's disk, database, threads and notary."""

    def __init__(self, machine: Machine, name: str, state_dir: str) -> None:
        self.name = name
        self.scope = trio.CancelScope()
        self.folder = Path(state_dir)
        self._machine = machine

    @property
    def is_alive(self) -> bool:
        return not self.scope.cancel_called

    def storage(self, owner: str) -> Storage:
        root, store = (
            Root(Path(ROOT), self),
            Store(_Database(self, self._machine), self, owner, trio.current_time, self._machine.largest_row),
        )
        return Storage(
            root, store, self, Ledger(self.folder, root.folder), self.folder, None, self, self, self
        )

    def step(self, what: str) -> None:
        if self.is_alive:
            self._machine.on_step(self, what)
        if not self.is_alive:
            raise Killed

    # Threads

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        await trio.sleep(self._machine.latency())
        try:
            return work(*arguments)
        except Killed:
            await trio.sleep_forever()
        finally:
            self._machine.on_call_end(self)

    # Notary

    def is_signed(self, notebook: Json, encoder: Encoder) -> bool:
        return False

    def sign(self, notebook: Json, encoder: Encoder) -> None:
        pass

    # Disk

    def resolve(self, location: Path) -> Path:
        return location

    def stamp(self, location: Path) -> Stamp:
        return _stamp_of(self._find("stat", location))

    def exists(self, location: Path) -> bool:
        self.step("stat")
        return str(location) in self._machine.names

    def is_writable(self, location: Path) -> bool:
        return True

    def read(self, location: Path) -> bytes:
        if (data := self._find("read", location).data) is None:
            raise _error(errno.EISDIR)
        return data

    def read_in_pieces(self, location: Path) -> Iterator[bytes]:
        yield self.read(location)

    def entries(self, folder: Path) -> Iterator[Entry]:
        self._find("list", folder)
        for name, inode in list(self._machine.names.items()):
            parent, _, own = name.rpartition("/")
            if parent == str(folder):
                yield Entry(own, inode.number, inode.data is None)

    def create(self, location: Path, like: Path | Private | None, *, is_exact: bool = False) -> "_HeldFile":
        inode = self._add("create", location, b"")
        inode.holder = self
        return _HeldFile(self, self._machine, inode, location.parts[1])

    @contextmanager
    def unheld(self, location: Path) -> Iterator[bool]:
        self.step("lock")
        inode = self._machine.names.get(str(location))
        yield not (inode and inode.holder and inode.holder.is_alive)

    def make_folder(self, folder: Path, *, is_private: bool = False) -> None:
        self._add("mkdir", folder, None)

    def rename(self, source: Path, target: Path, how: Rename) -> bool:
        machine, old, new = self._machine, str(source), str(target)
        if how is Rename.EXCHANGING and not machine.can_exchange:
            return False
        # Two renames stand in for an exchange there, and a fault that waits for one may meet either.
        stands_in = source.suffix == ".swap" or (target.suffix == ".aside" and machine.tick() % 2)
        is_exchange = how is Rename.EXCHANGING or (stands_in and not machine.can_exchange)
        inode = self._find("exchange" if is_exchange else "rename", source)
        there = machine.names.get(new)
        if str(target.parent) not in machine.names or (how is Rename.EXCHANGING and not there):
            raise _error(errno.ENOENT)
        if there and how is Rename.EXCLUSIVE:
            raise _error(errno.EEXIST)
        machine.before_naming()
        machine.move(old, new)
        if there and how is Rename.EXCHANGING:
            machine.names[old] = there
        elif there:
            machine.on_replace(there.data or b"", inode.data or b"")
        return True

    def remove(self, location: Path) -> None:
        self.step("unlink")
        self._machine.before_naming()
        self._machine.names.pop(str(location), None)

    def trash(self, location: Path, state_dir: Path) -> None:
        self._find("trash", location)
        self._machine.trash(str(location))
        self._machine.sync_names()

    def sync_folder(self, folder: Path) -> None:
        self._find("sync folder", folder)
        self._machine.sync_names()

    def _find(self, what: str, location: Path) -> Inode:
        self.step(what)
        if not (inode := self._machine.names.get(str(location))):
            raise _error(errno.ENOENT)
        return inode

    def _add(self, what: str, location: Path, data: bytes | None) -> Inode:
        self._find(what, location.parent)
        if str(location) in self._machine.names:
            raise _error(errno.EEXIST)
        self._machine.before_naming()
        return self._machine.add(str(location), data)


@define
class _HeldFile:
    _process: Process
    _machine: Machine
    _inode: Inode
    _top: str

    def append(self, data: bytes) -> None:
        self._process.step("write")
        is_full = f"/{self._top}" in self._machine.full
        self._inode.data = (self._inode.data or b"") + data[: len(data) // 2 if is_full else None]
        self._inode.modified = self._machine.tick()
        if is_full:
            self._process.step("write to a full disk")
            raise _error(errno.ENOSPC)

    def sync(self) -> Stamp:
        self._process.step("sync")
        self._inode.synced = self._inode.data or b""
        return _stamp_of(self._inode)

    def can_replace(self, other: Path) -> bool:
        return True

    def close(self) -> None:
        self._inode.holder = None


@define
class _Database:
    _process: Process
    _machine: Machine

    @property
    def folder(self) -> Path:
        return self._process.folder

    def exists(self) -> bool:
        return str(self.folder) in self._machine.names

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._process.step("begin")
        db = self._machine.database(str(self.folder))
        changes = db.total_changes
        self._machine.take_written_rows()
        with db:
            db.execute("BEGIN")
            result = work(db)
            if db.total_changes != changes:
                self._process.step("commit")
                if str(self.folder) in self._machine.full:
                    self._process.step("commit to a full disk")
                    raise NoSpace("The store is full.")
        self._machine.on_commit(self._process, self._machine.take_written_rows())
        return result

    def close(self) -> None:
        pass


def _stamp_of(inode: Inode) -> Stamp:
    mode = stat.S_IFDIR if inode.data is None else stat.S_IFREG
    return Stamp(inode.number, len(inode.data or b""), inode.modified, 1, mode)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
