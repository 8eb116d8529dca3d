"""The folders that hold the server's secrets or decide what it runs. Only the token may reach them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ganymede import jupyter_dirs
from ganymede.config import Config


def private_folders(config: Config) -> list[Path]:
    jupyters = (jupyter_dirs.runtime_dir(), jupyter_dirs.data_dir(), jupyter_dirs.config_dir())
    return [config.state_dir, *filter(None, jupyters)]


def any_the_same(places: Iterable[Path], others: Iterable[Path]) -> bool:
    """By inode, since a disk may take other spellings of a folder's name. It blocks."""
    return bool(_identities(places) & _identities(others))


def is_closed_to_kernels(config: Config, path: str, *, with_all_under_it: bool) -> bool:
    """The app's page is closed too, because its script has the login. It blocks."""
    closed = [folder.resolve() for folder in filter(None, (*private_folders(config), config.static_dir))]
    location = Path(os.path.realpath(config.root_dir / path))
    on_the_way = [place for place in (location, *location.parents) if place.is_relative_to(config.root_dir)]
    holders = [parent for folder in closed for parent in folder.parents] if with_all_under_it else []
    return any_the_same(on_the_way, closed) or any_the_same([location], holders)


def _identities(places: Iterable[Path]) -> set[tuple[int, int]]:
    found = set()
    for place in places:
        with suppress(OSError, ValueError):
            found.add(((status := place.stat()).st_dev, status.st_ino))
    return found
