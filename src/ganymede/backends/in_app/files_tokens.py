"""Tokens that open the contents API alone, each to one run of a kernel that declares the `fs` capability."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec


class FilesTokens:
    def __init__(self, contents_url: Callable[[], str]) -> None:
        self._contents_url = contents_url
        self._digests: set[bytes] = set()
        """Not the tokens, so that the time of a lookup tells nothing of them."""

    def __contains__(self, token: object) -> bool:
        return _digest(str(token)) in self._digests

    @contextmanager
    def granted(self, spec: Kernelspec) -> Iterator[Json]:
        """What to add to the launch's description."""
        capabilities = spec.metadata.get("capabilities")
        if not (isinstance(capabilities, dict) and capabilities.get("fs")):
            yield {}
            return
        self._digests.add(_digest(token := secrets.token_hex(24)))
        try:
            yield {"files": {"url": self._contents_url(), "token": token}}
        finally:
            self._digests.remove(_digest(token))


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode("utf-8", "replace")).digest()
