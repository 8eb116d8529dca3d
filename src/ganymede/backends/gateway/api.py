"""Calls to a gateway. Each failure becomes a refusal that says what a person should check."""

import re
import ssl
from contextlib import AbstractAsyncContextManager
from functools import partial
from urllib.parse import quote

import httpx
import trio
from trio_websocket import WebSocketConnection, open_websocket_url

from ganymede.errors import BadGateway, BadInput, NotFound
from ganymede.protocol import jsontext
from ganymede.protocol.framing import V1
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import SIZE_LIMIT

# These three are jupyter_server's.
CONNECT_SECS = 40.0
REQUEST_SECS = 42.0
RETRY_PAUSES = (0.1, 0.2)

FIRST_PAUSE_SECS = 0.25
OUTAGE_PAUSE_SECS = 1.0
NAMED_404_SECS = 1.0
ANY_404_SECS = 60.0


class _NotCarriedOut(BadGateway):
    """The request can safely be sent again."""


class GatewayApi:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        self._headers = {"authorization": f"token {token}"} if token else {}
        self._tls = ssl.create_default_context() if url.startswith("https") else None
        self._client = httpx.AsyncClient(headers=self._headers, verify=self._tls or False, trust_env=False)

    async def fetch(self, method: str, path: str, seconds: float, body: Json | None = None) -> bytes:
        try:
            response = await self._request(method, path, seconds, body)
        except httpx.HTTPError as error:
            raise (_NotCarriedOut if _may_be_repeated(method, error) else BadGateway)(
                f"Cannot reach the gateway at {self.url}: {_root_cause(error)}"
            ) from None
        if response.is_success:
            return response.content
        status, words = response.status_code, _explanation(response)
        said = f"The gateway at {self.url} answered {status} {words.rstrip('.')}."
        if status == 404:
            raise NotFound(said)
        if _may_be_repeated(method, response):
            raise _NotCarriedOut(said)
        # Enterprise Gateway also answers 403 when a limit is reached, and then says so.
        is_token = status == 401 or (status == 403 and re.search(r"^forbidden$|token", words, re.IGNORECASE))
        raise BadGateway(f"{said} Check gateway_token." if is_token else said)

    async def fetch_kernel(
        self, method: str, kernel_id: str, seconds: float, action: str = "", *, outage_secs: float = 0
    ) -> None:
        """Raises NotFound only if the kernel is surely gone. It waits out `outage_secs` of outage."""
        deadline = trio.current_time() + outage_secs
        while True:
            try:
                return await self._confirmed(method, kernel_id, seconds, action)
            except _NotCarriedOut:
                if trio.current_time() >= deadline:
                    raise
            await trio.sleep(OUTAGE_PAUSE_SECS)

    async def _confirmed(self, method: str, kernel_id: str, seconds: float, action: str) -> None:
        """A proxy that has lost its route says 404 too. Only a gateway names the kernel as it does so."""
        path, body = kernel_path(kernel_id) + action, Json() if method == "POST" else None
        began, pause = trio.current_time(), FIRST_PAUSE_SECS
        while True:
            try:
                await self.fetch(method, path, seconds, body)
                return
            except NotFound as refusal:
                is_named = kernel_id in str(refusal).replace(path, "")
                if trio.current_time() - began >= (NAMED_404_SECS if is_named else ANY_404_SECS):
                    raise
            await trio.sleep(pause)
            pause = min(3 * pause, 2 * OUTAGE_PAUSE_SECS)
            try:
                await self.call("GET", "/api/kernelspecs", seconds)
            except (NotFound, BadGateway) as refusal:
                raise _NotCarriedOut(str(refusal)) from None

    async def _request(self, method: str, path: str, seconds: float, body: Json | None) -> httpx.Response:
        content = None if body is None else jsontext.dump(body)
        send = partial(self._client.request, method, self.url + path, content=content, timeout=seconds)
        for pause in RETRY_PAUSES:
            try:
                if not _may_be_repeated(method, response := await send()):
                    return response
            except httpx.HTTPError as error:
                if not _may_be_repeated(method, error):
                    raise
            await trio.sleep(pause)
        return await send()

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


def _may_be_repeated(method: str, outcome: httpx.Response | httpx.HTTPError) -> bool:
    """A POST is sent again only if it cannot have been carried out."""
    if isinstance(outcome, httpx.HTTPError):
        return method != "POST" or isinstance(outcome, httpx.ConnectError)
    return outcome.status_code in ((503,) if method == "POST" else (502, 503, 504))


def _root_cause(error: BaseException) -> str:
    """httpx's own error may have no words, as for a certificate that fails."""
    if isinstance(error, httpx.TimeoutException):
        return "it did not answer in time"
    cause = error.__cause__ or error.__context__
    return str(error) or (_root_cause(cause) if cause else type(error).__name__)


def _explanation(response: httpx.Response) -> str:
    """Gateways explain in `reason`, in `message`, in both, or in plain text."""
    try:
        body = jsontext.parse_object(response.content, "")
        parts = [body.get("reason"), body.get("message")]
    except BadInput:
        parts = [] if response.text.lstrip().startswith("<") else [response.text]
    words = dict.fromkeys(" ".join(str(part).split()) for part in parts if part)
    return (": ".join(words) or response.reason_phrase)[:500]
