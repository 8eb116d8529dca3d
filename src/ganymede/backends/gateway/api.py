"""Calls to a gateway. Each failure becomes a refusal that says what a person should check."""

import ssl
from contextlib import AbstractAsyncContextManager, suppress
from urllib.parse import quote

import httpx
from trio_websocket import WebSocketConnection, open_websocket_url

from ganymede.errors import BadGateway, BadInput, NotFound
from ganymede.protocol import jsontext
from ganymede.protocol.framing import V1
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import SIZE_LIMIT

CONNECT_SECS = 10.0


class GatewayApi:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        self._headers = {"authorization": f"token {token}"} if token else {}
        self._tls = ssl.create_default_context() if url.startswith("https") else None
        self._client = httpx.AsyncClient(headers=self._headers, verify=self._tls or False, trust_env=False)

    async def fetch(self, method: str, path: str, seconds: float, body: Json | None = None) -> bytes:
        content = None if body is None else jsontext.dump(body)
        try:
            response = await self._client.request(method, self.url + path, content=content, timeout=seconds)
        except httpx.HTTPError as error:
            raise BadGateway(f"Cannot reach the gateway at {self.url}: {_root_cause(error)}") from None
        if response.is_success:
            return response.content
        said = f"{response.status_code} {_explanation(response)}"
        if response.status_code == 404:
            raise NotFound(f"The gateway at {self.url} answered {said}")
        hint = " Check gateway_token." if response.status_code in (401, 403) else ""
        raise BadGateway(f"The gateway at {self.url} answered {said.rstrip('.')}.{hint}")

    async def call(self, method: str, path: str, seconds: float, body: Json | None = None) -> Json:
        try:
            return jsontext.parse_object(await self.fetch(method, path, seconds, body) or b"{}", "its answer")
        except BadInput as error:
            raise BadGateway(f"{self.url} does not seem to be a gateway: {error}") from None

    def channels(self, kernel_id: str, session_id: str) -> AbstractAsyncContextManager[WebSocketConnection]:
        assert V1.subprotocol
        return open_websocket_url(
            f"ws{self.url.removeprefix('http')}{kernel_path(kernel_id)}/channels?session_id={session_id}",
            self._tls,
            subprotocols=[V1.subprotocol],
            extra_headers=[(name.encode(), value.encode()) for name, value in self._headers.items()],
            message_queue_size=16,
            max_message_size=SIZE_LIMIT,
            receive_buffer_size=2**16,
            connect_timeout=CONNECT_SECS,
            disconnect_timeout=0.5,
        )

    async def aclose(self) -> None:
        await self._client.aclose()


def kernel_path(kernel_id: str) -> str:
    return f"/api/kernels/{quote(kernel_id, safe='')}"


def _root_cause(error: BaseException) -> str:
    """httpx's own error may have no words, as for a certificate that fails."""
    if isinstance(error, httpx.TimeoutException):
        return "it did not answer in time"
    cause = error.__cause__ or error.__context__
    return str(error) or (_root_cause(cause) if cause else type(error).__name__)


def _explanation(response: httpx.Response) -> str:
    """Enterprise Gateway explains in `reason`, and others in `message`."""
    with suppress(BadInput):
        body = jsontext.parse_object(response.content, "")
        return str(body.get("message") or body.get("reason") or "")[:500]
    return response.reason_phrase
