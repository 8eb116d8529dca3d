"""Whether a notebook's outputs may run script. The file never says: a signature of it stands for that.

The secret and the signatures are nbformat's notary's, which other Jupyter tools share. nbformat itself is
slow to load, and needs compiled modules. With no home folder that can be written, the same two files are
kept in trust/1 under state_dir.
"""

import base64
import hashlib
import hmac
import logging
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from ganymede import jupyter_dirs
from ganymede.notebooks import marks
from ganymede.notebooks.encoding import Encoder
from ganymede.protocol.jsontext import Json
from ganymede.storage.disk import PRIVATE
from ganymede.storage.drafts import Draft, Overtaken
from ganymede.storage.os_disk import OsDisk
from ganymede.storage.root import Root

logger = logging.getLogger(__name__)

SIGNATURES_KEPT = 65_535

_SCHEMA = """
CREATE TABLE IF NOT EXISTS nbsignatures
    (id integer PRIMARY KEY AUTOINCREMENT, algorithm text, signature text, path text, last_seen timestamp);
CREATE INDEX IF NOT EXISTS algosig ON nbsignatures (algorithm, signature);
"""


class Notary(Protocol):
    def is_signed(self, notebook: Json, encoder: Encoder) -> bool: ...

    def sign(self, notebook: Json, encoder: Encoder) -> None: ...


def marked(notary: Notary, notebook: Json) -> Json:
    """Marks that came in the file itself count for nothing."""
    return marks.with_marks(notebook, notary.is_signed(notebook, Encoder()))


def sign_if_trusted(notary: Notary, notebook: Json, encoder: Encoder) -> None:
    if marks.may_sign(notebook):
        notary.sign(notebook, encoder)


class JupyterNotary:
    """One that fails leaves the notebook untrusted, and still open to read and save."""

    def __init__(self, state_dir: Path) -> None:
        self._spare = state_dir / "trust/1"
        self._writing = threading.Lock()
        """SQLite would have those who wait for it sleep, for longer and longer."""

    def is_signed(self, notebook: Json, encoder: Encoder) -> bool:
        for folder in filter(None, (jupyter_dirs.data_dir(), self._spare if self._spare.exists() else None)):
            with suppress(OSError, sqlite3.Error), _opened(folder) as (db, secret):
                if _renew(db, _signature(secret, notebook, encoder)):
                    return True
        return False

    def sign(self, notebook: Json, encoder: Encoder) -> None:
        for folder in filter(None, (jupyter_dirs.data_dir(), self._spare)):
            try:
                with _opened(folder) as (db, secret):
                    signature = _signature(secret, notebook, encoder)
                    with self._writing:
                        return _add(db, signature)
            except (OSError, sqlite3.Error) as error:
                if folder == self._spare:
                    logger.warning("Notebooks cannot be trusted: %s", error)
        return None


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[sqlite3.Connection, bytes]]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    secret = _secret(folder / "notebook_secret")
    with closing(sqlite3.connect(folder / "nbsignatures.db")) as db:
        db.executescript(_SCHEMA)
        yield db, secret


def _add(db: sqlite3.Connection, signature: str) -> None:
    if _renew(db, signature):
        return
    with db:
        insert = "INSERT INTO nbsignatures (algorithm, signature, last_seen) VALUES ('sha256', ?, ?)"
        if (db.execute(insert, (signature, _now())).lastrowid or 0) % 1024 == 0:
            oldest = "SELECT id FROM nbsignatures ORDER BY last_seen DESC LIMIT -1 OFFSET ?"
            db.execute(f"DELETE FROM nbsignatures WHERE id IN ({oldest})", (SIGNATURES_KEPT,))


def _secret(location: Path) -> bytes:
    """It is made whole or not at all: anyone could sign with an empty one."""
    if not location.exists():
        with suppress(Overtaken), Draft(Root(location.parent, OsDisk()), location, PRIVATE) as draft:
            draft.append(base64.encodebytes(secrets.token_bytes(1024)))
            draft.publish_as_new([location])
    return location.read_bytes()


def _signature(secret: bytes, notebook: Json, encoder: Encoder) -> str:
    signature = hmac.new(secret, digestmod=hashlib.sha256)
    for piece in encoder.signed_bytes(notebook):
        signature.update(piece)
    return signature.hexdigest()


def _renew(db: sqlite3.Connection, signature: str) -> bool:
    """Whether it is known. The least recently seen are the first to be forgotten."""
    found = None
    with suppress(sqlite3.Error), db:
        query = "SELECT id, last_seen FROM nbsignatures WHERE algorithm = 'sha256' AND signature = ?"
        found = db.execute(query, (signature,)).fetchone()
        if found and str(found[1])[:10] != _now()[:10]:
            db.execute("UPDATE nbsignatures SET last_seen = ? WHERE id = ?", (_now(), found[0]))
    return found is not None


def _now() -> str:
    return datetime.now(UTC).isoformat()
