"""The store: a lasting id for each file, a log for each room, each notebook's history, and servers' holdings.

`database.py` has its tables. Beside the database, the empty file LOG.level says that no save has put anything
in the file that the log lacks. It is a file because removing one works on a full disk, which is when a room
must save without storing.
"""

import json
import logging
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

import attrs

from ganymede.errors import NotFound, Refusal
from ganymede.notebooks import ywire
from ganymede.notebooks.formats import FORMATS, Kind
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.storage.access import Access, LogGone, checksum
from ganymede.storage.database import RESERVE_BYTES, Database
from ganymede.storage.disk import Disk, Identity
from ganymede.storage.entry_files import EntryFiles
from ganymede.storage.histories import KEPT_SECS as HISTORIES_KEPT_SECS
from ganymede.storage.histories import Histories
from ganymede.storage.holdings import Holdings
from ganymede.storage.records import Base, Batch, FileRef, Standing, StoredLog

logger = logging.getLogger(__name__)

SAVED_LOGS_KEPT_SECS = 7 * 24 * 3600
IDS_KEPT_SECS = 366 * 24 * 3600

_Row = tuple[str, int, int, bytes, str | None]

_UNDER = "(path = :path OR (path > :path || '/' AND path < :path || '0'))"


class Store:
    def __init__(
        self,
        database: Database,
        disk: Disk,
        owner: str,
        now: Callable[[], float],
        largest_row: int = RESERVE_BYTES,
    ) -> None:
        """A larger entry goes in a file."""
        self._database = database
        self._disk = disk
        self._now = now
        self._access = Access(database, disk, owner, now, self._clear)
        self._entry_files = EntryFiles(self._access, disk, owner)
        self._largest_row = largest_row
        self.histories = Histories(self._access, now)
        self.holdings = Holdings(self._access)

    def exists(self) -> bool:
        return self._access.exists()

    def close(self) -> None:
        self._access.close()

    # Files. The store is never why a file fails to open, so if it fails, these know and do nothing.

    def file(self, file_id: str) -> FileRef | None:
        """Raises NotFound if it has been deleted."""
        rows = self._access.query("SELECT id, path, identity, next_identity FROM files WHERE id = ?", file_id)
        if rows and rows[0][1] is None:
            raise NotFound("The file has been deleted.")
        return next(iter(_files(rows)), None)

    def files_like(self, path: str, identity: Identity) -> list[FileRef]:
        """The latest first."""
        query = """SELECT id, path, identity, next_identity FROM files
            WHERE path IS NOT NULL AND (path = ?1 OR identity = ?2 OR next_identity = ?2)
            ORDER BY touched DESC"""
        return _files(self._access.query(query, path, json.dumps(identity)))

    def put_file(self, file: FileRef) -> None:
        self._access.attempt(lambda db: self._put_file(db, file), creates=True)

    def add_file(self, file: FileRef) -> FileRef:
        """If another caller has just given the same file an id, that one stands."""
        standing = [file]

        def add(db: sqlite3.Connection) -> None:
            query = "SELECT id FROM files WHERE path = ? AND identity IS ?"
            if rival := db.execute(
                query, (file.path, next(map(json.dumps, file.identities), None))
            ).fetchone():
                standing[0] = attrs.evolve(file, id=str(rival[0]))
            else:
                self._put_file(db, file)

        self._access.attempt(add, creates=True)
        return standing[0]

    def move(self, old: str, new: str) -> None:
        update = (
            f"UPDATE files SET path = :new || substr(path, length(:path) + 1), touched = :now WHERE {_UNDER}"
        )
        self._access.attempt(lambda db: db.execute(update, {"path": old, "new": new, "now": self._now()}))

    def delete(self, path: str) -> None:
        def delete(db: sqlite3.Connection) -> None:
            # Another live server's room has its own say.
            logs = f"SELECT logs.id, owner FROM logs JOIN files ON file_id = files.id WHERE {_UNDER}"
            rows = db.execute(logs, {"path": path}).fetchall()
            self._delete_logs(db, [log_id for log_id, owner in rows if self._access.may_take(owner)])
            ids = f"SELECT id FROM files WHERE {_UNDER}"
            db.execute(f"DELETE FROM histories WHERE file_id IN ({ids})", {"path": path})
            db.execute(f"UPDATE files SET path = NULL WHERE {_UNDER}", {"path": path})

        self._access.attempt(delete)
        self._entry_files.remove_unused()

    # Logs

    def unsaved(self) -> list[tuple[FileRef, Kind, str]]:
        """The logs that no live server has, with unsaved edits or with a cell that was cut off."""
        rows = self._access.query(
            """SELECT files.id, path, identity, next_identity, kind, logs.id, owner
            FROM logs JOIN files ON file_id = files.id
            WHERE (is_unsaved OR begun NOT NULL) AND NOT is_damaged ORDER BY logs.touched DESC"""
        )
        return [
            (file, kind, log_id)
            for *of_file, kind, log_id, owner in rows
            for file in _files([of_file])
            if kind in FORMATS and self._access.may_take(owner)
        ]

    def adopt(self, file_id: str, kind: Kind, log_id: str | None) -> StoredLog | None:
        """Takes over this log, or with no `log_id` the file's likeliest, unless a live server has it."""
        taken: list[StoredLog] = []

        def adopt(db: sqlite3.Connection) -> None:
            query = """SELECT id, owner FROM logs WHERE file_id = ?1 AND kind = ?2 AND NOT is_damaged
                AND id = coalesce(?3, id) ORDER BY is_unsaved DESC, touched DESC"""
            for found, owner in db.execute(query, (file_id, kind, log_id)).fetchall():
                if self._access.may_take(owner):
                    taken[:] = [
                        self._read_log(db, found)
                    ]  # It is of use even if it cannot be marked as ours.
                    db.execute(
                        "UPDATE logs SET owner = ?, touched = ? WHERE id = ?",
                        (self._access.claim(), self._now(), found),
                    )
                    return

        self._access.attempt(adopt)
        return taken[0] if taken else None

    def append(self, batch: Batch) -> None:
        """Raises a Refusal. It does no harm to repeat it."""
        try:
            with ExitStack() as until_committed:
                rows = self._rows(batch, until_committed)
                self._access.transact(lambda db: self._append(db, batch, rows))
        except Refusal:
            self._entry_files.remove_unused()
            raise
        for log_id in batch.replaces:
            self._access.remove(f"{log_id}.level")
        if batch.replaces:
            self._entry_files.remove_unused()

    def fall_behind(self, log_ids: Iterable[str]) -> None:
        """Before a save of edits that could not be stored."""
        for log_id in log_ids:
            self._access.remove(f"{log_id}.level")
        with suppress(OSError):
            self._disk.sync_folder(self._database.folder)

    def set_aside(self, log_id: str, why: str) -> None:
        self._access.attempt(lambda db: self._set_aside(db, log_id, why))

    def migrate_once(self, name: str, batches: Callable[[], Iterable[Batch]]) -> None:
        """Raises a Refusal."""

        def migrate(db: sqlite3.Connection) -> None:
            if db.execute("INSERT OR IGNORE INTO migrations VALUES (?)", (name,)).rowcount:
                for batch in batches():
                    self._append(db, batch, self._rows(batch, None))

        self._database.transact(migrate)

    def _rows(self, batch: Batch, until_committed: ExitStack | None) -> list[_Row]:
        rows: list[_Row] = []
        for number, updates in batch.entries:
            pieces = [piece for update in updates for piece in (ywire.number(len(update)), update)]
            if until_committed and sum(map(len, updates)) > self._largest_row:
                self._access.transact(lambda db: None)  # This makes the folder.
                name = self._entry_files.write(pieces, until_committed)
                rows.append((batch.log_id, number, checksum(number, *pieces), b"", name))
            else:
                rows.append((batch.log_id, number, checksum(number, data := b"".join(pieces)), data, None))
        if batch.standing:
            rows.append((batch.log_id, 0, checksum(0, data := _standing_bytes(batch.standing)), data, None))
        return rows

    def _append(self, db: sqlite3.Connection, batch: Batch, rows: list[_Row]) -> None:
        owner = self._access.claim()
        if batch.is_whole:
            self._begin_log(db, batch, owner)
        update = "UPDATE logs SET is_unsaved = ?, begun = ?, touched = ? WHERE id = ? AND owner = ?"
        begun = json.dumps(batch.begun) if batch.begun else None
        if not db.execute(update, (batch.is_unsaved, begun, self._now(), batch.log_id, owner)).rowcount:
            raise LogGone
        db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", [row[:4] for row in rows])
        in_files = [(log_id, number, name) for log_id, number, *_, name in rows if name]
        db.executemany("INSERT OR REPLACE INTO entry_files VALUES (?, ?, ?)", in_files)
        if batch.standing:
            self._put_file(db, batch.file)

    def _begin_log(self, db: sqlite3.Connection, batch: Batch, owner: str) -> None:
        for log_id in (batch.log_id, *batch.replaces):
            found = db.execute("SELECT owner FROM logs WHERE id = ? AND NOT is_damaged", (log_id,)).fetchone()
            if found and self._access.may_take(found[0]):
                db.execute("DELETE FROM logs WHERE id = ?", (log_id,))
        insert = "INSERT INTO logs (id, file_id, kind, owner, is_unsaved, touched) VALUES (?, ?, ?, ?, 0, 0)"
        db.execute(insert, (batch.log_id, batch.file.id, batch.kind, owner))
        with suppress(FileExistsError):
            self._access.create(f"{batch.log_id}.level").close()
        self._disk.sync_folder(self._database.folder)

    def _read_log(self, db: sqlite3.Connection, log_id: str) -> StoredLog:
        """Up to the first entry that is damaged."""
        standing, entries, is_whole = None, list[tuple[int, tuple[bytes, ...]]](), True
        query = """SELECT number, checksum, CAST(data AS BLOB), name
            FROM entries LEFT JOIN entry_files USING (log_id, number) WHERE log_id = ? ORDER BY number"""
        for number, its_checksum, in_row, file in db.execute(query, (log_id,)).fetchall():
            data: Any = in_row if file is None else self._entry_files.read(file)
            is_sound = isinstance(data, bytes) and its_checksum == checksum(number, data)
            if number == 0:
                standing = _read_standing(data) if is_sound else None
            elif is_whole := is_whole and is_sound and number == len(entries) + 1:
                entries.append((number, _read_updates(data)))
        if not (is_whole and standing and entries):
            self._set_aside(db, log_id, "it does not match its checksums")
            return StoredLog(log_id, tuple(entries), standing or Standing(), is_behind=True)
        is_behind = not self._disk.exists(self._access.beside(f"{log_id}.level"))
        return StoredLog(log_id, tuple(entries), standing, is_behind, _begun_in(db, log_id))

    def _set_aside(self, db: sqlite3.Connection, log_id: str, why: str) -> None:
        found = db.execute(
            "SELECT path FROM files JOIN logs ON file_id = files.id WHERE logs.id = ?", (log_id,)
        )
        (path,) = found.fetchone() or ("a file",)
        logger.warning(
            "The stored room of %s is damaged: %s. It is set aside, and the file is used.", path, why
        )
        db.execute("UPDATE logs SET is_damaged = 1 WHERE id = ?", (log_id,))

    def _put_file(self, db: sqlite3.Connection, file: FileRef) -> None:
        identities = [*map(json.dumps, file.identities), None, None][:2]
        db.execute(
            "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)",
            (file.id, file.path, *identities, self._now()),
        )

    # What has expired, and what dead servers have left

    def _clear(self, db: sqlite3.Connection) -> None:
        self._entry_files.remove_unused_in(db)
        now = self._now()
        old = "SELECT id, owner FROM logs WHERE NOT is_unsaved AND touched < ?"
        rows = db.execute(old, (now - SAVED_LOGS_KEPT_SECS,)).fetchall()
        self._delete_logs(db, [log_id for log_id, owner in rows if self._access.may_take(owner)])
        db.execute("DELETE FROM histories WHERE touched < ?", (now - HISTORIES_KEPT_SECS,))
        unused = """DELETE FROM files WHERE touched < ?
            AND id NOT IN (SELECT file_id FROM logs UNION SELECT file_id FROM histories)"""
        db.execute(unused, (now - IDS_KEPT_SECS,))
        level = {f"{log_id}.level" for (log_id,) in db.execute("SELECT id FROM logs")}
        for entry in list(self._disk.entries(self._database.folder)):
            if entry.name.endswith((".lock", ".level")) and entry.name not in level:
                with self._disk.unheld(self._access.beside(entry.name)) as is_unheld:
                    if is_unheld:
                        self._access.remove(entry.name)

    def _delete_logs(self, db: sqlite3.Connection, log_ids: list[str]) -> None:
        db.executemany("DELETE FROM logs WHERE id = ?", [(log_id,) for log_id in log_ids])


