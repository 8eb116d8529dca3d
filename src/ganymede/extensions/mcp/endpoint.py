"""The tools over HTTP, at /mcp."""

import secrets
from collections.abc import Callable

import trio
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from ganymede.errors import BadInput
from ganymede.extensions.mcp.tools import build_server
from ganymede.http.routing import json_response, read_body
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

BODY_LIMIT = 64 * 2**20
SESSION_HEADER = "mcp-session-id"
REQUEST_CANCELLED = -32800


class McpEndpoint:
    def __init__(self, server_url: Callable[[], str]) -> None:
        server = build_server(server_url)
        # The server's own gate has checked the token, Host and Origin, by its own settings.
        already_checked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        server.streamable_http_app(
            json_response=True,
            stateless_http=True,
            transport_security=already_checked,
            max_request_body_size=BODY_LIMIT,
        )
        self._manager = server.session_manager
        self._manager.json_cancel_on_disconnect = True
        self._calls: dict[tuple[str | None, str], trio.CancelScope] = {}
        self._is_ready = trio.Event()
        self.route = Route("/mcp", self, methods=["POST"])

    async def live(self) -> None:
        async with self._manager.run():
            self._is_ready.set()
            await trio.sleep_forever()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Before the protocol of 2026, a cancel is a request of its own, which names another by its id.

        The SDK would need sessions for that, and they expire. So a session here is only a name for a client.
        """
        await self._is_ready.wait()
        request = Request(scope, receive)
        unread: list[Message] = [
            {"type": "http.request", "body": (body := await read_body(request, BODY_LIMIT))}
        ]
        message, session = _envelope(body), request.headers.get(SESSION_HEADER)
        method, params = message.get("method"), message.get("params")
        if method == "notifications/cancelled" and isinstance(params, dict):
            self._calls.get((session, repr(params.get("requestId"))), trio.CancelScope()).cancel()

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def name_the_client(event: Message) -> None:
            if method == "initialize" and event["type"] == "http.response.start":
                event["headers"] = [
                    *event["headers"],
                    (SESSION_HEADER.encode(), secrets.token_hex(16).encode()),
                ]
            await send(event)

        with trio.CancelScope() as call:
            if session and method == "tools/call":
                self._calls[session, repr(message.get("id"))] = call
            try:
                await self._manager.handle_request(scope, replay, name_the_client)
            finally:
                self._calls.pop((session, repr(message.get("id"))), None)
        if call.cancelled_caught:
            error = {"code": REQUEST_CANCELLED, "message": "The call was cancelled."}
            await json_response({"jsonrpc": "2.0", "id": message.get("id"), "error": error})(
                scope, replay, send
            )


def _envelope(body: bytes) -> Json:
    try:
        return jsontext.parse_object(body, "")
    except BadInput:
        return {}  # The SDK says what is wrong with it.
