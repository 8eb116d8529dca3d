"""The kernel: what each request means to the database."""

import sqlite3

import ganymede
from ganymede.kernels.sqlite.database import Database, is_complete

SPEC = {
    "name": "sqlite",
    "display_name": "SQLite",
    "language": "sql",
    "language_info": {
        "version": sqlite3.sqlite_version,
        "mimetype": "text/x-sqlite",
        "file_extension": ".sql",
    },
    "banner": f"SQLite {sqlite3.sqlite_version}, in memory. ATTACH a file to keep tables.",
    "metadata": {"capabilities": {"sql": f"SQLite {sqlite3.sqlite_version}", "fs": True}},
}


class SqliteKernel(ganymede.Kernel):
    def __init__(self) -> None:
        self._database = Database(self.launch["cwd"], is_interrupted=lambda: self.interrupted.is_set())

    def execute(self, code: str) -> dict[str, str] | None:
        result = None
        try:
            for table, is_last in self._database.run(code, is_restoring=self.is_restoring):
                if is_last:
                    result = table
                else:
                    self.display(table)
        except (sqlite3.Error, ValueError, MemoryError) as problem:
            name = "KeyboardInterrupt" if self.interrupted.is_set() else type(problem).__name__
            raise ganymede.KernelError(name, str(problem)) from None
        if self.request["metadata"].get("edited"):
            for statement in self._database.skipped:
                self.print("Restore did not run this, as it writes to a file:", statement, stderr=True)
        return result

    def complete(self, word: str) -> list[str]:
        return self._database.complete(word)

    def inspect(self, word: str) -> str | None:
        return self._database.describe(word)

    def is_complete(self, code: str) -> bool:
        return is_complete(code)

    def interrupt(self) -> None:
        """The database looks at `interrupted` as it works, and so stops where that is safe."""

    def close(self) -> None:
        self._database.close()
