"""Accepts connections and gives them to hypercorn. The only module that knows hypercorn's insides.

It departs from `hypercorn.trio.serve` for these reasons, each of which has a test:

- hypercorn makes its listening socket inheritable, so a host's children would hold the port.
- It shields writes from cancellation, so a client that stops reading would hold up a stop.
- It leaves a connection stuck for good if a response comes before a large body has been read.
- It keeps the descriptor of a client that has left until the keep-alive time is up.
- Its websockets write each frame alone, compress on loopback, hide pongs, and report a clean close
  as a dropped link. So hypercorn vets the handshake, and then the app takes the stream.
"""

import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Any, cast

import trio
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ganymede.actors.runtime import memory
from ganymede.actors.runtime.spawn import contain
from ganymede.http.transport import sigpipe
from ganymede.http.transport.phone_imports import multiprocessing_supplied
from ganymede.http.transport.port import Port
from ganymede.http.transport.strangers import Strangers, descriptor_limit

with multiprocessing_supplied():
    from hypercorn.app_wrappers import ASGIWrapper
    from hypercorn.config import Config as HypercornConfig
    from hypercorn.events import Closed, RawData
    from hypercorn.protocol.ws_stream import WSStream
    from hypercorn.trio.tcp_server import MAX_RECV, TCPServer
    from hypercorn.trio.worker_context import WorkerContext

logger = logging.getLogger(__name__)

STOP_GRACE_SECS = 0.5
UNREAD_BODY_SECS = 1.0
KEEP_ALIVE_SECS = 75.0
LINGER_SECS = 60.0
UNSENT_BYTES = 2**20
HEADERS_LIMIT = 64 * 2**10

_TOO_MANY = (
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n"
    b'{"message": "The server has too many connections. Raise its limit of open files."}'
)

TAKE_STREAM = "ganymede.take_stream"
"""The key, in a websocket's scope, of a function that gives the app the connection's raw stream."""
VOUCH = "ganymede.vouch"
"""The key, in every scope, of the function that the app calls if the request has the token or a login."""


class Listener:
    def __init__(self, port: Port, app: ASGIApp) -> None:
        self._port = port
        self._app = app
        self._config = HypercornConfig()
        self._config.errorlog = logger
        self._config.include_server_header = False
        self._config.keep_alive_timeout = KEEP_ALIVE_SECS
        self._config.h11_max_incomplete_size = HEADERS_LIMIT
        self._context = WorkerContext(None)
        self._accepting = trio.CancelScope()
        self._streams: set[trio.SocketStream] = set()
        self._strangers = Strangers()
        self._can_serve, self._accepts_no_more, self._finished = trio.Event(), trio.Event(), trio.Event()

    async def serve_connections(self) -> None:
        """Apart from `accept`, so that they outlast a fault there."""
        async with trio.open_nursery() as self._connections, trio.open_nursery() as watching:
            watching.start_soon(self._strangers.close_the_overdue)
            self._can_serve.set()
            await self._accepts_no_more.wait()
            watching.cancel_scope.cancel()
        self._finished.set()

    async def accept(self) -> None:
        await self._can_serve.wait()
        with trio.CancelScope() as self._accepting:
            while not self._accepts_no_more.is_set():
                stream = await self._port.accept()
                self._connections.start_soon(self._serve_one, stream)

    async def stop(self) -> None:
        self._accepting.cancel()
        self._port.close()
        self._accepts_no_more.set()
        await self._can_serve.wait()
        await self._context.terminated.set()
        with trio.move_on_after(STOP_GRACE_SECS):
            await self._finished.wait()
        for stream in self._streams:
            stream.socket.close()
        self._connections.cancel_scope.cancel()
        await self._finished.wait()

    async def _serve_one(self, stream: trio.SocketStream) -> None:
        self._streams.add(stream)
        try:
            sigpipe.silence(stream.socket)
            # The system gives the lowest free number, so a high one means that few are left for saving.
            if stream.socket.fileno() >= descriptor_limit() * 7 // 8 and not self._strangers.close_oldest():
                await stream.send_all(_TOO_MANY)
                return
            self._strangers.add(stream)
            if hasattr(socket, "TCP_NOTSENT_LOWAT"):  # trio's 16 KiB makes a large body a great many writes.
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
            await _Connection(self._app, self._config, self._context, stream, self._strangers).run()
        except Exception as error:
            logger.debug("A connection failed: %r", error)
        except BaseException as error:
            contain(error, "A connection")
        finally:
            self._streams.remove(stream)
            self._strangers.remove(stream)
            await trio.aclose_forcefully(stream)


