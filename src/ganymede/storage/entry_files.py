"""A log's large entries, which are files beside the database.

In the database each would be written twice, and would keep every other room's edits waiting meanwhile. A
file is on disk before the row that names it is committed, and is removed only after that row has gone.
"""

import itertools
import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, closing

from ganymede.storage.access import Access
from ganymede.storage.database import ENTRY_SUFFIX
from ganymede.storage.disk import PRIVATE, Disk, explained


class EntryFiles:
    def __init__(self, access: Access, disk: Disk, owner: str) -> None:
        self._access = access
        self._disk = disk
        self._names = map(f"{owner}.{{}}{ENTRY_SUFFIX}".format, itertools.count())

    def write(self, pieces: Iterable[bytes], until_committed: ExitStack) -> str:
        """Returns its name. It is held in the meantime, so that no server takes it for a dead one's."""
        location = self._access.beside(name := next(self._names))
        with explained(f"write {location}"):
            file = until_committed.enter_context(closing(self._disk.create(location, PRIVATE)))
            try:
                for piece in pieces:
                    file.append(piece)
                file.sync()
                self._disk.sync_folder(location.parent)
            except OSError:
                self._access.remove(name)
                raise
        return name

    def read(self, name: object) -> bytes | None:
        try:
            return self._disk.read(self._access.beside(str(name)))
        except (FileNotFoundError, ValueError):
            return None

    def remove_unused(self) -> None:
        if self._on_disk():
            self._access.attempt(self.remove_unused_in)

    def remove_unused_in(self, db: sqlite3.Connection) -> None:
        """Only in a transaction that has deleted no row, since it might yet be rolled back."""
        used = {name for (name,) in db.execute("SELECT name FROM entry_files")}
        for name in self._on_disk():
            with self._disk.unheld(self._access.beside(name)) as is_unheld:
                if is_unheld and name not in used:
                    self._access.remove(name)

    def _on_disk(self) -> list[str]:
        try:
            entries = self._disk.entries(self._access.beside(""))
            return [entry.name for entry in entries if entry.name.endswith(ENTRY_SUFFIX)]
        except OSError:
            return []
