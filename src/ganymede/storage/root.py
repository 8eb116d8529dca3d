"""Paths that stay inside the root."""

import errno
import stat
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path

from attrs import Factory, frozen

from ganymede.errors import BadInput, Forbidden, NotFound, TooLarge
from ganymede.storage.disk import Disk, Stamp
from ganymede.storage.rewrites import Rewrites

READ_LIMIT = 512 * 2**20

_joined = lru_cache(maxsize=1024)(Path.joinpath)
"""Open files are looked at every second, and making their paths took longer than looking."""


@frozen(eq=False)
class Root:
    folder: Path
    disk: Disk
    rewrites: Rewrites | None = None
    """Without it, every save replaces its file."""
    spare_checkpoints: Path | None = None
    """Where those of files in read-only folders go."""
    first_path: Path | None = None
    """They are filed by this, so that they are still found once the root has moved."""
    tidied: set[Path] = Factory(set)
    """The folders that have been cleared of what earlier servers left in them."""

    def locate(self, path: str) -> Path:
        """With links followed. Hidden files are not served, as on jupyter_server."""
        if any(part.startswith(".") for part in path.split("/")):
            raise NotFound(f"{path} is hidden, and hidden files are not served.")
        return self.confine(self.folder / path, path)

    def locate_entry(self, path: str) -> Path:
        """The name itself, even if it is a link: for renaming and deleting."""
        folder, _, name = path.rpartition("/")
        if not name or name.startswith("."):
            raise BadInput("The root and hidden files cannot be changed.")
        return self.locate(folder) / name

    def confine(self, location: Path, path: str) -> Path:
        real = self.disk.resolve(location)
        if not real.is_relative_to(self.folder):
            raise Forbidden(f"{path} leads out of root_dir.")
        return real

    def stamp_if_there(self, path: str) -> Stamp | None:
        try:
            return self.disk.stamp(_joined(self.folder, path))
        except (OSError, ValueError):
            return None

    def nearest_folder(self, folder: str) -> Path:
        """A notebook's folder may be gone by the time that it is wanted."""
        wanted = self.disk.resolve(self.folder / folder)
        for location in (wanted, *wanted.parents):
            with suppress(OSError):
                if location.is_relative_to(self.folder) and stat.S_ISDIR(self.disk.stamp(location).mode):
                    return location
        return self.folder

    def regular_file(self, location: Path) -> Stamp:
        stamp = self.disk.stamp(location)
        if stat.S_ISDIR(stamp.mode):
            raise OSError(errno.EISDIR, "it is a folder")
        if not stat.S_ISREG(stamp.mode):
            raise BadInput(f"{location.name} is not a regular file.")
        return stamp

    def read(self, location: Path) -> bytes:
        if (stamp := self.regular_file(location)).size > READ_LIMIT:
            raise TooLarge(f"{location.name} is over {READ_LIMIT >> 20} MiB. Fetch it from /files.")
        with self.reading(stamp):
            return self.disk.read(location)

    def reading(self, file: Stamp) -> AbstractContextManager[object]:
        return self.rewrites.turn(file.inode) if self.rewrites else nullcontext()
