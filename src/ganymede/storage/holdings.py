"""The store's part for what a living server holds: its sessions, and the traces of its remote kernels.

A server that stops lets go of them. Those of a server that was killed go, all together, to the next to start.
"""

import json
import sqlite3
from typing import Literal

from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.storage.access import Access, checksum

Kind = Literal["session", "trace"]
Held = dict[Kind, dict[str, Json]]
Changes = dict[tuple[Kind, str], Json | None]


class Holdings:
    def __init__(self, access: Access) -> None:
        self._access = access

    def take_over(self) -> Held:
        """All that dead servers held, by kind and id, the oldest first. What is damaged is dropped."""
        taken: Held = {"session": {}, "trace": {}}

        def take_over(db: sqlite3.Connection) -> None:
            query = "SELECT rowid, owner, kind, id, checksum, CAST(data AS BLOB) FROM holdings ORDER BY rowid"
            rows = db.execute(query).fetchall()
            dead = {owner for owner in {row[1] for row in rows} if self._access.may_take(owner)}
            for number, owner, kind, its_id, its_checksum, data in rows:
                if owner not in dead:
                    continue
                if isinstance(data, bytes) and its_checksum == checksum((kind, its_id), data):
                    taken[kind][its_id] = json.loads(data)
                else:
                    db.execute("DELETE FROM holdings WHERE rowid = ?", (number,))
            for owner in dead:
                db.execute("UPDATE holdings SET owner = ? WHERE owner = ?", (self._access.claim(), owner))

        self._access.attempt(take_over)
        return taken

    def put(self, changes: Changes) -> None:
        """Raises a Refusal. It does no harm to repeat it."""
        dumped = {key: jsontext.dump(value) for key, value in changes.items() if value is not None}

        def put(db: sqlite3.Connection) -> None:
            owner = self._access.claim()
            db.executemany("DELETE FROM holdings WHERE kind = ? AND id = ?", changes.keys() - dumped.keys())
            db.executemany(
                """INSERT INTO holdings VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT (kind, id) DO UPDATE SET owner = ?3, checksum = ?4, data = ?5""",
                [(*key, owner, checksum(key, data), data) for key, data in dumped.items()],
            )

        if dumped or self._access.exists():
            self._access.transact(put)
