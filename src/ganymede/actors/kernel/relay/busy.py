"""Whether a run is working, judged so that a missing idle cannot leave it busy for good."""

from ganymede.actors.kernel.relay.requests import Request
from ganymede.actors.kernel.relay.server_messages import ServerMessages
from ganymede.protocol.message import Message

_COMM_TYPES = ("comm_open", "comm_msg", "comm_close")


class Busy:
    """A request is work from its busy until its reply or its idle.

    A comm message has no reply. So if its idle is long in coming, we queue a request of our own behind
    it: whether the kernel is slow or forgetful, the answer to that comes only once it is done.
    """

    def __init__(self) -> None:
        self._requests: set[Request] = set()
        self._comm_busy: Message | None = None
        self._checked: Message | None = None
        self.check_id: str | None = None

    @property
    def is_working(self) -> bool:
        return bool(self._requests) or self._comm_busy is not None

    @property
    def needs_check(self) -> bool:
        return self._comm_busy is not None and self._checked is None

    def begin(self, request: Request) -> None:
        if request.is_work and not request.is_replied and not request.is_idle:
            self._requests.add(request)

    def end(self, request: Request) -> None:
        self._requests.discard(request)

    def note_other_status(self, status: Message, is_busy: bool) -> None:
        if status.parent_type in _COMM_TYPES:
            self._comm_busy = status if is_busy else None

    def write_check(self, server_messages: ServerMessages) -> Message:
        assert self._comm_busy
        subshell_id = self._comm_busy.read_parent_header().get("subshell_id")
        check = server_messages.request("shell", "kernel_info_request", {}, subshell_id)
        self._checked, self.check_id = self._comm_busy, check.msg_id
        return check

    def finish_check(self) -> None:
        if self._comm_busy is self._checked:
            self._comm_busy = None
        self._checked = None
