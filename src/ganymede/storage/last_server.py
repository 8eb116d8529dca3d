"""What lets a page go on with the next server on this root: the port, and after a kill, the logins.

Format 1 is last-server-1.json, beside the store. A server locks it while it lives, so a second takes nothing.
"""

import json
from contextlib import suppress
from pathlib import Path

from ganymede.storage.disk import PRIVATE, Disk, HeldFile


class LastServer:
    """If the file cannot be used, nothing is remembered."""

    def __init__(self, disk: Disk, folder: Path, *, takes_over: bool) -> None:
        self.port: int | None = None
        self.login_secret: str | None = None
        self._disk = disk
        self._path = folder / "last-server-1.json"
        self._file: HeldFile | None = None
        with disk.unheld(self._path) as is_unheld, suppress(OSError, ValueError):
            self._is_ours = is_unheld and takes_over
            match json.loads(self._path.read_bytes()) if self._is_ours else None:
                case {"port": int() | None as port, "login_secret": str() | None as secret}:
                    self.port, self.login_secret = port if port and 0 < port < 2**16 else None, secret

    def remember(self, port: int | None, login_secret: str | None) -> None:
        self.port, self.login_secret = port, login_secret
        if self._is_ours:
            with suppress(OSError):
                self._release()
                self._disk.remove(self._path)
                self._file = self._disk.create(self._path, PRIVATE)
                self._file.append(json.dumps({"port": port, "login_secret": login_secret}).encode())

    def close(self) -> None:
        if self._file and self.login_secret:
            self.remember(self.port, None)
        self._release()

    def _release(self) -> None:
        if file := self._file:
            self._file = None
            with suppress(OSError):
                file.close()
