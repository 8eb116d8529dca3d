"""The engine: runs SQL, shows rows as tables, and completes names."""

import contextlib
import html
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from ganymede.kernels.sqlite.counters import Counters

ROWS_SHOWN = 1000
CHARACTERS_SHOWN = 1000
STEPS_BETWEEN_CHECKS = 100_000

_KEYWORDS = """
    ALTER AND AS ASC ATTACH BEGIN BETWEEN BY CASE CAST COMMIT COUNT CREATE CROSS DEFAULT DELETE DESC
    DISTINCT DROP ELSE END EXCEPT EXISTS EXPLAIN FOREIGN FROM GROUP HAVING IN INDEX INNER INSERT INTEGER
    INTERSECT INTO IS JOIN KEY LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OVER PARTITION PRAGMA PRIMARY
    REAL RECURSIVE REFERENCES RETURNING ROLLBACK SELECT SET TABLE TEXT THEN TRIGGER UNION UNIQUE UPDATE
    USING VALUES VIEW WHEN WHERE WITH
"""
_COLUMNS = "SELECT name FROM pragma_table_info(?)"
_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_QUOTED_OR_SEMICOLON = re.compile(rf"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|{_COMMENT}|;""", re.DOTALL)
_NOTHING = re.compile(rf"(?>\s|;|{_COMMENT})*+", re.DOTALL)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_WRITE_HEAD = re.compile(
    rf"""{_NOTHING.pattern} (?:
        (?P<copy> VACUUM \b .*? \b INTO \b )
        | (?: INSERT|REPLACE|UPDATE|DELETE|CREATE|DROP|ALTER )
        (?: \s+ (?: OR\s+\w+|INTO|FROM|UNIQUE|VIRTUAL|TABLE|INDEX|VIEW|TRIGGER|IF|NOT|EXISTS ) \b )*+
        \s* (?P<schema> \w+ | "[^"]*" | '[^']*' | `[^`]*` | \[[^\]]*\] ) \s* \.
    )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Database:
    def __init__(self, is_interrupted: Callable[[], bool]) -> None:
        self._is_interrupted = is_interrupted
        self._connection = sqlite3.connect(":memory:", isolation_level=None)
        self._connection.text_factory = lambda data: data.decode("utf-8", "replace")
        self._connection.set_progress_handler(is_interrupted, STEPS_BETWEEN_CHECKS)
        self._files_met: dict[str, int] = {}
        self._is_transaction_partial = False
        self._counters = Counters()
        self.skipped: list[str] = []
        """The last cell's statements that a Restore left out."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def run(self, code: str, *, is_restoring: bool = False) -> Iterator[tuple[dict[str, str], bool]]:
        """A table for each statement that gives rows, and whether it is the cell's last statement."""
        statements, self.skipped = list(_split(code)), []
        for number, statement in enumerate(statements, 1):
            if self._is_interrupted():
                raise sqlite3.OperationalError("interrupted")
            self._check_transaction(is_restoring)
            self._check_counters(statement, is_restoring)
            changes = self._connection.total_changes
            cursor = self._execute_again(statement) if is_restoring else self._connection.execute(statement)
            if cursor is None:
                self._note_skipped(statement)
                continue
            rows = cursor.fetchmany(ROWS_SHOWN + 1)
            columns = [column[0] for column in cursor.description or ()]
            cursor.close()
            if not self._counters.are_all_known:
                has_changed_rows = self._connection.total_changes > changes
                self._counters.note_run(_bare(statement), has_changed_rows=has_changed_rows)
            if columns:
                yield _table(columns, rows), number == len(statements)

    def _execute_again(self, statement: str, prefix: str = "") -> sqlite3.Cursor | None:
        """None if it writes to an attached file. That outlived the kernel, and is not written twice."""
        attached = self._connection.execute("PRAGMA database_list").fetchall()
        files = {name.lower() for _, name, file in attached if file and self._had_data(name, file)}
        # The file may have changed since, so that the statement no longer compiles. Its text must then tell.
        head = _WRITE_HEAD.match(statement)
        if head and (head["copy"] or (head["schema"] or "").strip("\"'`[]").lower() in files):
            return None
        denials = []

        def authorize(action: int, _: object, __: object, schema: str | None, trigger: str | None) -> int:
            if action not in _WRITES or (schema or "").lower() not in files:
                return sqlite3.SQLITE_OK
            if trigger and action != sqlite3.SQLITE_DELETE:  # What fired it is in memory, and must go ahead.
                return sqlite3.SQLITE_IGNORE
            denials.append(trigger)
            return sqlite3.SQLITE_DENY

        self._connection.set_authorizer(authorize)
        try:
            return self._connection.execute(prefix + statement)
        except sqlite3.DatabaseError:
            if not denials or denials[0]:
                raise
            return None
        finally:
            self._connection.set_authorizer(None)

    def _had_data(self, name: str, file: str) -> bool:
        """When a Restore first met it. If not, nothing has outlived the kernel there."""
        if file not in self._files_met:
            quoted = name.replace('"', '""')
            (self._files_met[file],) = self._connection.execute(f'PRAGMA "{quoted}".page_count').fetchone()
        return self._files_met[file] > 0

    def _note_skipped(self, statement: str) -> None:
        self.skipped.append(statement.strip())
        self._is_transaction_partial |= self._connection.in_transaction
        self._counters.note_skipped(_bare(statement))

    def _check_counters(self, statement: str, is_restoring: bool) -> None:
        """A replayed query may show a wrong one, since the Restore reports that its output differs."""
        if self._counters.are_all_known:
            return
        name = self._counters.unknown_in(_bare(statement), allows_reads=is_restoring)
        if name and not (is_restoring and self._execute_again(statement, "EXPLAIN ") is None):
            raise sqlite3.OperationalError(
                f"{name}() is not known, because Restore did not repeat a write to an attached file."
                " Put the value, or a query for it, in its place."
            )

    def _check_transaction(self, is_restoring: bool) -> None:
        """One that was open at the loss lacks its writes to files, and so must never be committed."""
        self._is_transaction_partial &= self._connection.in_transaction
        if self._is_transaction_partial and not is_restoring:
            self._connection.execute("ROLLBACK")
            raise sqlite3.OperationalError(
                "the transaction that was open when the kernel was lost has been rolled back"
            )

    def complete(self, code: str, cursor: int) -> dict[str, Any]:
        typed = re.split(r"\W", code[:cursor])[-1]
        names = [*self._schema_names(), *_KEYWORDS.split()]
        matches = dict.fromkeys(name for name in names if name.lower().startswith(typed.lower()))
        return {
            "matches": list(matches),
            "cursor_start": cursor - len(typed),
            "cursor_end": cursor,
            "metadata": {},
        }

    def _schema_names(self) -> Iterator[str]:
        tables = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        with contextlib.suppress(sqlite3.Error):  # A view of a table that is gone has no columns to give.
            for (table,) in self._connection.execute(tables).fetchall():
                yield table
                yield from (row[0] for row in self._connection.execute(_COLUMNS, (table,)).fetchall())


def is_complete(code: str) -> bool:
    return "\0" in code or bool(_NOTHING.fullmatch(code)) or sqlite3.complete_statement(_printable(code))


def _printable(code: str) -> str:
    return code.encode("utf-8", "replace").decode()


def _bare(statement: str) -> str:
    return _QUOTED_OR_SEMICOLON.sub(" ", statement).lower()


def _split(code: str) -> Iterator[str]:
    start = 0
    for token in _QUOTED_OR_SEMICOLON.finditer(code):
        # A trigger's body has semicolons of its own.
        if token[0] == ";" and sqlite3.complete_statement(statement := code[start : token.end()]):
            start = token.end()
            if not _NOTHING.fullmatch(statement):
                yield statement
    if not _NOTHING.fullmatch(code, start):
        yield code[start:]


def _table(columns: list[str], rows: Sequence[Sequence[object]]) -> dict[str, str]:
    cells = [[_show(value) for value in row] for row in rows[:ROWS_SHOWN]]
    note = f"Only the first {ROWS_SHOWN} rows are shown." if len(rows) > ROWS_SHOWN else ""

    widths = [max(map(len, column)) for column in zip(columns, *cells, strict=True)]
    ruled = [columns, ["-" * width for width in widths], *cells]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in ruled]

    def row_of(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "".join(row_of("td", row) for row in cells)
    markup = f"<table><thead>{row_of('th', columns)}</thead><tbody>{body}</tbody></table>"
    return {
        "text/plain": "\n".join([*lines, note] if note else lines),
        "text/html": f"{markup}<p>{note}</p>" if note else markup,
    }


def _show(value: object) -> str:
    if isinstance(value, bytes):
        value = f"x'{value[:CHARACTERS_SHOWN].hex()}'"
    text = "NULL" if value is None else str(value)
    return text if len(text) <= CHARACTERS_SHOWN else text[:CHARACTERS_SHOWN] + "…"
