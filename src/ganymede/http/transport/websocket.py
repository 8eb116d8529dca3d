"""A websocket on a connection's raw stream, with batched writes and pongs that can be seen."""

import contextlib
import io
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import groupby
from typing import NoReturn

import trio
from starlette.requests import HTTPConnection
from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.frame_protocol import CloseReason, Opcode
from wsproto.utilities import generate_accept_token

from ganymede.actors.runtime.memory import note_released
from ganymede.errors import BadInput
from ganymede.http.transport.listener import TAKE_STREAM
from ganymede.protocol.message import SIZE_LIMIT, Buffer

PING_EVERY_SECS = 30.0
SILENCE_LIMIT_SECS = 90.0
CLOSE_SECS = 20.0
LOGOUT_SECS = 0.5
READ_BYTES = 64 * 2**10
WRITE_BYTES = 2**20

LOGIN_ENDS = "ganymede.login_ends"
"""The key, in the scope of a browser's websocket, of a function that returns when its login has ended."""

TEXT, BINARY, PING = int(Opcode.TEXT), int(Opcode.BINARY), int(Opcode.PING)
Frames = Iterable[tuple[int, Sequence[Buffer]]]
"""Each payload is in pieces, so that a large one need not be copied."""


class SocketClosed(Exception):
    def __init__(self, is_clean: bool = False) -> None:
        self.is_clean = is_clean
        """The client sent a close frame."""


@asynccontextmanager
async def accept(request: HTTPConnection, subprotocol: str | None = None) -> AsyncIterator["WebSocket"]:
    """The block ends quietly when the socket closes, or when its client has long been silent."""
    if not (stream := request.scope[TAKE_STREAM]()):
        raise BadInput("Websockets need HTTP/1.1.")
    lines = [
        b"HTTP/1.1 101 Switching Protocols",
        b"upgrade: websocket",
        b"connection: Upgrade",
        b"sec-websocket-accept: "
        + generate_accept_token(request.headers["sec-websocket-key"].encode("latin-1")),
        *([b"sec-websocket-protocol: " + subprotocol.encode()] if subprotocol else []),
    ]
    with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # The first read will say.
        await stream.send_all(b"\r\n".join(lines) + b"\r\n\r\n")
    socket = WebSocket(stream)
    try:
        async with trio.open_nursery() as socket.tasks:
            socket.tasks.start_soon(socket.keep_alive)
            if login_ends := request.scope.get(LOGIN_ENDS):
                socket.tasks.start_soon(socket.close_after, login_ends)
            yield socket
            socket.tasks.cancel_scope.cancel()
    except* SocketClosed:
        pass
    finally:
        note_released(socket.bytes_passed)


