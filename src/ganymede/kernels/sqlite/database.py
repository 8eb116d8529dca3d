"""The engine: runs SQL, shows rows as tables, and completes and describes names."""

import contextlib
import html
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ganymede.kernels.sqlite import file_names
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
_HAS_COLUMN = "type = 'table' AND ?1 COLLATE NOCASE IN (SELECT name FROM pragma_table_info(entry.name))"
_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_QUOTED_OR_SEMICOLON = re.compile(rf"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|{_COMMENT}|;""", re.DOTALL)
_NOTHING = re.compile(rf"(?>\s|;|{_COMMENT})*+", re.DOTALL)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_ROW_VERBS = ("insert", "replace", "update", "delete")
_FILE_VERBS = ("attach", "vacuum")
_WORD = re.compile(r"(?!replace\s*\()\b\w+", re.IGNORECASE)  # replace() is a function.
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
    def __init__(self, folder: str, is_interrupted: Callable[[], bool]) -> None:
        self._is_interrupted = is_interrupted
        self._connection = sqlite3.connect(":memory:", isolation_level=None, uri=True)
        self._connection.create_function(file_names.FUNCTION, 1, partial(file_names.in_folder, folder))
        self._connection.text_factory = lambda data: data.decode("utf-8", "replace")
        self._connection.set_progress_handler(is_interrupted, STEPS_BETWEEN_CHECKS)
        self._files_met: dict[str, int] = {}
        self._is_transaction_partial = False
        self._counters = Counters(self._connection)
        self.skipped: list[str] = []
        """The last cell's statements that a Restore left out."""

    def close(self) -> None:
        self._connection.close()

    def run(self, code: str, *, is_restoring: bool = False) -> Iterator[tuple[dict[str, str], bool]]:
        """A table for each statement that gives rows, and whether it is the cell's last statement."""
        statements, self.skipped = list(_split(code)), []
        for number, statement in enumerate(statements, 1):
            if self._is_interrupted():
                raise sqlite3.OperationalError("interrupted")
            self._check_transaction(is_restoring)
            verb = _verb_of(statement)
            # A replayed query may go on, since the Restore reports that its output differs.
            with self._counters.watching(allows_unknown=is_restoring and verb == "select"):
                execute = self._execute_again if is_restoring else self._connection.execute
                cursor = execute(file_names.anchored(statement) if verb in _FILE_VERBS else statement)
                rows = cursor.fetchmany(ROWS_SHOWN + 1) if cursor else []
            if cursor is None:
                self._skip(statement, verb)
                continue
            columns = [column[0] for column in cursor.description or ()]
            if verb in _ROW_VERBS:
                self._counters.note_write(cursor)
            cursor.close()
            if columns:
                yield _table(columns, rows), number == len(statements)

    def _execute_again(self, statement: str) -> sqlite3.Cursor | None:
        """None if it writes to an attached file. That outlived the kernel, and is not written twice."""
        files = self._files()
        # The file may have changed since, so that the statement no longer compiles. Its text must then tell.
        head = _WRITE_HEAD.match(statement)
        if head and (head["copy"] or (head["schema"] or "").strip("\"'`[]").lower() in files):
            return None
        denials, actions = [], set()

        def authorize(action: int, _: object, __: object, schema: str | None, trigger: str | None) -> int:
            actions.add(action)
            if action not in _WRITES or (schema or "").lower() not in files:
                return sqlite3.SQLITE_OK
            if (
                sqlite3.SQLITE_CREATE_TEMP_TRIGGER in actions
            ):  # SQLite asks as if it went in its table's file.
                return sqlite3.SQLITE_OK
            if trigger and action != sqlite3.SQLITE_DELETE:  # What fired it is in memory, and must go ahead.
                return sqlite3.SQLITE_IGNORE
            denials.append(trigger)
            return sqlite3.SQLITE_DENY

        try:
            with self._authorizing(authorize):
                return self._connection.execute(statement)
        except sqlite3.DatabaseError:
            if not denials or denials[0]:
                raise
            return None

    def _files(self) -> set[str]:
        attached = self._connection.execute("PRAGMA database_list").fetchall()
        return {name.lower() for _, name, file in attached if file and self._had_data(name, file)}

    def _had_data(self, name: str, file: str) -> bool:
        """When a Restore first met it. If not, nothing has outlived the kernel there."""
        if file not in self._files_met:
            quoted = name.replace('"', '""')
            (self._files_met[file],) = self._connection.execute(f'PRAGMA "{quoted}".page_count').fetchone()
        return self._files_met[file] > 0

    def _skip(self, statement: str, verb: str) -> None:
        if verb in _ROW_VERBS:
            self._check_triggers(statement)
            self._counters.note_skipped(is_insert=verb in ("insert", "replace"))
        self.skipped.append(statement.strip())
        self._is_transaction_partial |= self._connection.in_transaction

    def _check_triggers(self, skipped: str) -> None:
        """What they wrote in memory was lost, and cannot be made again without the write that fired them."""
        files, triggers = self._files(), []

        def authorize(action: int, _: object, __: object, schema: str | None, trigger: str | None) -> int:
            if trigger and action in _WRITES and (schema or "").lower() not in files:
                triggers.append(trigger)
            return sqlite3.SQLITE_OK

        with self._authorizing(authorize), contextlib.suppress(sqlite3.Error):
            self._connection.execute(f"EXPLAIN {skipped}")
        if triggers:
            raise sqlite3.OperationalError(
                f"Restore does not repeat this write to an attached file, so it cannot bring back what the"
                f" trigger {triggers[0]} wrote in memory. Skip this step, and fill that table again."
            )

    @contextlib.contextmanager
    def _authorizing(self, authorize: Callable[..., int]) -> Iterator[None]:
        self._connection.set_authorizer(authorize)
        try:
            yield
        finally:
            self._connection.set_authorizer(None)

    def _check_transaction(self, is_restoring: bool) -> None:
        """One that was open at the loss lacks its writes to files, and so must never be committed."""
        self._is_transaction_partial &= self._connection.in_transaction
        if self._is_transaction_partial and not is_restoring:
            self._connection.execute("ROLLBACK")
            raise sqlite3.OperationalError(
                "the transaction that was open when the kernel was lost has been rolled back"
            )

    def complete(self, typed: str) -> list[str]:
        names = [*self._schema_names(), *_KEYWORDS.split()]
        return list(dict.fromkeys(name for name in names if name.lower().startswith(typed.lower())))

    def describe(self, name: str) -> str | None:
        """The statement that made what has this name, or else those of the tables with such a column."""
        found = self._definitions("name = ?1 COLLATE NOCASE", name) or self._definitions(_HAS_COLUMN, name)
        return "\n\n".join(found) or None

    def _definitions(self, condition: str, name: str) -> list[str]:
        found = []
        with contextlib.suppress(sqlite3.Error):
            for _, schema, _ in self._connection.execute("PRAGMA database_list").fetchall():
                quoted = schema.replace('"', '""')
                query = (
                    f'SELECT sql FROM "{quoted}".sqlite_master AS entry WHERE sql NOT NULL AND {condition}'
                )
                found += [sql for (sql,) in self._connection.execute(query, (name,)).fetchall()]
        return found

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


def _verb_of(statement: str) -> str:
    """Its first word, or for WITH, that of the write or the query that follows."""
    words = _WORD.finditer(_QUOTED_OR_SEMICOLON.sub(" ", statement))
    first = next((word[0].lower() for word in words), "")
    if first != "with":
        return first
    return next((verb for word in words if (verb := word[0].lower()) in _ROW_VERBS), "select")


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
