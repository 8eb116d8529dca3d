"""SQLite as an in-app kernel. It uses only Ganymede's public API: `server.register(SPEC, SqliteKernel)`."""

from ganymede.kernels.sqlite.kernel import SPEC, SqliteKernel

__all__ = ["SPEC", "SqliteKernel"]