class _Connection(TCPServer):
    def __init__(
        self,
        app: ASGIApp,
        config: HypercornConfig,
        context: WorkerContext,
        stream: trio.SocketStream,
        strangers: Strangers,
    ) -> None:
        super().__init__(ASGIWrapper(cast(Any, self._call_app)), config, context, {}, cast(Any, stream))
        self._app = app
        self._socket_stream = stream
        self._strangers = strangers
        self._bytes_passed = 0
        self._is_taken = self._was_vouched_for = False

    async def _read_data(self) -> None:
        try:
            while data := await self._socket_stream.receive_some(MAX_RECV):
                self._bytes_passed += len(data)
                await self.protocol.handle(RawData(bytes(data)))
                if self._websocket():
                    return  # The app answers, and the connection ends when the app does.
            await self.protocol.handle(RawData(b""))
        except (trio.ClosedResourceError, trio.BrokenResourceError):
            pass
        await self.protocol.handle(Closed())
        await self.idle_task.stop()

    def _websocket(self) -> WSStream | None:
        stream = getattr(self.protocol.protocol, "stream", None)
        return stream if isinstance(stream, WSStream) else None

    def _take_stream(self) -> trio.SocketStream | None:
        if not (websocket := self._websocket()):
            return None
        websocket.closed = self._is_taken = True
        return self._socket_stream

    async def _call_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_vouched_for = False

        def vouch() -> None:
            nonlocal is_vouched_for
            is_vouched_for = self._was_vouched_for = True
            self._strangers.remove(self._socket_stream)

        def note_progress() -> None:
            # A proxy sends everyone's requests down one connection. With HTTP/2 they are under way at once.
            if not (is_vouched_for or (self._was_vouched_for and scope["http_version"] == "2")):
                self._strangers.add(self._socket_stream)

        async def watched_send(event: Message) -> None:
            note_progress()
            self._bytes_passed += len(event.get("body", b""))
            await send(event)

        scope[VOUCH] = vouch
        note_progress()
        try:
            await self._answer(scope, receive, watched_send)
        finally:
            memory.note_released(self._bytes_passed)
            self._bytes_passed = 0

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._app(scope | {TAKE_STREAM: self._take_stream}, receive, send)  # type: ignore[operator]
            if self._is_taken:
                await self._linger()
        elif any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"]):
            body = _Body(receive, send, self._task_group.spawn)
            await self._app(scope, body.receive, body.send)
        else:
            await self._app(scope, receive, send)

    async def _linger(self) -> None:
        """A closed socket answers a late pong with a reset, which discards what is still on its way out."""
        with (
            trio.move_on_after(LINGER_SECS),
            contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError),
        ):
            await self._socket_stream.send_eof()
            while await self._socket_stream.receive_some(MAX_RECV):
                pass


class _Body:
    """Discards what the app leaves unread of a request."""

    def __init__(
        self, receive: Receive, send: Send, spawn: Callable[[Callable[[], Awaitable[None]]], None]
    ) -> None:
        self._receive = receive
        self._send = send
        self._spawn = spawn
        self._is_read = False

    async def receive(self) -> Message:
        event = await self._receive()
        self._is_read = not event.get("more_body")
        return event

    async def send(self, event: Message) -> None:
        if event["type"] == "http.response.start" and not self._is_read:
            if event["status"] != 413:  # Many clients cannot read an answer until they have sent all.
                with trio.move_on_after(UNREAD_BODY_SECS):
                    await self._discard()
            if not self._is_read:  # hypercorn will close it, and the client must not send more down it.
                event["headers"] = [*event["headers"], (b"connection", b"close")]
            self._spawn(self._discard)
        await self._send(event)

    async def _discard(self) -> None:
        while not self._is_read:
            await self.receive()
