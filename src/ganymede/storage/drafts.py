"""Writes that are whole or absent. A *draft* is a hidden file that takes its real name once it is on disk."""

import errno
import hashlib
import itertools
import logging
import os
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from attrs import frozen

from ganymede.storage.disk import LEFTOVER, PRIVATE, Private, Rename, Stamp
from ganymede.storage.root import Root

logger = logging.getLogger(__name__)

TRUSTED_STAMP_BYTES = 2**20
"""A smaller file can be written twice within one tick of the file system's clock, and keep its stamp."""

FOLDERS_REMEMBERED = 10_000

_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)


class Overtaken(Exception):
    """Someone else changed the file first, and it is as they left it."""


@frozen
class Version:
    """A file as it was when it was read or written."""

    stamp: Stamp
    digest: str


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Draft:
    def __init__(self, root: Root, target: Path, like: Path | Private | None = None) -> None:
        """It is `target`'s next version, or with `like`, a new file that has those permissions."""
        tidy_once(root, target.parent)
        self._root, self._disk, self._target = root, root.disk, target
        self._stem = f".~{secrets.token_hex(6)}"
        self.location = target.with_name(f"{self._stem}.tmp")
        self._is_copy = like is not None
        is_next_version = not self._is_copy and self._disk.exists(target)
        if is_next_version:
            root.regular_file(target)
        try:
            self._file = self._disk.create(self.location, like or target, is_exact=is_next_version)
        except OSError as error:
            if not (is_next_version and root.rewrites and error.errno in _CANNOT_REPLACE):
                raise
            self.location = root.rewrites.make_folder() / self.location.name
            tidy_once(root, self.location.parent)
            self._file = self._disk.create(self.location, PRIVATE)
        self._stamp: Stamp | None = None
        self._is_junk = True
        self._is_discarded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    def append(self, data: bytes) -> None:
        self._file.append(data)

    def sync(self) -> Stamp:
        self._stamp = self._stamp or self._file.sync()
        return self._stamp

    def close(self) -> None:
        """Gives it up without waiting for the disk. It is cleared later, as a killed server's would be."""
        self._file.close()
        if not self._is_discarded:
            self._root.tidied.discard(self.location.parent)

    def discard(self) -> None:
        """Call it after publishing too."""
        self._file.close()
        self._is_discarded = True
        if self._is_junk:
            with suppress(OSError):
                self._disk.remove(self.location)

    def publish(self) -> None:
        if self._is_copy or not self._disk.exists(self._target):
            self._rename(self._target, Rename.REPLACING)
            return
        self.check_writable()
        try:
            self._replace_or_rewrite(partial(self._rename, self._target, Rename.REPLACING), None)
        except Overtaken:
            raise OSError(errno.EBUSY, "another program is writing it") from None

    def publish_as_new(self, locations: Iterable[Path]) -> Path:
        """Under the first of these that is free."""
        for location in locations:
            with suppress(FileExistsError):
                if not self._disk.exists(location):
                    self._rename(location, Rename.EXCLUSIVE)
                    return location
        raise Overtaken

    def publish_over(self, expected: Version) -> Stamp:
        self.sync()
        if not self._holds(self._target, expected):
            raise Overtaken
        return self._replace_or_rewrite(partial(self._swap, expected), expected)

    def _replace_or_rewrite(self, replace: Callable[[], None], expected: Version | None) -> Stamp:
        rewrites = self._root.rewrites
        is_beside = self.location.parent == self._target.parent
        if not rewrites or (is_beside and self._file.can_replace(self._target)):
            try:
                replace()
                return self.sync()
            except OSError as error:
                if not (rewrites and self._is_junk and error.errno in _CANNOT_REPLACE):
                    raise

        def is_expected(stamp: Stamp, pieces: Iterable[bytes]) -> bool:
            return (
                not expected or is_surely(stamp, expected) or digest_of(b"".join(pieces)) == expected.digest
            )

        if not (stamp := rewrites.write(self._target, self._disk.read_in_pieces(self.location), is_expected)):
            raise Overtaken
        return stamp

    def _swap(self, expected: Version) -> None:
        """A write could land between a check and a rename. So the files swap, and then the old is checked."""
        own = self.sync()
        # The name says what is junk, in case a kill leaves someone else's write under it.
        name = os.fsdecode(os.fsencode(self._target.name)[-200:])
        swap = self.location.with_name(f"{self._stem}.{_tag(own)}{_tag(expected.stamp)}.{name}.swap")
        self._disk.rename(self.location, swap, Rename.REPLACING)
        self.location = swap
        try:
            if not self._disk.rename(swap, self._target, Rename.EXCHANGING):
                self._step_aside(swap.with_suffix(".aside"), expected)
                return
        except FileNotFoundError:
            raise Overtaken from None
        self._is_junk = False
        self._disk.sync_folder(swap.parent)
        if self._holds(swap, expected) or not self._disk.exists(swap):
            self._is_junk = True
            return
        with suppress(FileNotFoundError):
            self._disk.rename(swap, self._target, Rename.EXCHANGING)
            self._disk.sync_folder(swap.parent)
        self._file.close()
        _clear(self._root, swap)
        raise Overtaken

    def _step_aside(self, aside: Path, expected: Version) -> None:
        """Where files cannot swap, the old one makes way. The name is free for an instant."""
        self._disk.rename(self._target, aside, Rename.REPLACING)
        try:
            if not self._holds(aside, expected):
                raise Overtaken
            self._rename(self._target, Rename.EXCLUSIVE)
        except FileExistsError:
            raise Overtaken from None
        finally:
            _clear(self._root, aside)

    def check_writable(self) -> None:
        if self._disk.exists(self._target) and not self._disk.is_writable(self._target):
            raise PermissionError(errno.EACCES, "the file is read-only")

    def _rename(self, location: Path, how: Rename) -> None:
        self.sync()
        self._disk.rename(self.location, location, how)
        self._disk.sync_folder(location.parent)

    def _holds(self, location: Path, version: Version) -> bool:
        try:
            stamp = self._disk.stamp(location)
            if stamp.size != version.stamp.size:
                return False
            return is_surely(stamp, version) or digest_of(self._disk.read(location)) == version.digest
        except (FileNotFoundError, IsADirectoryError):
            return False


