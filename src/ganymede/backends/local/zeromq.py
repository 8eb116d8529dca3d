"""Signed messages to and from a kernel process."""

import hashlib
import hmac
import selectors
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager

import trio
import zmq

from ganymede.backends.local.intake import MESSAGE_OVERHEAD, Intake
from ganymede.backends.local.process import KernelProcess
from ganymede.errors import BadInput
from ganymede.protocol.message import LARGE_PART_BYTES, SIZE_LIMIT, TO_KERNEL, Buffer, Message, from_parts
from ganymede.seams import CannotSend, Dropped, RunEnded, Transport

PULL_MESSAGES = 256
BATCH_MESSAGES = 64
BATCH_BYTES = 256 * 2**10
HIGH_WATER_MARK = 200_000
SEND_QUEUE_MESSAGES = 20_000
FLOOD_AFTER_OUTPUTS = 64
FLOOD_GATHERING_SECS = 0.003
RECONNECT_MS = 4
LAST_MESSAGES_SECS = 0.01

_DELIMITER = b"<IDS|MSG>"
# Plain numbers, and the binding's own methods: pyzmq's enums and wrappers cost more than the calls.
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_NOW, _NOW_WITH_MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_send: Callable[..., object] = zmq.backend.Socket.send
_get = zmq.backend.Socket.get

Socket = zmq.Socket[bytes]


class ZeroMQ:
    def __init__(self) -> None:
        self._context = zmq.Context[Socket]()
        self._context.set(zmq.MAX_SOCKETS, min(16_384, int(self._context.get(zmq.SOCKET_LIMIT))))

    @asynccontextmanager
    async def connect(self, process: KernelProcess) -> AsyncIterator[Transport]:
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            sockets = {}
            for channel in ("iopub", *TO_KERNEL):
                socket = stack.enter_context(
                    self._context.socket(zmq.SUB if channel == "iopub" else zmq.DEALER)
                )
                _configure(socket, process.launch.run_id)
                if keys := process.connection.curve_keys:
                    socket.curve_serverkey = keys[0]
                    socket.curve_publickey, socket.curve_secretkey = keys
                socket.connect(process.connection.address(channel))
                selector.register(socket.fileno(), selectors.EVENT_READ)
                sockets[channel] = socket
            yield ZeroMQTransport(process, sockets, selector.fileno())

    def close(self) -> None:
        self._context.destroy(linger=0)


def _configure(socket: Socket, identity: str) -> None:
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.RECONNECT_IVL, RECONNECT_MS)
    socket.set(zmq.RCVHWM, HIGH_WATER_MARK)
    if socket.type == zmq.SUB:
        socket.subscribe(b"")
    else:
        socket.set(zmq.SNDHWM, SEND_QUEUE_MESSAGES)
        socket.set(zmq.IDENTITY, identity.encode())  # A kernel asks for input on stdin by its shell identity.


