"""Where deleted files go: the system's trash, or else one under state_dir.

Format 1 of ours is the folder trash/1. Each deleted file or folder is in a folder of its own, named for the
day, beside the file `.was`, which holds its old path.
"""

import errno
import os
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ganymede.storage import trees
from ganymede.storage.disk import Disk

KEPT = timedelta(days=30)


def discard(disk: Disk, location: Path, state_dir: Path) -> None:
    location.lstat()
    if not location.is_symlink() and not disk.is_writable(location):
        raise PermissionError(errno.EACCES, "it is read-only")
    if not disk.is_writable(location.parent):
        raise PermissionError(errno.EACCES, "its folder is read-only")
    try:
        from send2trash import send2trash  # It is not installed on phones, which have no such trash.

        send2trash(location)
    except (OSError, ImportError):
        _keep(disk, location, state_dir / "trash/1")


def _keep(disk: Disk, location: Path, trash: Path) -> None:
    today = datetime.now(UTC).date()
    disk.make_folder(trash, is_private=True)
    for earlier in trash.glob("????-??-??-*"):
        if earlier.name[:10] < str(today - KEPT):
            trees.remove(earlier)
    disk.make_folder(folder := trash / f"{today}-{secrets.token_hex(4)}", is_private=True)
    try:
        with suppress(OSError):  # A full disk is a common reason to delete.
            (folder / ".was").write_bytes(os.fsencode(location) + b"\n")
        disk.sync_folder(trash)
        trees.move(disk, location, folder / location.name)
    finally:
        if not disk.exists(folder / location.name):
            trees.remove(folder)