class WebSocket:
    tasks: trio.Nursery
    """Cancelled when the socket is done with."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._parser = Connection(ConnectionType.SERVER)
        self._events: Iterator[events.Event] = iter(())
        self._writing = trio.StrictFIFOLock()
        self._pong: bytes | None = None
        self._can_write = True
        self.bytes_passed = 0
        self._peer_has_closed = False
        self._alive_at = trio.current_time()

    async def receive(self) -> bytes | str | events.Pong:
        """Only one task may call this. It must be called for the client's pings and close to be seen."""
        so_far = io.BytesIO()  # It gives up its bytes without a copy.
        while True:
            match event := await self._next_event():
                case events.Message():
                    so_far.write(event.data.encode() if isinstance(event.data, str) else event.data)
                    if max(so_far.tell(), self._declared_size()) > SIZE_LIMIT:
                        await self.fail(CloseReason.MESSAGE_TOO_BIG, f"The limit is {SIZE_LIMIT >> 20} MiB.")
                    if event.message_finished:
                        whole = so_far.getvalue()
                        return whole.decode() if isinstance(event, events.TextMessage) else whole
                case events.Pong() if not so_far.tell():
                    return event
                case events.Ping():
                    # Only the latest ping need be answered, and reading must not wait for writing.
                    is_scheduled, self._pong = self._pong is not None, bytes(event.payload)
                    if not is_scheduled:
                        self.tasks.start_soon(self._answer_ping)
                case events.CloseConnection():
                    # wsproto reports a broken frame as a close too, but stays open.
                    if self._parser.state is ConnectionState.OPEN:
                        await self.fail(event.code, event.reason or "")
                    self._peer_has_closed = True
                    raise SocketClosed(is_clean=True)

    async def ignore_incoming(self) -> None:
        try:
            while True:
                await self.receive()
        except SocketClosed:
            await self.close()
            raise

    async def send(self, frames: Frames) -> None:
        """In one write, unless they are large. Cancelled midway, it leaves the socket unusable."""
        await self._write([piece for opcode, payload in frames for piece in _frame(opcode, *payload)])

    async def close(self, code: int = CloseReason.NORMAL_CLOSURE, reason: str = "") -> None:
        """Sends the close frame, after any write under way. Whoever is receiving sees the answer."""
        payload = struct.pack("!H", code) + reason.encode("ascii", "replace")[:123]
        self._end_soon()
        await self._write(_frame(Opcode.CLOSE, payload), is_last=True)

    async def fail(self, code: int, reason: str) -> NoReturn:
        """For the receiving task, which will read no further."""
        await self.close(code, reason)
        raise SocketClosed

    async def keep_alive(self) -> None:
        while True:
            await trio.sleep(PING_EVERY_SECS)
            if trio.current_time() - self._alive_at >= SILENCE_LIMIT_SECS:
                raise SocketClosed
            if not self._writing.locked():
                self.tasks.start_soon(self.send, [(PING, ())])

    async def close_after(self, login_ends: Callable[[], Awaitable[None]]) -> None:
        await login_ends()
        with trio.move_on_after(LOGOUT_SECS):
            await self.close(CloseReason.POLICY_VIOLATION, "The login has ended.")
        raise SocketClosed

    def _declared_size(self) -> int:
        """Of the frame under way, so that one too large is refused at its start. wsproto does not say."""
        header = self._parser._proto._frame_decoder.header
        return header.payload_len if header else 0

    async def _answer_ping(self) -> None:
        while (payload := self._pong) is not None:
            await self._write(_frame(Opcode.PONG, payload))
            if self._pong is payload:
                self._pong = None

    async def _next_event(self) -> events.Event:
        while not (event := next(self._events, None)):
            try:
                data = await self._stream.receive_some(READ_BYTES)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                data = b""
            if not data:
                raise SocketClosed
            self._alive_at = trio.current_time()
            self.bytes_passed += len(data)
            self._parser.receive_data(bytes(data))
            self._events = self._parser.events()
        return event

    async def _write(self, pieces: Sequence[Buffer], is_last: bool = False) -> None:
        try:
            self._writing.acquire_nowait()  # Spares a trip through the scheduler.
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            is_open = self._can_write and (is_last or not self._peer_has_closed)
            if is_open:
                self._can_write = False
                await self._write_all(pieces)
                self._can_write = not is_last
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            is_open = False
        finally:
            self._writing.release()
        if not is_open and not is_last:
            # The receiving task may yet find a close frame, so it is the one to end the socket.
            self._end_soon()
            await trio.sleep_forever()

    def _end_soon(self) -> None:
        scope = self.tasks.cancel_scope
        scope.deadline = min(scope.deadline, trio.current_time() + CLOSE_SECS)

    async def _write_all(self, pieces: Sequence[Buffer]) -> None:
        self.bytes_passed += (size := sum(map(len, pieces)))
        if size <= WRITE_BYTES:
            await self._stream.send_all(b"".join(pieces))
            return
        for is_large, run in groupby(pieces, lambda piece: len(piece) > READ_BYTES):
            for data in run if is_large else [b"".join(run)]:
                for start in range(0, len(data), WRITE_BYTES):
                    await self._stream.send_all(memoryview(data)[start : start + WRITE_BYTES])
                    # No ping can get through while a large message does.
                    self._alive_at = trio.current_time()


def _frame(opcode: int, *payload: Buffer) -> Sequence[Buffer]:
    """A server's frames are not masked, so this is all there is to them."""
    size = sum(map(len, payload))
    if size < 126:
        return struct.pack("!BB", 0x80 | opcode, size), *payload
    if size < 2**16:
        return struct.pack("!BBH", 0x80 | opcode, 126, size), *payload
    return struct.pack("!BBQ", 0x80 | opcode, 127, size), *payload