def _files(rows: Iterable[Any]) -> list[FileRef]:
    files = []
    for file_id, path, *identities in rows:
        with suppress(ValueError, TypeError, AttributeError):  # It is damaged.
            parsed = (json.loads(identity) for identity in identities if identity)
            known = tuple((int(inode), int(size), int(time)) for inode, size, time in parsed)
            files.append(FileRef(str(file_id), api_path(path), known))
    return files


def _begun_in(db: sqlite3.Connection, log_id: str) -> tuple[str, ...]:
    row = db.execute("SELECT CAST(begun AS BLOB) FROM logs WHERE id = ?", (log_id,)).fetchone()
    with suppress(ValueError, TypeError):  # There are none, or it is damaged.
        return tuple(map(str, json.loads(row[0])))
    return ()


def _read_updates(data: bytes) -> tuple[bytes, ...]:
    reader, updates = ywire.Reader(data), []
    while not reader.is_at_end:
        updates.append(reader.blob())
    return tuple(updates)


def _standing_bytes(standing: Standing) -> bytes:
    base, saving = (side and attrs.asdict(side, recurse=False) for side in (standing.base, standing.saving))
    return jsontext.dump({"base": base, "saving": saving, "owed": standing.owed})


def _read_standing(data: bytes) -> Standing:
    keys = json.loads(data)
    base, saving = (keys[name] and Base(**keys[name]) for name in ("base", "saving"))
    return Standing(base, saving, tuple(keys["owed"]))
