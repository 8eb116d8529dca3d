"""The SQLite file that holds one root's store. Servers that share the root and state_dir share it."""

import hashlib
import logging
import os
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from ganymede.errors import Conflict, Fault, NoSpace
from ganymede.storage import durability
from ganymede.storage.disk import explained

logger = logging.getLogger(__name__)

T = TypeVar("T")

NAME = "store.sqlite3"
ENTRY_SUFFIX = ".entry"
FORMAT = 5
"""Format 1 was a file for each room. `format_1.py` reads it."""

LOCK_WAIT_SECS = 10
RESERVE_BYTES = 4 * 2**20
"""The write-ahead log is kept this large, so that it has room even on a full disk."""
SPARE_BYTES = 2**19
"""Given back when the disk is full, so that a server can still open the store."""

_FORMAT_2 = (
    """CREATE TABLE files (
        id TEXT PRIMARY KEY,
        path TEXT,  -- Under the root. NULL once the file has been deleted.
        identity TEXT,  -- Its inode, size and time, by which it is found after a move.
        next_identity TEXT,  -- The same, of a draft that is about to replace it.
        touched REAL NOT NULL
    )""",
    "CREATE INDEX files_by_path ON files (path)",
    "CREATE INDEX files_by_identity ON files (identity)",
    "CREATE INDEX files_by_next_identity ON files (next_identity)",
    """CREATE TABLE logs (
        id TEXT PRIMARY KEY,
        file_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        owner TEXT NOT NULL,  -- It lives for as long as it holds the lock on OWNER.lock.
        is_unsaved INTEGER NOT NULL,
        is_damaged INTEGER NOT NULL DEFAULT 0,
        touched REAL NOT NULL
    )""",
    "CREATE INDEX logs_by_file ON logs (file_id)",
    """CREATE TABLE entries (
        log_id TEXT NOT NULL REFERENCES logs (id) ON DELETE CASCADE,
        number INTEGER NOT NULL,  -- From 1, with no gaps. Entry 0 is the log's standing, as JSON.
        checksum INTEGER NOT NULL,
        data BLOB NOT NULL,  -- Updates, each after its length.
        PRIMARY KEY (log_id, number)
    )""",
    "CREATE TABLE migrations (name TEXT PRIMARY KEY)",
)
_ADDED_IN_FORMAT_3 = (
    """CREATE TABLE histories (
        id TEXT PRIMARY KEY,
        file_id TEXT NOT NULL,
        owner TEXT NOT NULL,
        touched REAL NOT NULL  -- When its last step ran.
    )""",
    "CREATE INDEX histories_by_file ON histories (file_id)",
    """CREATE TABLE steps (
        history_id TEXT NOT NULL REFERENCES histories (id) ON DELETE CASCADE,
        number INTEGER NOT NULL,  -- Row 0 is the history's head.
        checksum INTEGER NOT NULL,
        data BLOB NOT NULL,  -- JSON.
        PRIMARY KEY (history_id, number)
    )""",
)
_ADDED_IN_FORMAT_4 = (
    """CREATE TABLE holdings (
        kind TEXT NOT NULL,
        id TEXT NOT NULL,
        owner TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        data BLOB NOT NULL,  -- JSON.
        PRIMARY KEY (kind, id)
    )""",
    # The cells that have begun to run and not ended, as JSON. NULL if there are none.
    "ALTER TABLE logs ADD COLUMN begun TEXT",
)
_ADDED_IN_FORMAT_5 = (
    """CREATE TABLE entry_files (
        log_id TEXT NOT NULL REFERENCES logs (id) ON DELETE CASCADE,
        number INTEGER NOT NULL,
        name TEXT NOT NULL,  -- Of the file beside the database that has this entry's data.
        PRIMARY KEY (log_id, number)
    )""",
)
_UPGRADES = {
    0: _FORMAT_2 + _ADDED_IN_FORMAT_3 + _ADDED_IN_FORMAT_4 + _ADDED_IN_FORMAT_5,
    2: _ADDED_IN_FORMAT_3 + _ADDED_IN_FORMAT_4 + _ADDED_IN_FORMAT_5,
    3: _ADDED_IN_FORMAT_4 + _ADDED_IN_FORMAT_5,
    4: _ADDED_IN_FORMAT_5,
}
"""By the format that is found. That of a new database is 0."""

# Our statements fit any sound database. Python gives no code for text in one that is not UTF-8.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, 0)
_PERHAPS_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


class Database(Protocol):
    @property
    def folder(self) -> Path: ...

    def exists(self) -> bool: ...

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """All of it or none, and on disk when this returns. It may call `work` again. Raises a Refusal."""

    def close(self) -> None: ...


