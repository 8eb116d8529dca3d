"""Paths that stay inside the root, writes that are whole or absent, and errors that name their cause."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import frozen

from ganymede.errors import BadInput, Conflict, Fault, Forbidden, NoSpace, NotFound, Refusal, TooLarge

READ_LIMIT = 512 * 2**20

_REFUSALS: dict[int | None, type[Refusal]] = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), NotFound),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), Forbidden),
    **dict.fromkeys((errno.EEXIST, errno.ENOTEMPTY), Conflict),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), NoSpace),
    **dict.fromkeys((errno.EISDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP, errno.EXDEV), BadInput),
}

Stamp = tuple[int, int, int, int]


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _REFUSALS.get(error.errno, Fault)(f"Cannot {doing}: {error.strerror or error}") from None


@frozen
class Root:
    folder: Path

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
        real = Path(os.path.realpath(location))
        if not real.is_relative_to(self.folder):
            raise Forbidden(f"{path} leads out of root_dir.")
        return real


def stamp(location: Path) -> Stamp:
    """Differs if the file has been changed or replaced."""
    status = location.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read(location: Path) -> bytes:
    status = location.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{location.name} is not a regular file.")
    if status.st_size > READ_LIMIT:
        raise TooLarge(f"{location.name} is over {READ_LIMIT >> 20} MiB. Fetch it from /files.")
    return location.read_bytes()


def write(
    location: Path, data: bytes, *, like: Path | None = None, unless_changed_since: Stamp | None = None
) -> None:
    """Atomic and durable. The file keeps its mode; a new one takes that of `like`."""
    with _draft_of(location) as draft:
        append_to_draft(draft, data, like=location if location.exists() else like or location)
        if unless_changed_since and stamp(location) != unless_changed_since:
            raise Conflict(f"{location.name} changed on disk while it was being saved.")
        publish(draft, location)


def append_to_draft(draft: Path, data: bytes, like: Path) -> None:
    model = like.stat() if like.exists() else None
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(draft, flags, 0o600 if model else 0o666), "wb") as file:
        if model:
            with suppress(PermissionError):  # Not ours to give, or a file system with no such thing.
                os.fchown(file.fileno(), model.st_uid, model.st_gid)
            with suppress(PermissionError):
                os.fchmod(file.fileno(), stat.S_IMODE(model.st_mode) | stat.S_IWUSR)
        file.write(data)


def publish(draft: Path, location: Path) -> None:
    if location.exists() and not os.access(location, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    _sync(draft)
    os.replace(draft, location)
    _sync(location.parent)


def _sync(location: Path) -> None:
    descriptor = os.open(location, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy(source: Path, target: Path) -> None:
    """As atomic as `write`, for a file of any size."""
    if not stat.S_ISREG(source.stat().st_mode):
        raise BadInput(f"{source.name} is not a regular file.")
    with _draft_of(target) as draft:
        append_to_draft(draft, b"", like=target if target.exists() else source)
        shutil.copyfile(source, draft)
        publish(draft, target)


@contextmanager
def _draft_of(location: Path) -> Iterator[Path]:
    draft = location.with_name(f".~{secrets.token_hex(6)}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
