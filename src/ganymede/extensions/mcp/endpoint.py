"""The tools over HTTP, at /mcp."""

import trio
from mcp.server.transport_security import TransportSecuritySettings
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ganymede.extensions.mcp.tools import build_server

BODY_LIMIT = 64 * 2**20


class McpEndpoint:
    def __init__(self, server_url: str) -> None:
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
        self._is_ready = trio.Event()
        self.route = Route("/mcp", self, methods=["POST"])

    async def live(self) -> None:
        async with self._manager.run():
            self._is_ready.set()
            await trio.sleep_forever()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._is_ready.wait()
        await self._manager.handle_request(scope, receive, send)
