"""The record of runs: one SQLite file, which any number of servers and commands share. All of it blocks.

Its format is SCHEMA, and its version is SQLite's user_version. A process that has runs under way holds a
lock on a file named in their `owner`, so a run whose owner's lock is free was interrupted.
"""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ganymede.errors import Conflict, Fault, NoSpace, NotFound
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage import durability
from ganymede.storage.disk import HeldFile, explained
from ganymede.storage.os_disk import OsDisk

FORMAT = 1
LOCK_WAIT_SECS = 30
PAGE_BYTES = 16 * 2**20

SCHEMA = (
    """CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        location TEXT NOT NULL,  -- The notebook's absolute path.
        source_sha256 TEXT NOT NULL,
        kernel TEXT NOT NULL,
        status TEXT NOT NULL,
        params TEXT NOT NULL,  -- These three are JSON.
        results TEXT NOT NULL DEFAULT '{}',
        error TEXT NOT NULL DEFAULT 'null',
        created REAL NOT NULL,  -- These three are Unix times.
        started REAL,
        ended REAL,
        owner TEXT  -- NULL once it has ended.
    )""",
    "CREATE INDEX unfinished ON runs (owner) WHERE owner IS NOT NULL",
    """CREATE TABLE copies (
        id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
        notebook BLOB NOT NULL
    )""",
    f"PRAGMA user_version = {FORMAT}",
)

_JSON_COLUMNS = ("params", "results", "error")
_UNDER = "substr(location, 1, length(:prefix)) = :prefix"


