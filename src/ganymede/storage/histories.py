"""The store's part for Restore: a row for each notebook's history, and one for each of its steps."""

import json
import logging
import sqlite3
from collections.abc import Callable, Mapping
from typing import NamedTuple

import attrs

from ganymede.notebooks.history import Loss, Step
from ganymede.protocol import jsontext
from ganymede.storage.access import Access, LogGone, checksum

logger = logging.getLogger(__name__)

KEPT_SECS = 30 * 24 * 3600


class Head(NamedTuple):
    """What there is to a history besides its steps."""

    loss: Loss | None = None
    losses: int = 0
    is_cut: bool = False
    is_living: bool = False
    """A run held some of its steps when this was written. If its server is gone, it was killed."""
    last_step_at: float = 0.0
    kernel_id: str = ""
    kernel_name: str = ""


class StoredHistory(NamedTuple):
    id: str
    head: Head
    steps: list[Step]


class HistoryBatch(NamedTuple):
    id: str
    file_id: str | None
    head: Head | None
    """None if the history has ended."""
    steps: Mapping[int, Step | None]
    """Those that have changed, by number. None is one that has gone."""
    is_whole: bool


class Histories:
    def __init__(self, access: Access, now: Callable[[], float]) -> None:
        self._access = access
        self._now = now

    def adopt(self, file_id: str) -> StoredHistory | None:
        """Takes over the latest of the file's histories that no live server has, and drops the older."""
        taken: list[StoredHistory | None] = [None]

        def adopt(db: sqlite3.Connection) -> None:
            query = "SELECT id, owner FROM histories WHERE file_id = ? AND touched >= ? ORDER BY touched"
            rows = db.execute(query, (file_id, self._now() - KEPT_SECS)).fetchall()
            if free := [history_id for history_id, owner in rows if self._access.may_take(owner)]:
                taken[0] = _read(db, free[-1])  # It is of use even if it cannot be marked as ours.
                db.executemany("DELETE FROM histories WHERE id = ?", [(older,) for older in free[:-1]])
                db.execute("UPDATE histories SET owner = ? WHERE id = ?", (self._access.claim(), free[-1]))

        self._access.attempt(adopt)
        return taken[0]

    def put(self, batch: HistoryBatch) -> None:
        """Raises a Refusal. It does no harm to repeat it."""
        if not batch.head:
            if self._access.exists():
                self._access.transact(
                    lambda db: db.execute("DELETE FROM histories WHERE id = ?", (batch.id,))
                )
            return
        loss = batch.head.loss
        parts = {number: step._asdict() for number, step in batch.steps.items() if step}
        parts[0] = batch.head._asdict() | {"loss": loss and attrs.asdict(loss)}
        dumped = ((number, jsontext.dump(part)) for number, part in parts.items())
        rows = [(batch.id, number, checksum(number, data), data) for number, data in dumped]
        gone = [(batch.id, number) for number, step in batch.steps.items() if not step]
        about = (batch.file_id, batch.head.last_step_at, batch.id)

        def put(db: sqlite3.Connection) -> None:
            values = (*about, self._access.claim())
            if batch.is_whole:
                db.execute("DELETE FROM histories WHERE id = ?3 OR (file_id = ?1 AND owner = ?4)", values)
                db.execute("INSERT INTO histories (file_id, touched, id, owner) VALUES (?, ?, ?, ?)", values)
            elif not db.execute(
                "UPDATE histories SET file_id = ?, touched = ? WHERE id = ? AND owner = ?", values
            ).rowcount:
                raise LogGone
            db.executemany("DELETE FROM steps WHERE history_id = ? AND number = ?", gone)
            db.executemany("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?)", rows)

        self._access.transact(put)


def _read(db: sqlite3.Connection, history_id: str) -> StoredHistory | None:
    query = "SELECT number, checksum, CAST(data AS BLOB) FROM steps WHERE history_id = ? ORDER BY number"
    rows = db.execute(query, (history_id,)).fetchall()
    sound = {
        number: json.loads(data)
        for number, its_checksum, data in rows
        if isinstance(data, bytes) and its_checksum == checksum(number, data)
    }
    if is_damaged := len(sound) < len(rows):
        logger.warning(
            "A stored history is damaged. Its Restore plan lacks some steps, and says that it is cut."
        )
    keys = sound.pop(0, {"loss": None})
    head = Head(**keys | {"loss": keys["loss"] and Loss(**keys["loss"])})
    steps = [Step(**step | {"answers": tuple(map(tuple, step["answers"]))}) for step in sound.values()]
    (touched,) = db.execute("SELECT touched FROM histories WHERE id = ?", (history_id,)).fetchone()
    head = head._replace(is_cut=head.is_cut or is_damaged, last_step_at=touched)
    return StoredHistory(history_id, head, steps) if steps else None
