"""SQLite's functions that report on earlier writes. After a Restore has skipped a write, they would be wrong.

So from then on, ours take their place. That way a call from a view, a default or a trigger is seen too.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

UNKNOWN_ROWID = -(2**63) + 1

# SQLite has no statement that sets the last rowid, other than an insert.
_FORGET_ROWID = (
    "CREATE TEMP TABLE ganymede_skipped (n)",
    f"INSERT INTO temp.ganymede_skipped (rowid) VALUES ({UNKNOWN_ROWID})",
    "DROP TABLE temp.ganymede_skipped",
)


class Counters:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._are_replaced = False
        self._changes: dict[int, int] = {}
        """What the last write changed, under the total that it left. Any further change outdates it."""
        self._allows_unknown = False
        self._refused: str | None = None

    def note_skipped(self, *, is_insert: bool) -> None:
        if not self._are_replaced:
            self._are_replaced = True
            self._connection.create_function("last_insert_rowid", 0, self._last_insert_rowid)
            self._connection.create_function("changes", 0, self._last_changes)
            self._connection.create_function("total_changes", 0, lambda: self._give("total_changes", None))
        if is_insert and self._rowid() is not None:
            for statement in _FORGET_ROWID:
                self._connection.execute(statement)
        self._changes = {}

    def note_write(self, cursor: sqlite3.Cursor) -> None:
        """Python counts no rows for a statement that begins with WITH."""
        self._changes = {self._connection.total_changes: cursor.rowcount} if cursor.rowcount >= 0 else {}

    @contextmanager
    def watching(self, *, allows_unknown: bool) -> Iterator[None]:
        """Around one statement. An unknown value is NULL if that is allowed, and otherwise an error."""
        self._allows_unknown, self._refused = allows_unknown, None
        try:
            yield
        except sqlite3.Error:
            self._changes = {}
            if not self._refused:
                raise
            raise sqlite3.OperationalError(
                f"{self._refused}() is not known, because Restore did not repeat a write to an attached file."
                " Put the value, or a query for it, in its place."
            ) from None

    def _rowid(self) -> int | None:
        rowid = self._connection.execute("SELECT 1").lastrowid
        return None if rowid == UNKNOWN_ROWID else rowid

    def _last_insert_rowid(self) -> int | None:
        return self._give("last_insert_rowid", self._rowid())

    def _last_changes(self) -> int | None:
        return self._give("changes", self._changes.get(self._connection.total_changes))

    def _give(self, name: str, value: int | None) -> int | None:
        if value is None and not self._allows_unknown:
            self._refused = name
            raise LookupError(name)  # Python replaces its message, so `watching` raises the real error.
        return value
