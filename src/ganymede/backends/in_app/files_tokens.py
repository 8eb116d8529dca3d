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
        self._digests: dict[str, bytes] = {}
        """By kernel. They are not the tokens, so that the time of a lookup tells nothing of those."""

    def __contains__(self, token: object) -> bool:
        return _digest(str(token)) in self._digests.values()

    @contextmanager
    def granted(self, kernel_id: str, spec: Kernelspec) -> Iterator[Json]:
        """What to add to the launch's description."""
        capabilities = spec.metadata.get("capabilities")
        has_files = isinstance(capabilities, dict) and capabilities.get("fs")
        try:
            yield {"files": self._grant(kernel_id)} if has_files else {}
        finally:
            self._digests.pop(kernel_id, None)

    def renew(self) -> Json:
        """By kernel, after the port has changed. An old token would be sent to whoever has the old port."""
        return {kernel_id: self._grant(kernel_id) for kernel_id in self._digests}

    def _grant(self, kernel_id: str) -> Json:
        self._digests[kernel_id] = _digest(token := secrets.token_hex(24))
        return {"url": self._contents_url(), "token": token}


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode("utf-8", "replace")).digest()
