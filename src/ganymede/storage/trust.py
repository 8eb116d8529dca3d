"""Whether a notebook's outputs may run script, by nbformat's notary, which other Jupyter tools share.

In memory, each code cell carries `metadata.trusted`. The file never does: its signature stands for it.
"""

import logging
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir

from ganymede.notebooks import ipynb
from ganymede.notebooks.marks import with_marks
from ganymede.protocol.jsontext import Json

logger = logging.getLogger(__name__)

_creating_secret = threading.Lock()


def marked(notebook: Json) -> Json:
    """Marks that came in the file itself count for nothing."""
    is_signed = False
    with _notary() as notary:
        is_signed = notary.check_signature(ipynb.as_stored(notebook))
    return with_marks(notebook, is_signed)


def sign_if_trusted(notebook: Json) -> None:
    import nbformat

    with _notary() as notary:
        if notary.check_cells(nbformat.from_dict(notebook)):
            notary.sign(ipynb.as_stored(notebook))


@contextmanager
def _notary() -> Iterator[Any]:
    """A notary that fails leaves the notebook untrusted, and still open to read and save."""
    from nbformat.sign import NotebookNotary

    try:
        Path(jupyter_data_dir()).mkdir(parents=True, exist_ok=True)
        with _creating_secret:
            notary: Any = NotebookNotary(data_dir=jupyter_data_dir())
            notary.secret  # noqa: B018
    except (OSError, sqlite3.Error) as error:
        logger.warning("Notebooks cannot be trusted: %s", error)
        notary = NotebookNotary(data_dir="", secret=secrets.token_bytes())
    with closing(notary.store), suppress(UnicodeEncodeError, sqlite3.Error):
        yield notary
