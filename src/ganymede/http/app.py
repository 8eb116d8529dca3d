"""The ASGI app: the checks that every request passes, then its route, and errors as JSON."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ganymede.errors import Forbidden, NotFound, Refusal
from ganymede.http import login
from ganymede.http.api import (
    about,
    cells,
    channels,
    contents,
    events,
    execute,
    kernels,
    kernelspecs,
    restore,
    rooms,
    runs,
    sessions,
)
from ganymede.http.auth import Credential
from ganymede.http.context import Context
from ganymede.http.extension import Extension
from ganymede.http.routing import json_response
from ganymede.http.transport.listener import VOUCH
from ganymede.http.transport.websocket import LOGIN_ENDS

logger = logging.getLogger(__name__)

Headers = list[tuple[bytes, bytes]]

_PUBLIC = ("/api", "/login", "/logout")
_PAGES = ("/", "/files(/.*)?")
_CONTENTS = re.compile("/api/contents(/.*)?", re.DOTALL)
_PREFLIGHT = {
    "access-control-allow-methods": "GET, POST, PUT, PATCH, DELETE",
    "access-control-allow-headers": "authorization, content-type, x-xsrftoken, cache-control, pragma",
    "access-control-max-age": "600",
}


def build_app(context: Context, extensions: Sequence[Extension]) -> ASGIApp:
    modules = (
        about,
        login,
        kernelspecs,
        kernels,
        channels,
        execute,
        restore,
        sessions,
        events,
        contents,
        rooms,
        cells,
        runs,
    )
    tables = [module.routes for module in modules]
    if context.config.testing:
        tables.append(kernels.testing_routes)
    return Gate(context, [route for table in tables for route in table.bind(context)], extensions)


class Gate:
    def __init__(self, context: Context, routes: list[BaseRoute], extensions: Sequence[Extension]) -> None:
        routes = [*routes, *(route for extension in extensions for route in extension.routes)]
        self._public_folders = tuple(
            folder for extension in extensions for folder in extension.public_folders
        )
        self._pages = re.compile(
            "|".join([*_PAGES, *(page for extension in extensions for page in extension.pages)])
        )
        self._context = context
        self._auth = context.auth
        self._router = Router(routes, redirect_slashes=False, default=_no_route)
        self._own_folders = {_first_folder(getattr(route, "path")) for route in routes}  # noqa: B009
        self._static: ASGIApp | None = None
        if context.config.static_dir:
            from ganymede.http.static import AppPage

            self._static = AppPage(context.config.static_dir, context.config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        extra_headers: Headers = [(b"x-content-type-options", b"nosniff")]
        has_answered = False

        async def send_with_headers(event: Message) -> None:
            nonlocal has_answered
            has_answered = True
            if event["type"] == "http.response.start":
                event["headers"] = [*event.get("headers", ()), *extra_headers]
            await send(event)

        try:
            await self._admit(scope, extra_headers)(scope, receive, send_with_headers)
        except Exception as error:
            response = _error_response(error)
            if not has_answered:
                await response(scope, receive, send_with_headers)

    def _is_own(self, path: str) -> bool:
        """The app's page may have a static folder of its own."""
        return path.startswith(self._public_folders) or _first_folder(path) in self._own_folders - {"static"}

    def _admit(self, scope: Scope, extra_headers: Headers) -> ASGIApp:
        request = HTTPConnection(scope)
        self._auth.check_host(request)
        if origin := self._auth.check_origin(request):
            extra_headers += _cors_headers(origin)
            if scope.get("method") == "OPTIONS":
                return Response(status_code=204, headers=_PREFLIGHT)

        base_url = self._context.config.base_url
        if scope["path"] + "/" == base_url:
            return RedirectResponse(str(request.url.replace(scheme="", netloc="", path=base_url)))
        if not scope["path"].startswith(base_url):
            raise NotFound(f"This server's routes are under {base_url}")
        path = scope["path"][len(base_url) - 1 :]

        credential = self._auth.credential(request)
        if credential is Credential.QUERY or (
            credential is Credential.COOKIE and "_xsrf" not in request.cookies
        ):
            extra_headers += self._auth.login_headers(request, renews=credential is Credential.QUERY)
        if credential:
            scope[VOUCH]()
        if scope["type"] == "websocket" and (its_login := self._auth.login(request)):
            scope[LOGIN_ENDS] = partial(self._auth.logins.wait_for_end, its_login)
        scope["root_path"] = base_url[:-1]
        if self._static and scope["type"] == "http" and not self._is_own(path):
            return self._static

        path = path.rstrip("/") or "/"
        if credential is Credential.FILES:
            if scope["type"] != "http" or not _CONTENTS.fullmatch(path):
                raise Forbidden("A kernel's files token opens only /api/contents.")
            scope[contents.IS_A_KERNEL] = True
        elif credential is Credential.COOKIE and path != "/login":
            self._auth.check_xsrf(request)
        elif credential is None and not (path in _PUBLIC or path.startswith(self._public_folders)):
            if self._pages.fullmatch(path) and "text/html" in request.headers.get("accept", ""):
                return RedirectResponse(f"{base_url}login?{urlencode({'next': quote(scope['path'])})}", 302)
            raise Forbidden("This needs the server's token: as `Authorization: token ...`, or as ?token=...")
        scope["path"] = base_url[:-1] + path
        scope["app"] = self  # With this, starlette raises its errors and does not answer them as text.
        return self._router


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFound(f"There is no route {scope['path']}")


def _first_folder(path: str) -> str:
    return path.split("/")[1]


def _cors_headers(origin: str) -> Headers:
    return [
        (b"access-control-allow-origin", origin.encode("latin-1")),
        (b"access-control-allow-credentials", b"true"),
        (b"access-control-expose-headers", b"location"),
        (b"vary", b"origin"),
    ]


def _error_response(error: Exception) -> Response:
    if isinstance(error, Refusal):
        status, message = error.status, str(error)
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        logger.error("A request failed", exc_info=error)
        status, message = 500, "The server failed. Its log has the details."
    return json_response({"message": message, "reason": HTTPStatus(status).phrase}, status)
