"""One checkpoint for each file, where jupyter_server keeps it, or if that is read-only, under state_dir."""

import errno
import os
import posixpath
from contextlib import suppress
from pathlib import Path

from ganymede.errors import Refusal
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage import drafts, trees
from ganymede.storage.disk import CHECKPOINTS, PRIVATE, Private, Rename, explained
from ganymede.storage.root import Root

ID = "checkpoint"


def listed(root: Root, path: str) -> list[Json]:
    with explained(f"list the checkpoints of {path}"):
        try:
            stamp = root.regular_file(_locate(root, path))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG):
                raise
            return []
    return [{"id": ID, "last_modified": timestamp(stamp.modified_ns / 1e9)}]


def create(root: Root, path: str) -> Json:
    with explained(f"make a checkpoint of {path}"):
        root.regular_file(root.locate(path))
        source = root.locate(path)
        # The folders on the way to a link's file may be all that keeps others out of it.
        _copy(
            root, source, _with_folder(root, path), source if source == root.locate_entry(path) else PRIVATE
        )
    return listed(root, path)[0]


def restore(root: Root, path: str) -> None:
    with explained(f"restore the checkpoint of {path}"):
        source, target = _locate(root, path), root.locate(path)
        _copy(root, source, target, None if root.disk.exists(target) else source)


def delete(root: Root, path: str) -> None:
    with explained(f"delete the checkpoint of {path}"):
        root.disk.stamp(_locate(root, path))
        root.disk.remove(_locate(root, path))


def follow_rename(root: Root, old: str, new: str) -> None:
    with suppress(OSError, Refusal):
        if root.disk.exists(_locate(root, old)):
            trees.move(root.disk, _locate(root, old), _with_folder(root, new), Rename.REPLACING)


def _copy(root: Root, source: Path, target: Path, like: Path | Private | None) -> None:
    with drafts.copy_of(root, source, target, like) as draft:
        draft.publish()


def _with_folder(root: Root, path: str) -> Path:
    location = _locate(root, path, is_for_writing=True)
    with suppress(FileExistsError):
        root.disk.make_folder(location.parent, is_private=location.parent == root.spare_checkpoints)
    return location


def _locate(root: Root, path: str, *, is_for_writing: bool = False) -> Path:
    entry = root.locate_entry(path)
    stem, extension = posixpath.splitext(entry.name)
    folder = entry.parent / CHECKPOINTS
    if root.spare_checkpoints and not root.disk.is_writable(
        folder if root.disk.exists(folder) else entry.parent
    ):
        # By the folder's inode, so that it follows a rename and a new folder does not inherit it.
        name = f"{root.first_path}\0{root.disk.stamp(entry.parent).inode}\0{entry.name}"
        spare = root.spare_checkpoints / drafts.digest_of(os.fsencode(name))
        if is_for_writing or root.disk.exists(spare):
            return spare
    return root.confine(folder / f"{stem}-{ID}{extension}", f"The checkpoint of {path}")
