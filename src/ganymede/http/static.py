"""The app's own page. It needs no token, so nothing private may be reached through it."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from starlette.staticfiles import StaticFiles

from ganymede import jupyter_dirs
from ganymede.config import Config

logger = logging.getLogger(__name__)


class AppPage(StaticFiles):
    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(directory=folder, html=True)
        self._folder = folder
        self._private = [config.root_dir, config.state_dir]
        self._private += filter(
            None, (jupyter_dirs.runtime_dir(), jupyter_dirs.data_dir(), jupyter_dirs.config_dir())
        )
        if folder in self._private:
            logger.warning("Nothing is served from static_dir, because %s also holds private files.", folder)

    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        found, status = super().lookup_path(path)
        if not status:
            return found, status
        real = Path(found)
        parts = (*Path(path).parts, *real.relative_to(self._folder).parts)
        on_the_way = [place for place in (real, *real.parents) if place.is_relative_to(self._folder)]
        # By inode, since a disk may take other spellings of a folder's name.
        is_private = _identities(on_the_way) & _identities(self._private)
        return ("", None) if is_private or any(part.startswith(".") for part in parts) else (found, status)


def _identities(places: list[Path]) -> set[tuple[int, int]]:
    found = set()
    for place in places:
        with suppress(OSError):
            found.add(((status := place.stat()).st_dev, status.st_ino))
    return found
