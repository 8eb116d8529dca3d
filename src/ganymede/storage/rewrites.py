"""Saves that write into the file itself, for when a new file could not take its place whole.

That is so of a file with a second hard link, another's file, a file that is mounted, and one in a read-only
folder. Both versions are first put in the store's folder rewrites/1, as ID.old and ID.new, and then ID.target
names the file. If the writer dies, the next server finds these and puts the old version back.
"""

import errno
import fcntl
import logging
import os
import secrets
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

from ganymede.storage import durability
from ganymede.storage.database import Database
from ganymede.storage.disk import PIECE_BYTES, Disk, Stamp, stamp_of

logger = logging.getLogger(__name__)

SECTOR_BYTES = 512


class Rewrites:
    def __init__(self, database: Database, disk: Disk, root: Path) -> None:
        self._database = database
        self._disk = disk
        self._root = root
        self._turns = weakref.WeakValueDictionary[int, threading.Semaphore]()
        self._turns_lock = threading.Lock()

    def folder(self) -> Path:
        self._database.exists()  # This finds a store that has moved.
        return self._database.folder / "rewrites/1"

    def make_folder(self) -> Path:
        for folder in (*reversed(self.folder().parents[:3]), self.folder()):
            if not folder.exists():
                self._disk.make_folder(folder, is_private=True)
                self._disk.sync_folder(folder.parent)
        return self.folder()

    def turn(self, inode: int) -> threading.Semaphore:
        """Held while this server writes into that file or reads it, so that it never reads half a save."""
        with self._turns_lock:
            return self._turns.setdefault(inode, threading.Semaphore())

    def write(
        self, target: Path, new: Iterable[bytes], is_expected: Callable[[Stamp, Iterable[bytes]], bool]
    ) -> Stamp | None:
        """None if someone else changed the file first, and it is as they left it."""
        self.recover()
        stem = self.make_folder() / secrets.token_hex(8)
        with closing(self._disk.create(stem.with_suffix(".target"), None)) as record:
            try:
                self._keep(stem.with_suffix(".new"), new)
                # The turn comes first: a reader that has it would wait for our lease.
                with self.turn(self._disk.stamp(target).inode), _alone_with(target) as file:
                    before = _stamp(file)
                    self._keep(stem.with_suffix(".old"), _pieces(file))
                    if not is_expected(before, self._disk.read_in_pieces(stem.with_suffix(".old"))):
                        return None
                    record.append(os.fsencode(target.relative_to(self._root)))
                    record.sync()
                    self._disk.sync_folder(stem.parent)
                    if _stamp(file).identity != before.identity:
                        return None
                    after = self._write_or_undo(file, stem)
            finally:
                if not isinstance(sys.exception(), _Torn):
                    self._forget(stem)
        # A program that saves by renaming may have put another file under the name.
        return after if self._disk.stamp(target).inode == after.inode else None

    def recover(self) -> None:
        for record in self.folder().glob("*.target"):
            with suppress(OSError), self._disk.unheld(record) as is_unheld:
                if is_unheld:
                    self._recover(record.with_suffix(""), os.fsdecode(record.read_bytes()))

    def _write_or_undo(self, file: BinaryIO, stem: Path) -> Stamp:
        try:
            _overwrite(file, stem.with_suffix(".new"))
        except OSError:
            try:
                _overwrite(file, stem.with_suffix(".old"))
            except OSError as error:
                raise _Torn(error.errno, error.strerror) from None
            raise
        return _stamp(file)

    def _recover(self, stem: Path, path: str) -> None:
        old, new = stem.with_suffix(".old"), stem.with_suffix(".new")
        if path and old.exists() and new.exists() and not self._mend(self._root / path, old, new):
            kept = old.rename(stem.parent.parent / f"{stem.name}-{os.path.basename(path)[-100:]}")
            logger.warning(
                "A save of %s was cut short, and it has changed since. It was as in %s", path, kept
            )
        self._forget(stem)

    def _mend(self, target: Path, old: Path, new: Path) -> bool:
        """False if the file is not as our own write could have left it."""
        with suppress(FileNotFoundError, IsADirectoryError), _alone_with(target) as file:
            if _holds(file, new):
                durability.sync(file.fileno())
                return True
            if _is_mix(file, old, new):
                _overwrite(file, old)
                return True
        return False

    def _keep(self, location: Path, pieces: Iterable[bytes]) -> None:
        with closing(self._disk.create(location, None)) as copy:
            for piece in pieces:
                copy.append(piece)
            copy.sync()

    def _forget(self, stem: Path) -> None:
        for suffix in (".old", ".new", ".target"):
            self._disk.remove(stem.with_suffix(suffix))


class _Torn(OSError):
    """Neither version could be written, so the copies must stay."""


@contextmanager
def _alone_with(target: Path) -> Iterator[BinaryIO]:
    with open(target, "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "another program has locked it") from None
        except OSError:
            pass  # There are no locks here.
        # Where Linux grants a lease, other programs wait to open the file. Its signal must do no harm.
        with suppress(OSError, AttributeError):
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield file


def _stamp(file: BinaryIO) -> Stamp:
    return stamp_of(os.fstat(file.fileno()))


def _pieces(file: BinaryIO, size: int = PIECE_BYTES) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, size), b"")


def _overwrite(file: BinaryIO, source: Path) -> None:
    """It is cut only at the end, so its blocks stay its own on a full disk."""
    file.seek(0)
    with source.open("rb") as original:
        for piece in _pieces(original):
            while piece:
                piece = piece[file.write(piece) :]
    file.truncate()
    durability.sync(file.fileno())


def _holds(file: BinaryIO, version: Path) -> bool:
    with version.open("rb") as other:
        return all(ours == theirs for ours, theirs in zip_longest(_pieces(file), _pieces(other)))


def _is_mix(file: BinaryIO, old: Path, new: Path) -> bool:
    """Whether each byte is as one of the two versions has it. A power cut can also leave some blank."""
    sizes = old.stat().st_size, new.stat().st_size
    if not min(sizes) <= _stamp(file).size <= max(sizes):
        return False
    with old.open("rb") as olds, new.open("rb") as news:
        for found in _pieces(file, SECTOR_BYTES):
            was, to_be = olds.read(SECTOR_BYTES), news.read(SECTOR_BYTES)
            choices = zip(
                found, was.ljust(SECTOR_BYTES, b"\0"), to_be.ljust(SECTOR_BYTES, b"\0"), strict=False
            )
            if found not in (was, to_be) and not all(byte in (one, other, 0) for byte, one, other in choices):
                return False
    return True
