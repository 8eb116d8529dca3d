"""SQLite's functions that report on earlier writes. After a Restore has skipped a write, they are wrong."""

import re

_CALL = re.compile(r"\b(last_insert_rowid|changes|total_changes)\s*\(\s*\)")
_ROW_WRITE = re.compile(r"\s*(?:with\b.*?\b)?(insert|replace(?!\s*\()|update|delete)\b", re.DOTALL)
_DEFINITION = re.compile(r"\s*create\s+(?:temp\w*\s+)?(?:trigger|view)\b")


class Counters:
    """Each `statement` is in lower case, with no comments and no quoted text."""

    def __init__(self) -> None:
        self._unknown: set[str] = set()

    def unknown_in(self, statement: str, *, allows_reads: bool) -> str | None:
        is_read = not (_ROW_WRITE.match(statement) or statement.lstrip().startswith("create"))
        if _DEFINITION.match(statement) or (is_read and allows_reads):
            return None
        return next((name for name in _CALL.findall(statement) if name in self._unknown), None)

    @property
    def are_all_known(self) -> bool:
        return not self._unknown

    def note_skipped(self, statement: str) -> None:
        if counters := _set_by(statement, has_changed_rows=True):
            self._unknown |= counters | {"total_changes"}

    def note_run(self, statement: str, *, has_changed_rows: bool) -> None:
        self._unknown -= _set_by(statement, has_changed_rows)


def _set_by(statement: str, has_changed_rows: bool) -> set[str]:
    if not (write := _ROW_WRITE.match(statement)):
        return set()
    inserts = has_changed_rows and write[1] in ("insert", "replace")
    return {"changes", "last_insert_rowid"} if inserts else {"changes"}
