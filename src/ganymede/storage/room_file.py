"""A room's dealings with its file: looking at it, saving it, and keeping conflict copies beside it."""

import copy
import hashlib
import posixpath
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from ganymede.errors import Refusal
from ganymede.notebooks.formats import FORMATS, Kind, NotebookFormat
from ganymede.storage import drafts, file_ids, trust
from ganymede.storage.disk import Stamp, explained
from ganymede.storage.drafts import Draft, Version
from ganymede.storage.records import FileRef
from ganymede.storage.storage import Storage


@frozen
class Sight:
    """What was found where the file is."""

    file: FileRef
    stamp: Stamp | None = None
    version: Version | None = None
    content: Any = None
    """None unless it has changed."""
    problem: Refusal | None = None


@frozen
class Prepared:
    draft: Draft
    version: Version


class RoomFile:
    """One thread at a time may use it."""

    def __init__(self, storage: Storage, kind: Kind) -> None:
        self._storage = storage
        self._root = storage.root
        self.format = FORMATS[kind]()

    def look(self, file: FileRef, known: Version | None) -> Sight:
        if self._root.rewrites:
            self._root.rewrites.recover()
        with suppress(Refusal):
            drafts.tidy_once(self._root, self._root.locate(file.path).parent)
        file = file_ids.follow(self._root, self._storage.store, file)
        stamp = self._root.stamp_if_there(file.path)
        try:
            with explained(f"read {file.path}"):
                location = self._root.locate(file.path)
                stamp = self._root.regular_file(location)
                file = evolve(file, identities=file_ids.identities_of(stamp))
                if known and drafts.is_surely(stamp, known):
                    return Sight(file, stamp, known)
                data = self._root.read(location)
            version = Version(stamp, drafts.digest_of(data))
            if known and known.digest == version.digest:
                return Sight(file, stamp, version)
            # A killed server may have left its save unsynced, and a power cut must not undo it now.
            with suppress(OSError):
                self._root.disk.sync_folder(location.parent)
            return Sight(file, stamp, version, self._parse(data, file.path))
        except Refusal as refusal:
            # A copy has no traceback, which would hold the file's bytes.
            return Sight(file, stamp, problem=copy.copy(refusal))

    def sign(self, content: Any) -> None:
        if isinstance(self.format, NotebookFormat):
            trust.sign_if_trusted(self._storage.notary, content, self.format.encoder)

    def prepare(self, path: str, content: Any) -> Prepared:
        """Writes a draft. It is signed first, or another server could find the new file untrusted."""
        pieces, digest = self.format.pieces(content), hashlib.sha256()
        with explained(f"save {path}"):
            draft = Draft(self._root, self._root.locate(path))
            try:
                draft.check_writable()
                for piece in pieces:
                    draft.append(piece)
                    digest.update(piece)
                version = Version(draft.sync(), digest.hexdigest())
                self.sign(content)
            except BaseException:
                draft.discard()
                raise
        return Prepared(draft, version)

    def publish(self, path: str, prepared: Prepared, over: Version | None) -> Version:
        """Raises Overtaken unless the file is still `over`, or with None, still absent."""
        with explained(f"save {path}"), prepared.draft as draft:
            try:
                if over:
                    return evolve(prepared.version, stamp=draft.publish_over(over))
                draft.publish_as_new([self._root.locate(path)])
                return prepared.version
            except FileNotFoundError:  # Its folder has moved.
                raise drafts.Overtaken from None

    def keep_copy(self, path: str, content: Any) -> str:
        """Returns the copy's path. One that a killed server wrote is not written again."""
        data, (folder, name) = self.format.serialize(content), posixpath.split(path)
        while folder and not self._root.stamp_if_there(folder):
            folder = posixpath.dirname(folder)
        with explained(f"save a conflict copy of {path}"):
            beside = self._root.locate(folder) / name
            for location in drafts.conflict_names(beside):
                if not (stamp := self._root.stamp_if_there(posixpath.join(folder, location.name))):
                    break
                if stamp.size == len(data) and self._root.disk.read(location) == data:
                    self._root.disk.sync_folder(location.parent)
                    return posixpath.join(folder, location.name)
            with Draft(self._root, beside, like=beside) as draft:
                draft.append(data)
                return posixpath.join(folder, draft.publish_as_new(drafts.conflict_names(beside)).name)

    def _parse(self, data: bytes, path: str) -> Any:
        content = self.format.parse(data, path)
        is_notebook = isinstance(self.format, NotebookFormat)
        return trust.marked(self._storage.notary, content) if is_notebook else content