class ZeroMQTransport:
    """A kernel's publisher drops in silence once we push back, so we read ahead of parsing instead.

    What is read ahead is bounded, and what is dropped at that bound is counted.
    """

    def __init__(self, process: KernelProcess, sockets: dict[str, Socket], any_socket_fd: int) -> None:
        self._process = process
        self._sockets = sockets
        self._any_socket_fd = any_socket_fd
        self._signer = hmac.new(process.connection.key.encode(), digestmod=hashlib.sha256)
        self._intake = Intake()
        self._pulled_without_pause = 0
        self._outputs_in_a_row = 0
        self._waiting = trio.CancelScope()
        self.hears_iopub = False
        process.on_ending = self._wake

    def send(self, message: Message) -> bool:
        socket = self._sockets[message.channel]
        if self._process.has_exited or socket.closed:
            return False
        self._outputs_in_a_row = 0
        parts = [message.header, message.parent_header, message.metadata, message.content]
        frames = [_DELIMITER, self._sign(parts), *parts, *message.buffers]
        try:
            for frame in frames[:-1]:
                _send(socket, frame, _NOW_WITH_MORE, len(frame) < LARGE_PART_BYTES)
            _send(socket, frames[-1], _NOW, len(frames[-1]) < LARGE_PART_BYTES)
        except zmq.Again:
            raise CannotSend(f"The kernel has {SEND_QUEUE_MESSAGES} messages that it has not read.") from None
        # The descriptor is edge-triggered, and a send can swallow the edge of an arriving reply.
        if _is_readable(socket):
            self._wake()
        return True

    async def receive(self) -> list[Message | Dropped]:
        if self._outputs_in_a_row > FLOOD_AFTER_OUTPUTS and not self._intake:
            await trio.sleep(FLOOD_GATHERING_SECS)  # A turn of the loop costs as much as ten messages.
        self._pull()
        if self._intake:
            await trio.lowlevel.checkpoint()
        while not self._intake:
            ending = self._process.ending
            # What a process sent last may still be on its way through ZeroMQ's own thread.
            self._waiting = trio.move_on_after(LAST_MESSAGES_SECS) if ending else trio.CancelScope()
            with self._waiting:
                await trio.lowlevel.wait_readable(self._any_socket_fd)
            self._pull()
            if ending and self._waiting.cancelled_caught and not self._intake:
                raise RunEnded(ending)
        return self._read_batch()

    def _wake(self) -> None:
        self._waiting.cancel()

    def _pull(self) -> None:
        for channel, socket in self._sockets.items():
            pulled = 0
            while pulled < PULL_MESSAGES and _is_readable(socket):
                frame = socket.recv(_NOW, False)
                frames: list[Buffer] = [frame.bytes]
                while frame.more:
                    frame = socket.recv(_NOW, False)
                    frames.append(frame.bytes if len(frame) < LARGE_PART_BYTES else frame.buffer)
                self._intake.add(channel, frames)
                pulled += 1
            if channel == "iopub":
                self._watch_for_overflow(pulled)

    def _watch_for_overflow(self, pulled: int) -> None:
        """The kernel can have dropped something only if ZeroMQ's own queue was full."""
        self._pulled_without_pause = self._pulled_without_pause + pulled if pulled == PULL_MESSAGES else 0
        if self._pulled_without_pause >= HIGH_WATER_MARK:
            self._pulled_without_pause = 0
            self._intake.note_unknown_gap()

    def _read_batch(self) -> list[Message | Dropped]:
        batch: list[Message | Dropped] = []
        taken = 0
        while self._intake and len(batch) < BATCH_MESSAGES and taken < BATCH_BYTES:
            if isinstance(entry := self._intake.take(), Dropped):
                batch.append(entry)
                continue
            channel, frames, size = entry
            taken += size
            try:
                batch.append(self._read(channel, frames, size))
            except BadInput as error:
                self._process.launch.log("lifecycle", f"Dropped a message on {channel}: {error}")
                if size > SIZE_LIMIT:
                    batch.append(Dropped(1, f"it was over {SIZE_LIMIT >> 20} MiB"))
        return batch

    def _read(self, channel: str, frames: list[Buffer], size: int) -> Message:
        if size > SIZE_LIMIT + MESSAGE_OVERHEAD:
            raise BadInput(f"it is over {SIZE_LIMIT >> 20} MiB")
        if _DELIMITER not in frames[:-1]:
            raise BadInput("it is not a Jupyter message")
        start = frames.index(_DELIMITER) + 2
        if not hmac.compare_digest(frames[start - 1], self._sign(frames[start : start + 4])):
            raise BadInput("its signature is wrong")
        if channel == "iopub":
            self.hears_iopub = self._process.has_spoken = True
            self._outputs_in_a_row += 1
        else:
            self._outputs_in_a_row = 0
        return from_parts(channel, frames[start:])

    def _sign(self, parts: Sequence[Buffer]) -> bytes:
        signer = self._signer.copy()
        signer.update(b"".join(parts[:-1]))
        signer.update(parts[-1] if parts else b"")
        return signer.hexdigest().encode()


def _is_readable(socket: Socket) -> bool:
    events: int = _get(socket, _EVENTS)  # type: ignore[assignment]
    return bool(events & _READABLE)
