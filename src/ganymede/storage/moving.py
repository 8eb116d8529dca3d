"""Keeps what is filed by a root's path with that root, when it and state_dir have moved together."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ganymede.errors import Refusal
from ganymede.storage.database import SqliteFile, key_of
from ganymede.storage.ledger import Ledger

logger = logging.getLogger(__name__)


def workspaces_folder(state_dir: Path, root_key: str) -> Path:
    return state_dir / "lab/1/workspaces" / root_key


def follow_move(database: SqliteFile, ledger: Ledger, state_dir: Path, root: Path) -> None:
    """The store's folder moves last, because its name is all that tells where the root was."""
    if former_key := database.former_root_key():
        try:
            ledger.take_runs_of(lambda folder: key_of(folder) == former_key)
        except Refusal as refusal:
            logger.warning("The runs from before root_dir moved will not be listed. %s", refusal)
        with suppress(OSError):
            workspaces_folder(state_dir, former_key).rename(workspaces_folder(state_dir, key_of(root)))
    with suppress(OSError):  # The store reports a state_dir that it cannot use.
        database.make_folder()


def first_path(database: SqliteFile, root: Path) -> Path:
    """Where the root was first served from. Format 1 is the file first-root-1, beside the store."""
    record = database.folder / "first-root-1"
    with suppress(OSError):  # Without it, what is filed by this path only fails to follow a move.
        if recorded := record.exists() and record.read_bytes():
            return Path(os.fsdecode(recorded))
        record.touch(0o600)
        record.write_bytes(os.fsencode(root))
    return root
