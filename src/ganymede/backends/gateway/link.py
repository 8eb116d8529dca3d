"""The websocket to one remote kernel. It is reopened when it drops, and holds what is sent meanwhile."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from trio.lowlevel import ParkingLot
from trio_websocket import ConnectionClosed, HandshakeError, WebSocketConnection

from ganymede.backends.gateway.api import REQUEST_SECS, GatewayApi
from ganymede.errors import BadGateway, BadInput, NotFound
from ganymede.protocol.framing import Framing, choose_framing
from ganymede.protocol.message import FROM_KERNEL, SIZE_LIMIT, Author, Message
from ganymede.protocol.recent_ids import RecentIds
from ganymede.seams import CannotSend, Dropped

FIRST_RETRY_SECS = 0.1
LONGEST_RETRY_SECS = 3.0
CHECK_EVERY_SECS = 5.0
ANSWER_SECS = 15.0
OUTBOX_LIMIT = 2 * SIZE_LIMIT
MESSAGE_OVERHEAD = 600

_DROPS = (OSError, HandshakeError, ConnectionClosed, trio.TooSlowError, trio.BrokenResourceError)


class Link:
    def __init__(
        self,
        api: GatewayApi,
        remote_id: str,
        author: Author,
        deliver: Callable[[Message | Dropped], Awaitable[None]],
        log: Callable[[str], None],
        replay_secs: float,
    ) -> None:
        """After a break of up to `replay_secs`, the gateway is known to replay all that we missed."""
        self._replay_secs = replay_secs
        self._answered_at = trio.current_time()
        self._api = api
        self._remote_id = remote_id
        self._author = author
        self._deliver = deliver
        self._log = log
        self._session_id = author.new_id()
        self._outbox: deque[Message | None] = deque()
        """None is an interrupt, which must not overtake the request that it is meant for."""
        self._outbox_bytes = 0
        self._waiting = ParkingLot()
        self._unanswered: dict[str, Message] = {}
        self._seen = RecentIds()
        self._is_replaying = False
        self._is_reachable = True
        self._handshake = trio.CancelScope()
        self._roll_call: tuple[str, list[str]] | None = None
        self._problem: str | None = None

    def send(self, message: Message | None) -> None:
        size = _size_of(message)
        if self._outbox_bytes + size > OUTBOX_LIMIT:
            raise CannotSend(f"{OUTBOX_LIMIT >> 20} MiB are waiting for the link to the gateway.")
        self._outbox.append(message)
        self._outbox_bytes += size
        self._waiting.unpark()

    def forget_requests(self) -> None:
        """Their run has ended, and they have been answered for it."""
        self._outbox.clear()
        self._unanswered.clear()
        self._outbox_bytes = 0

    async def keep_open(self) -> None:
        """Returns when the gateway no longer has the kernel."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._reconnect_for_ever, nursery.cancel_scope)
            # A gateway that deletes a kernel may leave its socket open.
            while await self._kernel_exists():
                await trio.sleep(CHECK_EVERY_SECS)
            nursery.cancel_scope.cancel()

    async def _kernel_exists(self) -> bool:
        try:
            await self._api.fetch_kernel("GET", self._remote_id, REQUEST_SECS)
        except NotFound:
            return False
        except BadGateway as refusal:
            self._is_reachable = False
            self._handshake.cancel()
            self._report(str(refusal))
        else:
            self._is_reachable = True
        return True

    async def _reconnect_for_ever(self, whole_link: trio.CancelScope) -> None:
        delay = FIRST_RETRY_SECS
        while True:
            try:
                if self._is_reachable:  # A handshake that is cut off fails only when its time is up.
                    with trio.CancelScope() as self._handshake:
                        async with self._api.channels(self._remote_id, self._session_id) as socket:
                            delay, self._handshake = FIRST_RETRY_SECS, trio.CancelScope()
                            await self._converse(socket)
            except* _DROPS:
                pass
            if not await self._kernel_exists():
                whole_link.cancel()
            self._report(
                "The link to the gateway dropped. Requests are held until it is back.", only_if_first=True
            )
            await trio.sleep(delay)
            delay = min(2 * delay, LONGEST_RETRY_SECS)

    def _report(self, problem: str, only_if_first: bool = False) -> None:
        if problem != self._problem and not (only_if_first and self._problem):
            self._problem = problem
            self._log(problem)

    async def _converse(self, socket: WebSocketConnection) -> None:
        if self._problem:
            self._log("The link to the gateway is back.")
            self._problem = None
        self._is_replaying = True
        is_running = any(request.msg_type == "execute_request" for request in self._unanswered.values())
        if is_running and trio.current_time() >= self._answered_at + self._replay_secs:
            await self._deliver(Dropped(None, "the link to the gateway was down"))
        if self._unanswered:
            call = self._author.write("shell", "kernel_info_request", {}, session=self._session_id)
            self._roll_call = call.msg_id, list(self._unanswered)
            self._outbox.appendleft(call)
            self._outbox_bytes += _size_of(call)
        framing = choose_framing([socket.subprotocol])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, socket, framing)
            with suppress(ConnectionClosed):
                while True:
                    await self._hear(await socket.get_message(), framing)
            nursery.cancel_scope.cancel()

    async def _write(self, socket: WebSocketConnection, framing: Framing) -> None:
        while True:
            with trio.move_on_after(CHECK_EVERY_SECS):
                while not self._outbox:
                    await self._waiting.park()
            # What goes into a dead link is gone, and cannot safely be sent again. So we knock first.
            with trio.fail_after(ANSWER_SECS + self._outbox_bytes / 2**17):
                await socket.ping()
            self._answered_at = trio.current_time()
            while self._outbox:
                message = self._outbox.popleft()
                self._outbox_bytes -= _size_of(message)
                if message is None:
                    await self._interrupt()
                    continue
                if (
                    message.is_request
                    and message.channel == "shell"
                    and b'"subshell_id":"' not in message.header.replace(b" ", b"")
                ):
                    self._unanswered[message.msg_id] = message
                is_text, pieces = framing.encode(message)
                payload = b"".join(pieces)
                await socket.send_message(payload.decode() if is_text else payload)

    async def _interrupt(self) -> None:
        try:
            await self._api.fetch_kernel(
                "POST", self._remote_id, REQUEST_SECS, "/interrupt", outage_secs=REQUEST_SECS
            )
        except (BadGateway, NotFound) as refusal:
            self._log(f"The interrupt failed. {refusal}")

    async def _hear(self, frame: bytes | str, framing: Framing) -> None:
        try:
            message = framing.decode(frame)
            if message.channel not in FROM_KERNEL:
                raise BadInput(f"there is no channel {message.channel!r}")
        except BadInput as error:
            self._log(f"Dropped a message from the gateway: {error}")
            return
        if self._is_replaying and message.msg_id in self._seen.ids:
            return
        self._is_replaying &= message.msg_type == "status"  # A gateway may greet us before it replays.
        self._seen.add(message.msg_id)
        if message.channel == "shell":
            self._unanswered.pop(message.parent_id, None)
        if not self._roll_call or message.parent_id != self._roll_call[0]:
            await self._deliver(message)
        elif message.channel == "shell":
            await self._answer_the_missing(self._roll_call[1], message.session)

    async def _answer_the_missing(self, request_ids: list[str], session: str) -> None:
        """Shell is a queue, so a request from before the drop that is still unanswered never will be."""
        text = "The link to the gateway dropped, and this request or its reply was lost. It may have run."
        error = {"ename": "LinkDropped", "evalue": text, "traceback": [text]}
        for request in filter(None, (self._unanswered.pop(request_id, None) for request_id in request_ids)):
            reply_type = request.msg_type.removesuffix("request") + "reply"
            for channel, msg_type, content in (
                ("iopub", "error", error),
                ("shell", reply_type, error | {"status": "error"}),
            ):
                await self._deliver(
                    self._author.write(channel, msg_type, content, session=session, parent=request)
                )


def _size_of(message: Message | None) -> int:
    return MESSAGE_OVERHEAD + (message.size if message else 0)
