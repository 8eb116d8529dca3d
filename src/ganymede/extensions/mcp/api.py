"""The tools' way to the server."""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import trio
from mcp.server.mcpserver.exceptions import ToolError

from ganymede.errors import Refusal
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

POLL_SECS = 0.05
LONGEST_WAIT_SECS = 600


class Api:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        token = parse_qs(parts.query).get("token", [""])[0]
        self._client = httpx.AsyncClient(
            base_url=parts._replace(query="").geturl() + "api/",
            headers={"authorization": f"token {token}"} if token else {},
            timeout=None,
            trust_env=False,
            verify=False,  # It is plain HTTP, and this spares loading the certificates.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def call(self, method: str, route: str, body: Json | None = None, **query: Any) -> Any:
        content = None if body is None else jsontext.dump(body)
        try:
            response = await self._client.request(method, route, content=content, params=query)
        except httpx.TransportError as error:
            raise ToolError(f"The Ganymede server cannot be reached: {error!r}") from None
        if response.is_error:
            raise ServerRefused(response.status_code, response.json()["message"])
        return response.json() if response.content else None

    async def poll(self, route: str, seconds: float, is_settled: Callable[[Json], object]) -> Json:
        """The state when it settles, or when the time is up. Giving up disturbs nothing."""
        deadline = trio.current_time() + min(seconds, LONGEST_WAIT_SECS)
        while not is_settled(state := await self.call("GET", route)) and trio.current_time() < deadline:
            await trio.sleep(POLL_SECS)
        return dict(state)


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
