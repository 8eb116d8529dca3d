"""The real file system."""

import ctypes
import errno
import fcntl
import functools
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ganymede.storage.disk import CHECKPOINTS, Entry, Rename, Stamp

PIECE_BYTES = 2**20

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_IS_APPLE = sys.platform in ("darwin", "ios")
_FLAGS = {Rename.EXCLUSIVE: 4 if _IS_APPLE else 1, Rename.EXCHANGING: 2}
_WORKING_FOLDER = -100


class OsDisk:
    def resolve(self, location: Path) -> Path:
        return Path(os.path.realpath(location))

    def stamp(self, location: Path) -> Stamp:
        return _stamp_of(location.stat())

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

    def create(self, location: Path, like: Path | None) -> "_HeldFile":
        model = like.stat() if like and like.exists() else None
        while True:
            descriptor = os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if model else 0o666)
            with suppress(OSError):  # Where there are no locks, nothing is ever taken for abandoned.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.lexists(location):
                break
            os.close(descriptor)  # It was taken for abandoned in the instant before it was locked.
        if model:
            with suppress(OSError):  # Not ours to give, or a file system with no such thing.
                os.fchown(descriptor, model.st_uid, model.st_gid)
            with suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(model.st_mode) | stat.S_IWUSR)
        return _HeldFile(open(descriptor, "wb"))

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
        if how is Rename.EXCLUSIVE and os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.replace(source, target)
        return True

    def remove(self, location: Path) -> None:
        location.unlink(missing_ok=True)

    def trash(self, location: Path) -> None:
        from send2trash import send2trash

        is_folder = stat.S_ISDIR(location.lstat().st_mode)
        try:
            if location.is_symlink():
                location.unlink()
            else:
                send2trash(location)
        except OSError:  # There is no trash here. A folder with anything in it is then too much to lose.
            if is_folder and os.listdir(location) == [CHECKPOINTS]:
                shutil.rmtree(location / CHECKPOINTS)
            (location.rmdir if is_folder else location.unlink)()

    def sync_folder(self, folder: Path) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _HeldFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def sync(self) -> Stamp:
        os.fsync(self._file.fileno())
        return _stamp_of(os.fstat(self._file.fileno()))

    def close(self) -> None:
        with suppress(OSError):  # It would only repeat the error of a write that did not fit.
            self._file.close()


def _stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_nlink, status.st_mode)


@functools.cache
def _flagged_rename() -> Any:
    """Python has no call for it."""
    return getattr(ctypes.CDLL(None, use_errno=True), "renamex_np" if _IS_APPLE else "renameat2", None)


def _rename_with_flag(source: Path, target: Path, flag: int) -> bool:
    if not (rename := _flagged_rename()):
        return False
    old, new = os.fsencode(source), os.fsencode(target)
    if not (
        rename(old, new, flag) if _IS_APPLE else rename(_WORKING_FOLDER, old, _WORKING_FOLDER, new, flag)
    ):
        return True
    if (number := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number))
