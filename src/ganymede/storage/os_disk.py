"""The real file system."""

import ctypes
import errno
import fcntl
import functools
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ganymede.storage import durability, permissions, trash, trees
from ganymede.storage.disk import LEFTOVER, PIECE_BYTES, PRIVATE, Entry, Private, Rename, Stamp, stamp_of
from ganymede.storage.permissions import IS_APPLE, Permissions

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_FLAGS = {Rename.EXCLUSIVE: 4 if IS_APPLE else 1, Rename.EXCHANGING: 2}
_WORKING_FOLDER = -100


class OsDisk:
    def resolve(self, location: Path) -> Path:
        return Path(os.path.realpath(location))

    def stamp(self, location: Path) -> Stamp:
        return stamp_of(location.stat())

    def exists(self, location: Path) -> bool:
        return os.path.lexists(location)

    def is_writable(self, location: Path) -> bool:
        return os.access(location, os.W_OK)

    def read(self, location: Path) -> bytes:
        return location.read_bytes()

    def read_in_pieces(self, location: Path) -> Iterator[bytes]:
        with location.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece

    def entries(self, folder: Path) -> Iterator[Entry]:
        with os.scandir(folder) as entries:
            for entry in entries:
                yield Entry(entry.name, entry.inode(), entry.is_dir(follow_symlinks=False))

    def create(self, location: Path, like: Path | Private | None, *, is_exact: bool = False) -> "_HeldFile":
        model = like if isinstance(like, Path) and like.exists() else None
        mode = 0o600 if model or like is PRIVATE else 0o666
        while True:
            descriptor = os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with suppress(OSError):  # Where there are no locks, nothing is ever taken for abandoned.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.lexists(location):
                break
            os.close(descriptor)  # It was taken for abandoned in the instant before it was locked.
        file = _HeldFile(open(descriptor, "wb"))  # noqa: SIM115
        if model:
            file.is_wholly_imitated = False
            with suppress(OSError):  # It stays private.
                extra_mode = 0 if is_exact else stat.S_IWUSR
                file.is_wholly_imitated = permissions.imitate(model, descriptor, extra_mode)
        return file

    @contextmanager
    def unheld(self, location: Path) -> Iterator[bool]:
        with ExitStack() as stack:
            try:
                descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_unheld = True
            except OSError as error:
                is_unheld = error.errno == errno.ENOENT
            yield is_unheld

    def make_folder(self, folder: Path, *, is_private: bool = False) -> None:
        folder.mkdir(0o700 if is_private else 0o777, parents=is_private, exist_ok=is_private)

    def rename(self, source: Path, target: Path, how: Rename) -> bool:
        if how is not Rename.REPLACING and _rename_with_flag(source, target, _FLAGS[how]):
            return True
        if how is Rename.EXCHANGING:
            return False
        (_rename_exclusively if how is Rename.EXCLUSIVE else os.replace)(source, target)
        return True

    def remove(self, location: Path) -> None:
        if LEFTOVER.fullmatch(location.name) and location.is_dir() and not location.is_symlink():
            trees.remove(location)
        else:
            location.unlink(missing_ok=True)

    def trash(self, location: Path, state_dir: Path) -> None:
        trash.discard(self, location, state_dir)

    def sync_folder(self, folder: Path) -> None:
        durability.sync_folder(folder)


class _HeldFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.is_wholly_imitated = True

    def append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def sync(self) -> Stamp:
        durability.sync(self._file.fileno())
        return stamp_of(os.fstat(self._file.fileno()))

    def can_replace(self, other: Path) -> bool:
        is_alike = self.is_wholly_imitated and Permissions.of(self._file.fileno()) == Permissions.of(other)
        return is_alike and other.stat().st_nlink == 1

    def close(self) -> None:
        with suppress(OSError):  # It would only repeat the error of a write that did not fit.
            self._file.close()


def _rename_exclusively(source: Path, target: Path) -> None:
    """For file systems whose rename cannot refuse. Making a link can, and so can making an empty stand-in."""
    is_folder = stat.S_ISDIR(source.lstat().st_mode)
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:
        raise
    except (OSError, NotImplementedError, AttributeError):  # Android has no os.link.
        target.mkdir() if is_folder else target.touch(exist_ok=False)
        finish = functools.partial(os.replace, source, target)
    else:
        finish = functools.partial(os.unlink, source)
    try:
        finish()
    except OSError:
        target.rmdir() if is_folder else target.unlink()
        raise


@functools.cache
def _flagged_rename() -> Any:
    """Python has no call for it."""
    return getattr(ctypes.CDLL(None, use_errno=True), "renamex_np" if IS_APPLE else "renameat2", None)


def _rename_with_flag(source: Path, target: Path, flag: int) -> bool:
    if not (rename := _flagged_rename()):
        return False
    old, new = os.fsencode(source), os.fsencode(target)
    if not (rename(old, new, flag) if IS_APPLE else rename(_WORKING_FOLDER, old, _WORKING_FOLDER, new, flag)):
        return True
    if (number := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number))
