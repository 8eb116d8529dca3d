"""Jupyter's folders. jupyter_core finds most of them from the home folder, and an app may have none."""

import os
from collections.abc import Callable
from pathlib import Path

from jupyter_core import paths

BUNDLE_MARK = Path(__file__).with_name("bundled")
IS_BUNDLED = BUNDLE_MARK.exists()


def data_dir() -> Path | None:
    return _if_there_is_a_home(paths.jupyter_data_dir)


def runtime_dir() -> Path | None:
    return _if_there_is_a_home(paths.jupyter_runtime_dir)


def writable_runtime_dir(state_dir: Path) -> Path:
    """Jupyter's own, where other clients look, unless there is no home that can be written."""
    if usual := runtime_dir():
        nearest = next(folder for folder in (usual, *usual.parents) if os.path.exists(folder))
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            return usual
    return state_dir / "runtime"


def config_dir() -> Path | None:
    return _if_there_is_a_home(paths.jupyter_config_dir)


def search_path(kind: str) -> list[Path]:
    if IS_BUNDLED and kind != "kernels":  # An app's JupyterLab is the one that it was tested with.
        return [BUNDLE_MARK.parents[4] / "share/jupyter" / kind]
    try:
        return list(map(Path, paths.jupyter_path(kind)))
    except RuntimeError:
        named = filter(None, os.environ.get("JUPYTER_PATH", "").split(os.pathsep))
        return [
            Path(folder, kind) for folder in (*named, *paths.ENV_JUPYTER_PATH, *paths.SYSTEM_JUPYTER_PATH)
        ]


def _if_there_is_a_home(find: Callable[[], str]) -> Path | None:
    try:
        folder = Path(find())
    except RuntimeError:
        return None
    home = Path(os.path.expanduser("~"))
    return None if folder.is_relative_to(home) and not home.is_dir() else folder
