"""Browsers' logins. The cookie is signed and carries its own expiry, so only logouts need be remembered.

Format 1 is the folder logouts/1 under state_dir, with an empty file named for each login that was ended.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from attrs import frozen

from ganymede.errors import Fault

LOGIN_SECS = 30 * 24 * 3600


@frozen
class Login:
    id: str
    expires: int


class Logins:
    def __init__(self, secret: str, port: int, state_dir: Path, now: Callable[[], float]) -> None:
        self._key = f"{port} {secret}".encode()
        self._folder = state_dir / "logouts/1"
        self._now = now
        self._ended = {path.name for path in self._folder.glob("*")}
        self._endings = WeakValueDictionary[str, _Ending]()

    def cookie(self, present: Login | None) -> str:
        """A browser keeps one login however often it shows the token, so that one logout ends it all."""
        text = f"{present.id if present else secrets.token_hex(16)}.{int(self._now()) + LOGIN_SECS}"
        return f"{text}.{self._signature(text)}"

    def read(self, cookie: str) -> Login | None:
        text, _, signature = cookie.rpartition(".")
        if not (cookie.isascii() and text and hmac.compare_digest(signature, self._signature(text))):
            return None
        login_id, _, expires = text.partition(".")
        is_live = int(expires) > self._now() and login_id not in self._ended
        return Login(login_id, int(expires)) if is_live else None

    async def wait_for_end(self, login: Login) -> None:
        ending = self._endings.setdefault(login.id, _Ending())
        if login.id not in self._ended:
            with trio.move_on_after(max(login.expires - self._now(), 0)):
                await ending.event.wait()

    async def end(self, login: Login) -> None:
        self._ended.add(login.id)
        if ending := self._endings.get(login.id):
            ending.event.set()
        try:
            await trio.to_thread.run_sync(self._remember, login.id)
        except OSError as error:
            raise Fault(f"You are logged out, but only until the server restarts: {error}") from None

    def _remember(self, login_id: str) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for earlier in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if earlier.stat().st_mtime < self._now() - LOGIN_SECS:
                    earlier.unlink()
        (self._folder / login_id).touch()

    def _signature(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), hashlib.sha256).hexdigest()


class _Ending:
    """An event that can be held weakly."""

    def __init__(self) -> None:
        self.event = trio.Event()
