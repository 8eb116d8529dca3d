"""The book of a kernel's requests: held for a run, sent to one, or answered."""

from collections import Counter, deque

from attrs import define, frozen

from ganymede.protocol.message import SIZE_LIMIT, Message
from ganymede.protocol.recent_ids import RecentIds

REQUESTS_PER_CLIENT = 10_000
BYTES_PER_KERNEL = 2 * SIZE_LIMIT


@frozen
class Origin:
    """What the server's own executor says of a request."""

    epoch: int
    notebook: str | None
    replays: int | None = None
    """The step that a Restore runs it for."""
    is_opted_out: bool = False


@define(eq=False)
class Request:
    """A client's message. If it asks for a reply, it is open until it has had both that and idle."""

    client: str
    message: Message
    origin: Origin | None = None
    is_replied: bool = False
    is_idle: bool = False
    execution_count: int | None = None

    @property
    def is_execute(self) -> bool:
        return self.message.msg_type == "execute_request"

    @property
    def is_work(self) -> bool:
        return self.message.channel == "shell" and self.message.msg_type != "kernel_info_request"


class RequestBook:
    def __init__(self) -> None:
        self.held: deque[Request] = deque()
        self.sent: dict[str, Request] = {}
        self.of_ended_runs = RecentIds()
        self._of_this_run = RecentIds()
        self._open_ids: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._bytes = 0

    def objection(self, request: Request) -> str | None:
        if request.message.msg_id in self._open_ids:
            return "Another request with this msg_id is still open."
        if self._counts[request.client] >= REQUESTS_PER_CLIENT:
            return f"This client has {REQUESTS_PER_CLIENT} requests open."
        if self._bytes + request.message.size > BYTES_PER_KERNEL:
            return f"This kernel has {BYTES_PER_KERNEL >> 20} MiB of requests open."
        return None

    def open(self, request: Request) -> None:
        self._open_ids.add(request.message.msg_id)
        self._counts[request.client] += 1
        self._bytes += request.message.size

    def mark_sent(self, request: Request) -> None:
        msg_id = request.message.msg_id
        self._of_this_run.add(msg_id)
        self.of_ended_runs.discard(msg_id)
        if request.message.is_request:
            self.sent[msg_id] = request
        else:
            self.close(request)

    def close(self, request: Request) -> None:
        self.sent.pop(request.message.msg_id, None)
        self._open_ids.remove(request.message.msg_id)
        self._bytes -= request.message.size
        self._counts[request.client] -= 1
        if not self._counts[request.client]:
            del self._counts[request.client]

    def end_run(self) -> list[Request]:
        """The requests that the run left open, oldest first."""
        for msg_id in (*self._of_this_run.ids, *self.sent):
            self.of_ended_runs.add(msg_id)
        self._of_this_run = RecentIds()
        return list(self.sent.values())
