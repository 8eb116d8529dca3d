"""A client's websocket to a kernel.

Each ping carries a position in the client's backlog, so its pong tells how far the client has read.
"""

import struct
from collections.abc import Sequence

import trio
from starlette.requests import HTTPConnection
from wsproto.events import Pong
from wsproto.frame_protocol import CloseReason

from ganymede.actors.kernel.handle import KernelHandle, Reader, Superseded
from ganymede.errors import BadInput
from ganymede.http.context import Context
from ganymede.http.routing import Routes
from ganymede.http.transport.websocket import BINARY, PING, TEXT, SocketClosed, WebSocket, accept
from ganymede.protocol.framing import Framing, choose_framing
from ganymede.protocol.message import TO_KERNEL, Buffer, Message

PING_AFTER_WRITE_SECS = 0.05
PAUSE_AFTER_RESTARTING_SECS = 1.0

_POSITION = struct.Struct("!Q")

routes = Routes()


@routes.websocket("/api/kernels/{kernel_id}/channels")
async def channels(context: Context, request: HTTPConnection) -> None:
    kernel = await context.actors.kernels.find(request.path_params["kernel_id"])
    framing = choose_framing(request.scope["subprotocols"])
    session_id = request.query_params.get("session_id")
    client = session_id or context.author.new_id()
    async with (
        kernel.attach(client, may_return=bool(session_id)) as reader,
        accept(request, framing.subprotocol) as socket,
    ):
        await KernelSocket(kernel, client, reader, socket, framing).serve()


class KernelSocket:
    def __init__(
        self, kernel: KernelHandle, client: str, reader: Reader, socket: WebSocket, framing: Framing
    ) -> None:
        self._kernel = kernel
        self._client = client
        self._reader = reader
        self._socket = socket
        self._framing = framing
        self._written = self._ponged = reader.position
        self._ping_is_due = False
        self._pause = trio.CancelScope()

    async def serve(self) -> None:
        self._socket.tasks.start_soon(self._deliver)
        try:
            while True:
                await self._hear(await self._socket.receive())
        except SocketClosed as closed:
            if closed.is_clean:
                # Now, as the client may return without waiting; and again, for a write under way.
                self._reader.confirm(self._written)
                await self._socket.close()
                self._reader.confirm(self._written)

    async def _hear(self, received: bytes | str | Pong) -> None:
        if isinstance(received, Pong):
            if len(received.payload) == _POSITION.size:
                (self._ponged,) = _POSITION.unpack(received.payload)
                self._reader.confirm(self._ponged)
            return
        try:
            message = self._framing.decode(received)
            if message.channel not in TO_KERNEL:
                raise BadInput(f"a client cannot send on {message.channel!r}")
        except BadInput as error:
            await self._socket.fail(CloseReason.INVALID_FRAME_PAYLOAD_DATA, str(error))
        if self._ponged == self._reader.position:
            self._pause.cancel()
        await self._kernel.submit(self._client, message)

    async def _deliver(self) -> None:
        try:
            while batch := await self._reader.take(pause_after=_is_restarting):
                if _is_restarting(batch[-1]):
                    await self._write_restarting(batch)
                else:
                    await self._write(self._frames(batch))
        except Superseded:
            await self._socket.close(reason="Another connection has this session_id.")
        else:
            await self._socket.close(CloseReason.GOING_AWAY, "The kernel is dead.")

    async def _write_restarting(self, batch: list[Message]) -> None:
        """JupyterLab closes its socket on reading this status, and would miss whatever followed.

        So we pause, until a client shows that it is staying by speaking after it has read the status.
        The ping goes just ahead of the status, since a client that leaves would not answer one behind.
        """
        *earlier, status = self._frames(batch)
        self._pause = trio.CancelScope()
        await self._write([*earlier, (PING, [_POSITION.pack(self._reader.position)]), status])
        with self._pause:
            await trio.sleep(PAUSE_AFTER_RESTARTING_SECS)

    def _frames(self, batch: list[Message]) -> list[tuple[int, Sequence[Buffer]]]:
        return [
            (TEXT if is_text else BINARY, payload) for is_text, payload in map(self._framing.encode, batch)
        ]

    async def _write(self, frames: list[tuple[int, Sequence[Buffer]]]) -> None:
        await self._socket.send(frames)
        self._written = self._reader.position
        if not self._ping_is_due:
            self._ping_is_due = True
            self._socket.tasks.start_soon(self._ping_soon)

    async def _ping_soon(self) -> None:
        await trio.sleep(PING_AFTER_WRITE_SECS)
        self._ping_is_due = False
        await self._socket.send([(PING, [_POSITION.pack(self._written)])])


def _is_restarting(message: Message) -> bool:
    return (
        message.msg_type == "status"
        and not message.parent_id
        and message.read_content().get("execution_state") == "restarting"
    )