class Ledger:
    """It sees only the runs of notebooks under `root`, or all if there is none."""

    def __init__(self, state_dir: Path, root: Path | None) -> None:
        self._folder = state_dir / "runs"
        self._prefix = "" if root is None else _storable(os.path.join(root, ""))
        self._owner = secrets.token_hex(8)
        self._lock: HeldFile | None = None
        self._disk = OsDisk()
        self.path = self._folder / "ledger.sqlite3"

    def add(self, run_id: str, path: str, source_sha256: str, kernel: str, params: Json, copy: bytes) -> None:
        with self._open() as db:
            if not self._lock:
                self._lock = self._disk.create(self._folder / f"{self._owner}.lock", None)
            db.execute(
                "INSERT INTO runs (id, location, source_sha256, kernel, status, params, created, owner)"
                " VALUES (?, ?, ?, ?, 'queued', ?, ?, ?)",
                (
                    run_id,
                    _storable(self._prefix + path),
                    source_sha256,
                    kernel,
                    json.dumps(params),
                    time.time(),
                    self._owner,
                ),
            )
            db.execute("INSERT INTO copies VALUES (?, ?)", (run_id, copy))

    def start(self, run_id: str) -> None:
        with self._open() as db:
            db.execute("UPDATE runs SET status = 'running', started = ? WHERE id = ?", (time.time(), run_id))

    def update(self, run_id: str, results: Json, copy: bytes) -> None:
        with self._open() as db:
            db.execute("UPDATE runs SET results = ? WHERE id = ?", (json.dumps(results), run_id))
            db.execute("UPDATE copies SET notebook = ? WHERE id = ?", (copy, run_id))

    def end(self, run_id: str, status: str, results: Json, error: Json | None, copy: bytes | None) -> None:
        with self._open() as db:
            db.execute(
                "UPDATE runs SET status = ?, results = ?, error = ?, ended = ?, owner = NULL WHERE id = ?",
                (status, json.dumps(results), json.dumps(error), time.time(), run_id),
            )
            if copy is not None:
                db.execute("UPDATE copies SET notebook = ? WHERE id = ?", (copy, run_id))

    def find(self, run_id: str) -> Json:
        with self._open() as db:
            return self._model(self._row(db, run_id))

    def copy(self, run_id: str) -> bytes:
        with self._open() as db:
            self._row(db, run_id)
            return bytes(db.execute("SELECT notebook FROM copies WHERE id = ?", (run_id,)).fetchone()[0])

    def page(self, limit: int, before: str | None = None) -> Json:
        """Newest first. `next` is the `before` of the following page. Large records make a page shorter."""
        runs, size = list[Json](), 0
        with self._open() as db:
            end = self._row(db, before)["seq"] if before else 2**62
            query = f"SELECT * FROM runs WHERE seq < :end AND {_UNDER} ORDER BY seq DESC LIMIT :limit"
            for row in db.execute(query, {"end": end, "prefix": self._prefix, "limit": limit + 1}):
                if len(runs) == limit or size > PAGE_BYTES:
                    return {"runs": runs, "next": runs[-1]["id"]}
                runs.append(self._model(row))
                size += sum(len(row[key]) for key in _JSON_COLUMNS)
        return {"runs": runs, "next": None}

    def prune(self, older_than_secs: float) -> int:
        with self._open() as db:
            query = f"DELETE FROM runs WHERE owner IS NULL AND coalesce(ended, created) <= :end AND {_UNDER}"
            count = db.execute(query, {"end": time.time() - older_than_secs, "prefix": self._prefix}).rowcount
            db.commit()
            db.execute("VACUUM")
            return count

    def take_runs_of(self, was_root: Callable[[Path], bool]) -> None:
        """Its root has moved, and these runs are its own."""
        if not self.path.exists():
            return
        with self._open() as db:
            locations = [Path(location) for (location,) in db.execute("SELECT DISTINCT location FROM runs")]
            for former in filter(was_root, {folder for location in locations for folder in location.parents}):
                update = (
                    f"UPDATE runs SET location = :new || substr(location, length(:prefix) + 1) WHERE {_UNDER}"
                )
                db.execute(update, {"new": self._prefix, "prefix": os.path.join(former, "")})

    def close(self) -> None:
        if self._lock:
            self._disk.remove(self._folder / f"{self._owner}.lock")
            self._lock.close()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """One transaction, on disk by the time the block ends."""
        try:
            with explained(f"use {self.path}"):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with closing(sqlite3.connect(self.path, timeout=LOCK_WAIT_SECS)) as db, db:
                    db.row_factory = sqlite3.Row
                    db.text_factory = lambda data: data.decode("utf-8", "replace")
                    db.execute("PRAGMA foreign_keys = ON")
                    durability.sync_commits(db)
                    self._check_format(db)
                    self._mark_interrupted(db)
                    yield db
        except sqlite3.Error as error:
            is_full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise (NoSpace if is_full else Fault)(f"Cannot use {self.path}: {error}") from None

    def _check_format(self, db: sqlite3.Connection) -> None:
        def version() -> int:
            return int(db.execute("PRAGMA user_version").fetchone()[0])

        if version() == 0:
            db.execute("BEGIN IMMEDIATE")
            for statement in SCHEMA if version() == 0 else ():  # Another process may have been first.
                db.execute(statement)
            db.commit()
        if version() != FORMAT:
            raise Conflict(
                f"{self.path} has format {version()}, which is newer than this Ganymede's. Upgrade."
            )

    def _mark_interrupted(self, db: sqlite3.Connection) -> None:
        owners = {owner for (owner,) in db.execute("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")}
        for owner in owners | {lock.stem for lock in self._folder.glob("*.lock")}:
            with self._disk.unheld(lock := self._folder / f"{owner}.lock") as is_unheld:
                if is_unheld:
                    db.execute(
                        "UPDATE runs SET status = 'interrupted', owner = NULL WHERE owner = ?", (owner,)
                    )
                    db.commit()
                    self._disk.remove(lock)

    def _row(self, db: sqlite3.Connection, run_id: str) -> sqlite3.Row:
        query = f"SELECT * FROM runs WHERE id = :id AND {_UNDER}"
        row: sqlite3.Row | None = db.execute(
            query, {"id": _storable(run_id), "prefix": self._prefix}
        ).fetchone()
        if row is None:
            raise NotFound(f"Run does not exist: {run_id}")
        return row

    def _model(self, row: sqlite3.Row) -> Json:
        return {
            "id": row["id"],
            "path": row["location"].removeprefix(self._prefix),
            **{key: row[key] for key in ("status", "kernel", "source_sha256")},
            **_json_columns(row),
            **{key: row[key] and timestamp(row[key]) for key in ("created", "started", "ended")},
        }


def _storable(name: str) -> str:
    """A file's name need not be UTF-8, and SQLite's text must be."""
    return name.encode("utf-8", "backslashreplace").decode()


def _json_columns(row: sqlite3.Row) -> Json:
    try:
        return {key: jsontext.decode(row[key]) for key in _JSON_COLUMNS}
    except (TypeError, ValueError, RecursionError) as error:
        damage = {"ename": "DamagedRecord", "evalue": f"This record cannot be read: {error}", "traceback": []}
        return {"params": {}, "results": {}, "error": damage}
