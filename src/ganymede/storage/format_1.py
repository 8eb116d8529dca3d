"""Brings rooms stored in format 1 into the store.

Format 1 is one file for each room, in state_dir/rooms, named by a hash of its kind and its file's location.
Its first line is JSON, {"format": 1, "base": ...}, and the rest is one Yjs update. `base` is what the file
held, if the room had edits that could not be saved. Its file then ends in .unsaved, and else in .saved.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ganymede.errors import Refusal
from ganymede.notebooks import yupdate
from ganymede.notebooks.formats import Kind
from ganymede.storage.file_ids import id_spelling
from ganymede.storage.records import Base, Batch, FileRef, Standing
from ganymede.storage.root import Root
from ganymede.storage.store import Store

logger = logging.getLogger(__name__)

_KINDS: tuple[Kind, ...] = ("notebook", "text", "base64")


def migrate(folder: Path, root: Root, store: Store) -> None:
    """The folder may hold other roots' rooms too, which stay."""
    if not (locations := sorted(folder.glob("*.*saved"))):
        return
    taken: list[Path] = []

    def batches() -> Iterator[Batch]:
        for location in locations:
            try:
                batch = _read(location, root)
            except (OSError, ValueError, KeyError, TypeError, yupdate.Gap, Refusal) as error:
                logger.warning(
                    "The stored room %s cannot be read, and is left where it is: %r", location, error
                )
                continue
            if batch:
                taken.append(location)
                yield batch

    try:
        store.migrate_once("rooms of format 1", batches)
    except Refusal as refusal:
        logger.warning("The rooms in %s will be read at the next start. %s", folder, refusal)
        return
    with suppress(OSError):
        for location in taken:
            location.unlink(missing_ok=True)
        folder.rmdir()


def _read(location: Path, root: Root) -> Batch | None:
    from ganymede.notebooks.crdt.document import SharedDocument

    first_line, _, update = location.read_bytes().partition(b"\n")
    header = json.loads(first_line)
    if header["format"] != 1:
        raise ValueError(f"it has format {header['format']}")
    yupdate.Admission().check(yupdate.read_update(update), {})
    document = SharedDocument("text", "format 1")
    document.replay([update])
    path = str(document.shown("path"))
    for kind in _KINDS:
        if (
            location.stem
            == hashlib.sha256(os.fsencode(f"{kind}:{root.disk.resolve(root.folder / path)}")).hexdigest()
        ):
            standing = Standing(Base(1, str(document.shown("hash")), header["base"]))
            file, is_unsaved = FileRef(id_spelling(path), path), header["base"] is not None
            return Batch(location.name, (), file, kind, ((1, (update,)),), standing, is_unsaved)
    return None
