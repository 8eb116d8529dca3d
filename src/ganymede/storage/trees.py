"""Copies of whole folders, and moves to another file system. A copy is hidden until it is whole."""

import errno
import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ganymede.storage import durability, permissions
from ganymede.storage.disk import LEFTOVER, Disk, Rename

_Copied = list[tuple[Path, os.stat_result]]
"""The originals as they were when copied, each folder after what it holds."""


def copy(disk: Disk, source: Path, targets: Iterable[Path], folder: Path) -> Path:
    """To the first of `targets` that is free. They are all in `folder`."""
    with _hidden_copy(source, folder, []) as draft:
        for target in targets:
            with suppress(FileExistsError):
                disk.rename(draft, target, Rename.EXCLUSIVE)
                disk.sync_folder(folder)
                return target
    raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))


def move(disk: Disk, source: Path, target: Path, how: Rename = Rename.EXCLUSIVE) -> None:
    try:
        disk.rename(source, target, how)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    if how is Rename.EXCLUSIVE and disk.exists(target):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
    _check_removable(source)
    copied = _Copied()
    with _hidden_copy(source, target.parent, copied, is_move=True) as draft:
        disk.rename(draft, target, how)
        disk.sync_folder(target.parent)
    try:
        _remove_unchanged(copied)
    except OSError as error:
        raise OSError(
            errno.EBUSY, f"it was copied, but some of the original is left ({error.strerror})"
        ) from None
    disk.sync_folder(source.parent)


def keep_destination(link: Path, old_folder: Path) -> None:
    """A relative link that has been moved would lead elsewhere, or nowhere."""
    if link.parent != old_folder and link.is_symlink() and not os.path.isabs(written := os.readlink(link)):
        draft = link.with_name(f".~{secrets.token_hex(6)}.link")
        draft.symlink_to(os.path.relpath(old_folder / written, link.parent))
        draft.replace(link)


def remove(folder: Path) -> None:
    for inner, names, _ in os.walk(folder):
        for name in names:
            with suppress(OSError):
                if not os.path.islink(below := os.path.join(inner, name)):
                    os.chmod(below, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _hidden_copy(source: Path, folder: Path, copied: _Copied, *, is_move: bool = False) -> Iterator[Path]:
    """It is made in a private folder, which is locked as any draft is."""
    holder = folder / f".~{secrets.token_hex(6)}.tmp"
    holder.mkdir(0o700)
    descriptor = os.open(holder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _copy(source, holder / "copy", copied, None if is_move else (source, folder / "copy"))
        yield holder / "copy"
    finally:
        remove(holder)
        os.close(descriptor)


def _copy(source: Path, target: Path, copied: _Copied, tops: tuple[Path, Path] | None) -> None:
    status = source.lstat()
    if stat.S_ISLNK(status.st_mode):
        target.symlink_to(_destination(source, *tops) if tops else os.readlink(source))
    elif stat.S_ISDIR(status.st_mode):
        target.mkdir(0o700)
        for name in os.listdir(source):
            if not (tops and LEFTOVER.fullmatch(name)):
                _copy(source / name, target / name, copied, tops)
        durability.sync_folder(target)
        # A folder that its owner cannot write cannot be moved into place.
        is_top = target.parent.name.startswith(".~")
        _finish(source, status, os.open(target, os.O_RDONLY), stat.S_IRWXU if is_top else 0)
    elif stat.S_ISREG(status.st_mode):
        os.close(os.open(target, os.O_CREAT | os.O_EXCL, 0o600))
        shutil.copyfile(source, target)
        _finish(source, status, os.open(target, os.O_WRONLY), 0)
    else:
        raise OSError(errno.EINVAL, f"{source.name} is not a regular file")
    copied.append((source, status))


def _finish(source: Path, status: os.stat_result, descriptor: int, extra_mode: int) -> None:
    try:
        with suppress(OSError):
            os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
        permissions.imitate(source, descriptor, extra_mode)
        if stat.S_ISREG(status.st_mode):
            durability.sync(descriptor)
    finally:
        os.close(descriptor)


def _destination(link: Path, old_top: Path, new_top: Path) -> str:
    """A link into the folder leads into its copy, and any other leads where it did."""
    written = os.readlink(link)
    leads_to = Path(os.path.normpath(link.parent / written))
    if leads_to.is_relative_to(old_top):
        return os.path.relpath(leads_to, link.parent)
    if os.path.isabs(written):
        return written
    return os.path.relpath(leads_to, new_top / link.parent.relative_to(old_top))


def _check_removable(source: Path) -> None:
    """Before a long copy that could not become a move."""
    inner = (Path(found) for found, folders, files in os.walk(source) if folders or files)
    for folder in (source.parent, *(() if source.is_symlink() else inner)):
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, f"the folder {folder.name} is read-only")
    if os.path.ismount(source):
        raise OSError(errno.EBUSY, "it is a mount point")


def _remove_unchanged(copied: _Copied) -> None:
    for original, then in copied:
        with suppress(FileNotFoundError):
            now = original.lstat()
            if stat.S_ISDIR(then.st_mode):
                original.rmdir()
            elif (now.st_ino, now.st_size, now.st_mtime_ns) == (then.st_ino, then.st_size, then.st_mtime_ns):
                original.unlink()
            else:
                raise OSError(errno.EBUSY, f"{original.name} changed meanwhile")
