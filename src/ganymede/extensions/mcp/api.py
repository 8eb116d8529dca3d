"""The tools' way to the server."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import trio
from mcp.server.mcpserver.exceptions import ToolError

from ganymede.errors import Refusal
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

LONGEST_WAIT_SECS = 600
CANCEL_SECS = 5
MESSAGE_CHARACTERS = 2000

_ADVICE = {
    (404, "contents"): "Paths start at the server's root, and the folder must exist. See list_notebooks.",
    (404, "cells"): "list_notebooks gives the paths, and read_notebook the cells' ids.",
    (409, "cells"): "Call read_cell with part='source', and try again with its version.",
    (404, "kernels"): "open_notebook gives the notebook a kernel, and lists its cells' ids.",
    (404, "kernelspecs"): "list_kernelspecs gives the names.",
}


class Api:
    def __init__(self, url: Callable[[], str]) -> None:
        """The server's port may change, and its token does not."""
        self._url = url
        token = parse_qs(urlsplit(url()).query).get("token", [""])[0]
        self._client = httpx.AsyncClient(
            headers={"authorization": f"token {token}"} if token else {},
            timeout=None,
            trust_env=False,
            verify=False,  # It is plain HTTP, and this spares loading the certificates.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def call(self, method: str, route: str, body: Json | None = None, **query: Any) -> Any:
        content = None if body is None else jsontext.dump(body)
        url = f"{self._url().partition('?')[0]}api/{route}"
        try:
            response = await self._client.request(method, url, content=content, params=query)
        except httpx.TransportError as error:
            said = f"The Ganymede server cannot be reached ({error!r}). Ask the person to start it again."
            raise ToolError(said) from None
        if response.is_error:
            advice = _ADVICE.get((response.status_code, route.partition("/")[0]), "")
            message = response.json()["message"][:MESSAGE_CHARACTERS]
            raise ServerRefused(
                response.status_code, f"{message.rstrip('.')}. {advice}" if advice else message
            )
        return response.json() if response.content else None

    async def begin(self, route: str, body: Json) -> Any:
        """A cancel waits for the answer, which names what there is to cancel."""
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):
            return await self.call("POST", route, body)

    @asynccontextmanager
    async def cancelling(self, route: str) -> AsyncIterator[None]:
        """If the tool call is cancelled in the block, so is the work at `route`."""
        try:
            yield
        except* trio.Cancelled:
            with trio.move_on_after(CANCEL_SECS, shield=True), suppress(ToolError):
                await self.call("DELETE", route)
            raise

    async def wait(self, route: str, seconds: float) -> Json:
        """The state when the work ends or asks for input, or the time is up. Giving up disturbs nothing."""
        return dict(await self.call("GET", route, wait=min(seconds, LONGEST_WAIT_SECS) if seconds > 0 else 0))


class ServerRefused(ToolError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def clean_path(path: str) -> str:
    try:
        return api_path(path)
    except Refusal as refusal:
        raise ToolError(str(refusal)) from None


def in_route(text: str) -> str:
    """So that an agent's text can only ever be a name in a route."""
    return quote(clean_path(text), safe="")
