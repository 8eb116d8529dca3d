"""Which file is which. An id stays with its file whoever renames it, even while no server runs."""

import base64
import posixpath
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from attrs import evolve

from ganymede.errors import NotFound
from ganymede.notebooks.paths import api_path
from ganymede.storage.disk import Identity, Stamp, explained
from ganymede.storage.records import FileRef
from ganymede.storage.root import Root
from ganymede.storage.store import Store

ENTRIES_SEARCHED = 50_000


def id_spelling(path: str) -> str:
    """An id begins with its file's first path, so that it still means something if the store is lost."""
    return base64.urlsafe_b64encode(path.encode()).decode().rstrip("=")


def new_id(path: str, unique: str) -> str:
    return f"{id_spelling(path)}.{unique[:13]}"


def identities_of(stamp: Stamp) -> tuple[Identity, ...]:
    """A file with two names cannot be followed: the other would be taken for where it went."""
    return (stamp.identity,) if stamp.links == 1 else ()


def identify(root: Root, store: Store, path: str, spare_id: str) -> FileRef:
    """The file that is at this path now. If it is a new one, it gets `spare_id`."""
    with explained(f"read {path}"):
        here = root.regular_file(root.locate(path))
    found = FileRef(spare_id, path, identities_of(here))
    known = store.files_like(path, here.identity)
    for file in sorted(known, key=lambda file: (here.identity not in file.identities, file.path != path)):
        now = follow(root, store, file, hint=path)
        if now.path != file.path:
            store.put_file(now)
        if now.path == path:
            return evolve(found, id=file.id)
    return store.add_file(found)


def find(root: Root, store: Store, file_id: str) -> FileRef:
    if file := store.file(file_id):
        return file
    try:
        path = base64.urlsafe_b64decode(file_id.partition(".")[0].rstrip("~") + "==").decode()
    except ValueError:
        raise NotFound(f"No file has the id {file_id!r}.") from None
    return identify(root, store, api_path(path), file_id)


def whereabouts(root: Root, store: Store, path: str) -> str:
    """Of the file that the store last knew at this path."""
    known = store.files_like(path, (0, 0, 0))
    return follow(root, store, known[0]).path if known else path


def follow(root: Root, store: Store, file: FileRef, hint: str | None = None) -> FileRef:
    """With the path that it has been moved to, if it has. A file that was replaced has not moved."""
    here = root.stamp_if_there(file.path)
    if here and (not file.identities or any(here.inode == inode for inode, _, _ in file.identities)):
        return file
    identities = file.identities
    with suppress(NotFound):
        if listed := store.file(file.id):  # Another server may have saved or renamed it.
            there = root.stamp_if_there(listed.path)
            if there and (there.identity in listed.identities or not here):
                return listed
            identities += listed.identities
    if hint and _is_move(root, file.path, hint, identities):
        return evolve(file, path=hint)
    return evolve(file, path=_search(root, file.path, identities) or file.path) if identities else file


def _search(root: Root, old: str, identities: Collection[Identity]) -> str | None:
    """Nearest first, and only so far."""
    inodes, budget = {inode for inode, _, _ in identities}, ENTRIES_SEARCHED
    folders = dict.fromkeys((posixpath.dirname(old), ""))
    pending = deque(folders)
    while pending and budget > 0:
        folder = pending.popleft()
        with suppress(OSError):
            for entry in root.disk.entries(root.folder / folder):
                budget -= 1
                if entry.name.startswith(".") or not (entry.is_folder or entry.inode in inodes):
                    continue
                path = posixpath.join(folder, entry.name)
                if not entry.is_folder and _is_move(root, old, path, identities):
                    return path
                if entry.is_folder and path not in folders:
                    pending.append(path)
    return None


def _is_move(root: Root, old: str, new: str, identities: Collection[Identity]) -> bool:
    """Many editors save by renaming the file to NAME~ or NAME.bak, and then writing a new one."""
    is_backup = new.startswith(old) and "/" not in new[len(old) :]
    stamp = root.stamp_if_there(new)
    is_nameable = new == new.encode("utf-8", "replace").decode()
    return is_nameable and not is_backup and stamp is not None and stamp.identity in identities
