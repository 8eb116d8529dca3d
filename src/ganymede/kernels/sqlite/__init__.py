"""SQLite as an in-app kernel. It uses only Ganymede's public API, and is the example to copy.

with ganymede.start() as server:
    server.register(SPEC, SqliteHost(server))
"""

from ganymede.kernels.sqlite.host import SPEC, SqliteHost

__all__ = ["SPEC", "SqliteHost"]
