"""How one server uses a store that others may share: what it owns there, and what it does if that fails.

A server holds a lock on the empty file OWNER.lock, beside the database, for as long as it lives.
"""

import logging
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from ganymede.errors import Refusal
from ganymede.storage.database import NAME, Database
from ganymede.storage.disk import Disk, HeldFile

logger = logging.getLogger(__name__)

CLEAR_EVERY_SECS = 24 * 3600

Work = Callable[[sqlite3.Connection], object]


class LogGone(Refusal):
    """The log or history is not this server's to add to, so it must be written whole."""


def checksum(number: object, *data: bytes) -> int:
    return reduce(lambda so_far, piece: zlib.crc32(piece, so_far), data, zlib.crc32(repr(number).encode()))


class Access:
    def __init__(
        self, database: Database, disk: Disk, owner: str, now: Callable[[], float], clear: Work
    ) -> None:
        """`clear` deletes what has expired."""
        self._database = database
        self._disk = disk
        self._owner = owner
        self._now = now
        self._clear = clear
        self._lock: HeldFile | None = None
        self._cleared_at: float | None = None
        self._last_problem = ""

    def close(self) -> None:
        self._database.close()
        if self._lock:
            self.remove(f"{self._owner}.lock")
            self._lock.close()

    # The database

    def exists(self) -> bool:
        return self._database.exists()

    def transact(self, work: Work) -> None:
        """Raises a Refusal."""
        try:
            self._database.transact(work)
        except LogGone:
            raise
        except Refusal as refusal:
            if str(refusal) != self._last_problem:
                self._last_problem = str(refusal)
                logger.warning(
                    "Edits are safe only once they are saved, because the store fails. %s", refusal
                )
            raise

    def attempt(self, work: Work, *, creates: bool = False) -> None:
        """If the store fails, this does nothing."""
        with suppress(Refusal):
            if creates or self.exists():
                self.transact(work)
                if self._cleared_at is None or self._now() > self._cleared_at + CLEAR_EVERY_SECS:
                    self._cleared_at = self._now()
                    self.transact(self._clear)

    def query(self, query: str, *values: object) -> list[Any]:
        rows: list[Any] = []
        self.attempt(lambda db: rows.extend(db.execute(query, values).fetchall()))
        return rows

    # Owners

    def claim(self) -> str:
        """This server's name, which shows from now on that it lives. Call it in a transaction."""
        name = f"{self._owner}.lock"
        if not self._lock or not self._disk.exists(self.beside(name)):
            self._lock = self.create(name)
        return self._owner

    def may_take(self, owner: object) -> bool:
        if owner == self._owner:
            return True
        with self._disk.unheld(self.beside(f"{owner}.lock".replace("\0", ""))) as is_unheld:
            return is_unheld

    # Files beside the database

    def beside(self, name: str) -> Path:
        return self._database.folder / name

    def create(self, name: str) -> HeldFile:
        return self._disk.create(self.beside(name), self.beside(NAME))

    def remove(self, name: str) -> None:
        with suppress(OSError):
            self._disk.remove(self.beside(name))
