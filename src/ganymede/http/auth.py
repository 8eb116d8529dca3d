"""Who may call the server. All of it is checked before routing."""

import hashlib
import hmac
import secrets
from enum import Enum, auto
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ganymede.config import Config, is_loopback
from ganymede.errors import Forbidden

COOKIE_SECS = 30 * 24 * 3600
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class Credential(Enum):
    HEADER = auto()
    QUERY = auto()
    COOKIE = auto()
    NOT_NEEDED = auto()


class Auth:
    def __init__(self, config: Config, port: int) -> None:
        self._config = config
        self._allowed_hosts = {_host_of(origin) for origin in config.allow_origins} - {""}
        # Browsers share cookies among a host's ports, so this one is named for ours and is not the token.
        self.cookie_name = f"ganymede-{port}"
        self._cookie = hmac.new(config.token.encode(), b"cookie", hashlib.sha256).hexdigest()

    def check_host(self, request: HTTPConnection) -> None:
        """On loopback, any other name means that a web page has pointed its own DNS name at us."""
        host = _host_of("//" + request.headers.get("host", ""))
        if is_loopback(self._config.ip) and not is_loopback(host) and host not in self._allowed_hosts:
            raise Forbidden(
                f"The Host {host!r} is not this machine. To allow it, add its origin to allow_origins."
            )

    def check_origin(self, request: HTTPConnection) -> str | None:
        """The origin, if it is another one that is let in."""
        origin = request.headers.get("origin", "").lower()
        if not origin or origin.partition("://")[2] == request.headers.get("host", "").lower():
            return None
        if origin in self._config.allow_origins or "*" in self._config.allow_origins:
            return origin
        raise Forbidden(f"The Origin {origin!r} is not in allow_origins.")

    def credential(self, request: HTTPConnection) -> Credential | None:
        if not self._config.token:
            return Credential.NOT_NEEDED
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() in ("token", "bearer") and self.is_token(given.strip()):
            return Credential.HEADER
        if self.is_token(request.query_params.get("token", "")):
            return Credential.QUERY
        # "*" lets any page in with the token, but must not let it ride on the user's cookie.
        origin = self.check_origin(request)
        is_trusted = origin is None or origin in self._config.allow_origins
        if is_trusted and _same(request.cookies.get(self.cookie_name, ""), self._cookie):
            return Credential.COOKIE
        return None

    def check_xsrf(self, request: HTTPConnection) -> None:
        if request.scope.get("method", "GET") in SAFE_METHODS:
            return
        given = request.headers.get("x-xsrftoken") or request.query_params.get("_xsrf")
        if not given or not _same(given, request.cookies.get("_xsrf", "")):
            raise Forbidden("A request with only the cookie needs the _xsrf cookie's value in X-XSRFToken.")

    def is_token(self, given: str) -> bool:
        return _same(given, self._config.token)

    def login_headers(self, request: HTTPConnection) -> list[tuple[bytes, bytes]]:
        carrier = Response()
        path = self._config.base_url
        carrier.set_cookie(self.cookie_name, self._cookie, COOKIE_SECS, path=path, httponly=True)
        if "_xsrf" not in request.cookies:
            carrier.set_cookie("_xsrf", secrets.token_hex(16), COOKIE_SECS, path=path)
        return [header for header in carrier.raw_headers if header[0] == b"set-cookie"]


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode("utf-8", "replace"), expected.encode("utf-8", "replace"))


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
