"""The app's own page. It needs no token, so nothing private may be reached through it."""

import logging
import os
from pathlib import Path

from starlette.staticfiles import StaticFiles

from ganymede.config import Config
from ganymede.http.private_folders import any_the_same, private_folders

logger = logging.getLogger(__name__)


class AppPage(StaticFiles):
    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(directory=folder, html=True)
        self._folder = folder
        self._private = [config.root_dir, *private_folders(config)]
        if folder in self._private:
            logger.warning("Nothing is served from static_dir, because %s also holds private files.", folder)

    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        found, status = super().lookup_path(path)
        if not status:
            return found, status
        real = Path(found)
        parts = (*Path(path).parts, *real.relative_to(self._folder).parts)
        on_the_way = [place for place in (real, *real.parents) if place.is_relative_to(self._folder)]
        is_private = any_the_same(on_the_way, self._private)
        return ("", None) if is_private or any(part.startswith(".") for part in parts) else (found, status)
