"""Who may call the server. All of it is checked before routing."""

import hmac
import secrets
from collections.abc import Callable, Container
from enum import Enum, auto
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ganymede.config import Config, is_loopback
from ganymede.errors import Forbidden
from ganymede.http.logins import LOGIN_SECS, Login, Logins

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class Credential(Enum):
    HEADER = auto()
    QUERY = auto()
    COOKIE = auto()
    NOT_NEEDED = auto()
    FILES = auto()
    """A kernel's token for the contents API."""


class Auth:
    def __init__(
        self,
        config: Config,
        port: int,
        now: Callable[[], float],
        login_secret: str,
        files_tokens: Container[str],
    ) -> None:
        self._files_tokens = files_tokens
        self._config = config
        self._allowed_hosts = {_host_of(origin) for origin in config.allow_origins} - {""}
        # Browsers share cookies among a host's ports, so this one is named for ours and is not the token.
        self.cookie_name = f"ganymede-{port}"
        self.logins = Logins(login_secret, port, config.state_dir, now)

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
            return None if self._is_for_another_site(request) else Credential.NOT_NEEDED
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        in_header = given.strip() if scheme.lower() in ("token", "bearer") else ""
        if self.is_token(in_header):
            return Credential.HEADER
        if self.is_token(in_query := request.query_params.get("token", "")):
            return Credential.QUERY
        if any(given and given in self._files_tokens for given in (in_header, in_query)):
            return Credential.FILES
        # "*" lets any page in with the token, but must not let it ride on the user's cookie.
        origin = self.check_origin(request)
        is_trusted = origin is None or origin in self._config.allow_origins
        if is_trusted and self.login(request) and not self._is_for_another_site(request):
            return Credential.COOKIE
        return None

    def login(self, request: HTTPConnection) -> Login | None:
        return self.logins.read(request.cookies.get(self.cookie_name, ""))

    def _is_for_another_site(self, request: HTTPConnection) -> bool:
        """An image, a script or a frame is fetched with no Origin. A person may still follow a link to us."""
        headers = request.headers
        referrer = "/".join(headers.get("referer", "").lower().split("/")[:3])
        if "origin" in headers or referrer in self._config.allow_origins:
            return False
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none") and headers.get("sec-fetch-dest") != "document"
        is_file = request.scope["path"].startswith(f"{self._config.base_url}files/")
        is_link = "text/html" in headers.get("accept", "") and not is_file
        return referrer.partition("://")[2] not in ("", headers.get("host", "").lower()) and not is_link

    def check_xsrf(self, request: HTTPConnection) -> None:
        if request.scope.get("method", "GET") in SAFE_METHODS:
            return
        given = request.headers.get("x-xsrftoken") or request.query_params.get("_xsrf")
        if not given or not _same(given, request.cookies.get("_xsrf", "")):
            raise Forbidden("A request with only the cookie needs the _xsrf cookie's value in X-XSRFToken.")

    def is_token(self, given: str) -> bool:
        return _same(given, self._config.token)

    def login_headers(self, request: HTTPConnection, *, renews: bool = True) -> list[tuple[bytes, bytes]]:
        """Only the token may renew a login, or a stolen cookie would last for ever."""
        carrier = Response()
        path = self._config.base_url
        if renews:
            cookie = self.logins.cookie(self.login(request))
            carrier.set_cookie(self.cookie_name, cookie, LOGIN_SECS, path=path, httponly=True)
        if "_xsrf" not in request.cookies:
            carrier.set_cookie("_xsrf", secrets.token_hex(16), LOGIN_SECS, path=path)
        return [header for header in carrier.raw_headers if header[0] == b"set-cookie"]


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode("utf-8", "replace"), expected.encode("utf-8", "replace"))


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
