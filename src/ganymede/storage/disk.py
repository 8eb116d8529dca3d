"""The few things that the server asks of a file system. The simulation puts a fake one in its place."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from ganymede.errors import BadInput, Conflict, Fault, Forbidden, NoSpace, NotFound, Refusal

CHECKPOINTS = ".ipynb_checkpoints"
PIECE_BYTES = 2**20
LEFTOVER = re.compile(
    r"\.~[0-9a-f]{12}\.(?:tmp|upload|(?P<tags>[0-9a-f]{16})\.(?P<name>.+)\.(?:swap|aside))", re.DOTALL
)
"""The names of drafts, and of the files that they displace."""

_REFUSALS: dict[int | None, type[Refusal]] = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), NotFound),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), Forbidden),
    **dict.fromkeys((errno.EEXIST, errno.ENOTEMPTY, errno.EBUSY), Conflict),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), NoSpace),
    **dict.fromkeys((errno.EISDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP, errno.EXDEV), BadInput),
}

Identity = tuple[int, int, int]
"""The part of a stamp that a rename keeps, and that no other file is likely to have."""


class Stamp(NamedTuple):
    """It differs once the file has been changed or replaced."""

    inode: int
    size: int
    modified_ns: int
    links: int
    mode: int

    @property
    def identity(self) -> Identity:
        return self.inode, self.size, self.modified_ns


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_nlink, status.st_mode)


class Private(Enum):
    PRIVATE = auto()


PRIVATE = Private.PRIVATE
"""In place of a file to take permissions from: only this user may read it."""


class Entry(NamedTuple):
    name: str
    inode: int
    is_folder: bool


class Rename(Enum):
    REPLACING = auto()
    EXCLUSIVE = auto()
    """Fails if the target exists."""
    EXCHANGING = auto()
    """The two files swap names."""


class HeldFile(Protocol):
    """A new file, locked for as long as its maker lives and has not closed it."""

    def append(self, data: bytes) -> None: ...

    def sync(self) -> Stamp: ...

    def can_replace(self, other: Path) -> bool:
        """Whether it could take that file's name with no change to its links or its permissions."""

    def close(self) -> None: ...


class Disk(Protocol):
    """Each method blocks, and raises OSError as the system would."""

    def resolve(self, location: Path) -> Path: ...

    def stamp(self, location: Path) -> Stamp: ...

    def exists(self, location: Path) -> bool:
        """A broken link does."""

    def is_writable(self, location: Path) -> bool: ...

    def read(self, location: Path) -> bytes: ...

    def read_in_pieces(self, location: Path) -> Iterator[bytes]: ...

    def entries(self, folder: Path) -> Iterator[Entry]:
        """A link is not followed."""

    def create(self, location: Path, like: Path | Private | None, *, is_exact: bool = False) -> HeldFile:
        """With the permissions of `like`, if that exists. Unless `is_exact`, its owner may write it too."""

    def unheld(self, location: Path) -> AbstractContextManager[bool]:
        """Whether the file is nobody's HeldFile. If so, it stays that way in the block."""

    def make_folder(self, folder: Path, *, is_private: bool = False) -> None:
        """A private one is made with its parents, and may exist."""

    def rename(self, source: Path, target: Path, how: Rename) -> bool:
        """False, with nothing done, if this file system cannot exchange."""

    def remove(self, location: Path) -> None:
        """It need not exist."""

    def trash(self, location: Path, state_dir: Path) -> None: ...

    def sync_folder(self, folder: Path) -> None: ...


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _REFUSALS.get(error.errno, Fault)(f"Cannot {doing}: {error.strerror or error}") from None
