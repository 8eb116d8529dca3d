"""One checkpoint for each file, kept where jupyter_server keeps it."""

import posixpath
from contextlib import suppress
from pathlib import Path

from ganymede.errors import Refusal
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage import disk
from ganymede.storage.disk import Root, explained

FOLDER = ".ipynb_checkpoints"
ID = "checkpoint"


def listed(root: Root, path: str) -> list[Json]:
    with explained(f"list the checkpoints of {path}"):
        location = _locate(root, path)
        return (
            [{"id": ID, "last_modified": timestamp(location.stat().st_mtime)}] if location.is_file() else []
        )


def create(root: Root, path: str) -> Json:
    with explained(f"make a checkpoint of {path}"):
        root.locate(path).stat()
        _locate(root, path).parent.mkdir(exist_ok=True)
        disk.copy(root.locate(path), _locate(root, path))
    return listed(root, path)[0]


def restore(root: Root, path: str) -> None:
    with explained(f"restore the checkpoint of {path}"):
        disk.copy(_locate(root, path), root.locate(path))


def delete(root: Root, path: str) -> None:
    with explained(f"delete the checkpoint of {path}"):
        _locate(root, path).unlink()


def follow_rename(root: Root, old: str, new: str) -> None:
    with suppress(OSError, Refusal):
        if _locate(root, old).exists():
            _locate(root, new).parent.mkdir(exist_ok=True)
            _locate(root, old).replace(_locate(root, new))


def _locate(root: Root, path: str) -> Path:
    entry = root.locate_entry(path)
    stem, extension = posixpath.splitext(entry.name)
    return root.confine(entry.parent / FOLDER / f"{stem}-{ID}{extension}", f"The checkpoint of {path}")
