"""Closed rooms' documents, kept so that a client that was offline can still merge its edits.

Format 1: one file for each room. Its first line is JSON, {"format": 1, "base": ...}, and
the rest is one Yjs update. `base` is what the file held, if the room had edits that could not be saved.
Such a room's file ends in .unsaved and is kept for good; one that ends in .saved is kept for a week.
"""

import hashlib
import json
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import frozen

from ganymede.errors import Conflict
from ganymede.protocol import jsontext
from ganymede.storage import disk

logger = logging.getLogger(__name__)

FORMAT = 1
KEPT_SECS = 7 * 24 * 3600


@frozen
class StoredRoom:
    update: bytes
    base: Any = None
    """None if the document is as it was saved."""


@frozen
class RoomStore:
    folder: Path

    def get(self, kind: str, location: Path) -> StoredRoom | None:
        for path in (self._path(kind, location, is_saved) for is_saved in (False, True)):
            try:
                first_line, _, update = path.read_bytes().partition(b"\n")
                header = json.loads(first_line)
                version, base = header["format"], header["base"]
            except FileNotFoundError:
                continue
            except (OSError, ValueError, KeyError, TypeError) as error:
                logger.warning("Cannot read %s: %r", path, error)
                continue
            if version != FORMAT:
                raise Conflict(f"{path} was written by a newer Ganymede. Upgrade, or move it away.")
            return StoredRoom(update, base)
        return None

    def discard(self, kind: str, location: Path) -> None:
        """Once a room has saved, its stored document is behind the file: merged, it would double edits."""
        for is_saved in (False, True):
            with suppress(OSError):
                self._path(kind, location, is_saved).unlink()

    def put(self, kind: str, location: Path, room: StoredRoom) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_saved = room.base is None
        header = jsontext.dump({"format": FORMAT, "base": room.base})
        disk.write(self._path(kind, location, is_saved), header + b"\n" + room.update)
        self._path(kind, location, not is_saved).unlink(missing_ok=True)
        for path in self.folder.glob("*.saved"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - KEPT_SECS:
                    path.unlink()

    def _path(self, kind: str, location: Path, is_saved: bool) -> Path:
        key = hashlib.sha256(os.fsencode(f"{kind}:{location}")).hexdigest()
        return self.folder / f"{key}.{'saved' if is_saved else 'unsaved'}"