def is_surely(stamp: Stamp, version: Version) -> bool:
    return stamp.identity == version.stamp.identity and stamp.size > TRUSTED_STAMP_BYTES


def write(root: Root, location: Path, data: bytes) -> None:
    with Draft(root, location) as draft:
        draft.append(data)
        draft.publish()


def copy_of(root: Root, source: Path, target: Path, like: Path | Private | None) -> Draft:
    """For a file of any size."""
    stamp = root.regular_file(source)
    draft = Draft(root, target, like)
    try:
        with root.reading(stamp):
            for piece in root.disk.read_in_pieces(source):
                draft.append(piece)
    except BaseException:
        draft.discard()
        raise
    return draft


def numbered(folder: Path, stem: str, separator: str, extension: str) -> Iterator[Path]:
    return (
        folder / (f"{stem}{separator}{n}{extension}" if n else stem + extension) for n in itertools.count()
    )


def conflict_names(location: Path) -> Iterator[Path]:
    stem = os.fsencode(location.stem)[:200].decode(errors="ignore")
    return numbered(location.parent, f"{stem}-conflict", "", location.suffix)


def tidy_once(root: Root, folder: Path) -> None:
    if folder not in root.tidied:
        with suppress(OSError):
            tidy(root, folder, [entry.name for entry in root.disk.entries(folder)])


def tidy(root: Root, folder: Path, names: Iterable[str]) -> None:
    """Clears the drafts of servers that were killed."""
    if len(root.tidied) >= FOLDERS_REMEMBERED:
        root.tidied.clear()
    root.tidied.add(folder)
    for name in names:
        if LEFTOVER.fullmatch(name):
            with suppress(OSError):
                _clear(root, folder / name)


def _clear(root: Root, leftover: Path) -> None:
    found, disk = LEFTOVER.fullmatch(leftover.name), root.disk
    with disk.unheld(leftover) as is_unheld, suppress(FileNotFoundError):
        if not (found and is_unheld):
            return
        if not found["tags"]:
            disk.remove(leftover)
            return
        junk, target = (found["tags"][:8], found["tags"][8:]), leftover.with_name(found["name"])
        if leftover.suffix == ".aside":
            with suppress(FileExistsError):
                disk.rename(leftover, target, Rename.EXCLUSIVE)
                disk.sync_folder(leftover.parent)
                return
            if _tag(disk.stamp(target)) != junk[0]:  # What took the name may hold none of this.
                junk = ("", "")
        with suppress(FileNotFoundError):  # The target may go at any moment.
            if _tag(disk.stamp(leftover)) not in junk and _tag(disk.stamp(target)) == junk[0]:
                disk.rename(leftover, target, Rename.EXCHANGING)  # The save that displaced it never finished.
                if _tag(disk.stamp(leftover)) not in junk:  # Someone else got there first.
                    disk.rename(leftover, target, Rename.EXCHANGING)
                disk.sync_folder(leftover.parent)
        if _tag(disk.stamp(leftover)) in junk:
            disk.remove(leftover)
            return
        for copy in conflict_names(target):
            with suppress(FileExistsError):
                disk.rename(leftover, copy, Rename.EXCLUSIVE)
                logger.warning(
                    "%s was written by two programs at once. One version is in %s", found["name"], copy
                )
                return


def _tag(stamp: Stamp) -> str:
    return f"{zlib.crc32(repr(stamp.identity).encode()):08x}"