class SqliteFile:
    def __init__(self, state_dir: Path, root: Path) -> None:
        self._stores = state_dir / "stores"
        self._keys = [key_of(os.path.relpath(root, state_dir)), key_of(root)]
        self._spare = self._stores / "spare"
        self._has_reserve = False
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self.folder = self._stores / "-".join(self._keys)
        self._path = self.folder / NAME

    def exists(self) -> bool:
        """It is found by the root's path, or if both have moved, by the way there from state_dir."""
        with self._lock, suppress(OSError):
            if not self._db and (earlier := self._earlier_folder()):
                earlier.rename(self.folder)
            return self._path.exists()
        return False

    def former_root_key(self) -> str | None:
        """Of the path that the root had, if it has moved and the store has yet to be found."""
        with suppress(OSError):
            if (earlier := self._earlier_folder()) and not earlier.name.endswith(self._keys[1]):
                return earlier.name.partition("-")[2]
        return None

    def make_folder(self) -> None:
        self.exists()
        self._stores.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)

    def _earlier_folder(self) -> Path | None:
        patterns = () if self.folder.exists() else (f"{self._keys[0]}-*", f"*-{self._keys[1]}")
        return next((found for pattern in patterns for found in self._stores.glob(pattern)), None)

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock, explained(f"use {self._path}"):
            try:
                try:
                    return self._attempt(work)
                except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                    if not self._recover_from(error):
                        raise
                    return self._attempt(work)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                refusal = NoSpace if _code_of(error) == sqlite3.SQLITE_FULL else Fault
                raise refusal(f"Cannot use {self._path}: {error}") from None

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
            self._db, self._has_reserve = None, False

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        db = self._connection()
        with db:
            db.execute("BEGIN IMMEDIATE")
            self._keep_reserve()
            return work(db)

    def _connection(self) -> sqlite3.Connection:
        if self._db and self._inode_now() != self._inode:  # It was deleted, or set aside by another server.
            self.close()
        if not self._db:
            self.make_folder()
            db = sqlite3.connect(
                self._path, timeout=LOCK_WAIT_SECS, isolation_level=None, check_same_thread=False
            )
            self._inode = self._inode_now()
            try:
                _make_private(self.folder)
                _prepare(db, self._path)
            except BaseException:
                db.close()
                raise
            self._db = db
        return self._db

    def _inode_now(self) -> int:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return 0

    def _recover_from(self, error: Exception) -> bool:
        code = _code_of(error)
        if isinstance(error, OSError) or code in _PERHAPS_FULL:
            self._has_reserve = False
            self._spare.unlink(missing_ok=True)
            return True
        if code in _DAMAGED:
            self._set_aside(error)
            return True
        return code == sqlite3.SQLITE_BUSY and not self._db  # Two servers were making it at once.

    def _set_aside(self, error: Exception) -> None:
        self.close()
        if self._inode_now() == self._inode:
            aside = self.folder / f"damaged-{secrets.token_hex(4)}"
            aside.mkdir()
            for part in self.folder.glob(f"{self._path.name}*"):
                part.rename(aside / part.name)
            for entry in self.folder.glob(f"*{ENTRY_SUFFIX}"):
                with suppress(OSError):  # Not moved, since the new store may be about to name it too.
                    getattr(os, "link", shutil.copy)(entry, aside / entry.name)
            logger.warning(
                "The store is damaged (%s). It is kept in %s, and a new one is begun.", error, aside
            )

    def _keep_reserve(self) -> None:
        """Only with the write lock. Space that was given back could go to whatever filled the disk."""
        with suppress(OSError):
            if (
                not self._has_reserve
                and shutil.disk_usage(self._stores).free > RESERVE_BYTES + 2 * SPARE_BYTES
            ):
                self._has_reserve = True
                self._spare.touch()
                self._spare.chmod(0o600)
                self._spare.write_bytes(bytes(SPARE_BYTES))
                if hasattr(os, "posix_fallocate"):
                    with open(f"{self._path}-wal", "r+b") as log:
                        os.posix_fallocate(log.fileno(), 0, RESERVE_BYTES)


def create_schema(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA foreign_keys = ON")
    if _format_of(db) in _UPGRADES:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in _UPGRADES.get(_format_of(db), ()):  # Another server may have been first.
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT}")


def _make_private(folder: Path) -> None:
    """SQLite gives the files that it adds the database's mode."""
    for part in folder.iterdir():
        with suppress(OSError):  # It has just gone, or the file system has no modes.
            part.chmod(0o700 if part.is_dir() else 0o600)


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    if (found := _format_of(db)) not in (*_UPGRADES, FORMAT):
        raise Conflict(f"{path} has format {found}, which is newer than this Ganymede's. Upgrade.")
    if not found:
        db.execute("PRAGMA auto_vacuum = FULL")
    for pragma in (
        "journal_mode = WAL",
        "wal_autocheckpoint = 256",
        f"journal_size_limit = {RESERVE_BYTES}",
    ):
        db.execute(f"PRAGMA {pragma}")
    durability.sync_commits(db)
    create_schema(db)


def _format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _code_of(error: Exception) -> int:
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


def key_of(path: str | Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
