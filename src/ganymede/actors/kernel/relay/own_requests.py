"""The server's own requests to one run: is it ready, interrupt, shut down."""

import contextlib

from ganymede.actors.kernel.relay.server_messages import ServerMessages
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message
from ganymede.protocol.recent_ids import RecentIds
from ganymede.seams import CannotSend, Transport


class OwnRequests:
    def __init__(self, server_messages: ServerMessages) -> None:
        self._server_messages = server_messages
        self._probes = RecentIds()
        self._farewell_id: str | None = None
        self.kernel_info: Json | None = None

    def begin_run(self) -> None:
        self._probes = RecentIds()
        self._farewell_id = self.kernel_info = None

    def probe(self, transport: Transport) -> None:
        self._probes.add(self._ask(transport, "shell", "kernel_info_request", {}))

    def interrupt(self, transport: Transport) -> None:
        self._ask(transport, "control", "interrupt_request", {})

    def ask_to_exit(self, transport: Transport, restart: bool) -> None:
        self._farewell_id = self._ask(transport, "control", "shutdown_request", {"restart": restart})

    def await_answer_to(self, shutdown_request: Message) -> None:
        self._farewell_id = shutdown_request.msg_id

    def hear(self, message: Message) -> None:
        if message.msg_type == "kernel_info_reply" and message.parent_id in self._probes.ids:
            self.kernel_info = message.read_content()
            self._server_messages.kernel_session = message.session

    def is_farewell(self, message: Message) -> bool:
        return message.parent_id == self._farewell_id and message.channel != "iopub"

    def _ask(self, transport: Transport, channel: str, msg_type: str, content: Json) -> str:
        request = self._server_messages.request(channel, msg_type, content)
        with contextlib.suppress(CannotSend):  # A deadline follows each request that matters.
            transport.send(request)
        return request.msg_id
