"""What the store holds, as frozen values."""

from typing import Any

from attrs import frozen

from ganymede.notebooks.formats import Kind
from ganymede.storage.disk import Identity


@frozen
class FileRef:
    """A file's lasting id, and where it was last seen."""

    id: str
    path: str
    identities: tuple[Identity, ...] = ()
    """As it was last seen, and as a save under way would leave it."""


@frozen
class Base:
    """A version of the file, told by the point in the log at which the document was the same."""

    entry: int
    digest: str
    content: Any = None
    """Given only if the document never was the same, as when it had unsaved edits."""


@frozen
class Standing:
    """How a room stands with its file."""

    base: Base | None = None
    saving: Base | None = None
    """What a save was about to write. Only the file can tell whether it did."""
    owed: tuple[Any, ...] = ()
    """Versions that are yet to be written as conflict copies."""


Entries = tuple[tuple[int, tuple[bytes, ...]], ...]
"""Runs of updates, by their numbers in the log."""


@frozen
class Batch:
    """An addition to a room's log. One that has entry 1 begins a new log."""

    log_id: str
    replaces: tuple[str, ...]
    file: FileRef
    kind: Kind
    entries: Entries
    standing: Standing | None
    """None if it has not changed."""
    is_unsaved: bool
    begun: tuple[str, ...] = ()
    """The cells that have begun to run and not ended."""

    @property
    def is_whole(self) -> bool:
        return bool(self.entries) and self.entries[0][0] == 1


@frozen
class StoredLog:
    id: str
    entries: Entries
    standing: Standing
    is_behind: bool = False
    """The file may hold edits that the log lacks, so the log's Yjs history cannot be continued."""
    begun: tuple[str, ...] = ()
