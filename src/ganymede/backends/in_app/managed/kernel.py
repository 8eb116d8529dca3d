"""The kernel's side of the Jupyter protocol, spoken for one run of a host. Nothing here waits."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from attrs import define

from ganymede.backends.in_app.managed import contents
from ganymede.backends.in_app.managed.spec import KINDS, ManagedSpec
from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import SIZE_LIMIT, Author, Buffer, Message, decode_buffers, to_json
from ganymede.seams import CannotSend

# A client sends the cells of a "run all" one by one, and the first may fail before the second has come.
QUIET_SECS, LONGEST_QUIET_SECS = 0.025, 1.0

LONGEST_JOINED_TEXT = 2**16
QUEUED_MESSAGES, QUEUED_BYTES = 20_000, 2 * SIZE_LIMIT

_COMM_TYPES = ("comm_open", "comm_msg", "comm_close")
_SERVERS_OWN = ("history", "comm_info")


@define(eq=False)
class _Request:
    message: Message
    content: Json
    is_aborted: bool = False
    error: Json | None = None
    """The last that was published for it."""

    @property
    def kind(self) -> str:
        msg_type = self.message.msg_type
        return "comm" if msg_type in _COMM_TYPES else msg_type.removesuffix("_request")

    @property
    def is_silent(self) -> bool:
        return self.kind == "execute" and bool(self.content.get("silent"))


@define
class _Failed:
    """An execute whose reply is held, while the client may still be sending cells that must not run."""

    request: _Request
    reply: Json
    since: float
    due: float


@define
class _Text:
    """Writes that came one after another, which clients take far sooner as one message."""

    name: str
    parent: _Request | None
    parts: list[str]
    size: int = 0


class ManagedKernel:
    """What it has for clients collects in `outbox`.

    Its owner calls `advance` until that is False, and `release_text` once the host has no more to say.
    """

    def __init__(
        self,
        spec: ManagedSpec,
        run_id: str,
        author: Author,
        now: Callable[[], float],
        tell_host: Callable[[str, bytes], object],
    ) -> None:
        self.outbox: deque[Message] = deque()
        self._answers = set(spec.answers)
        self._kernel_info = spec.kernel_info
        self._run_id = run_id
        self._author = author
        self._session = author.new_id()
        self._now = now
        self._tell_host = tell_host
        self._queued: deque[_Request] = deque()
        self._queued_bytes = 0
        self._running: _Request | None = None
        self._on_control: deque[_Request] = deque()
        self._failed: _Failed | None = None
        self._text: _Text | None = None
        self._last_shown: _Request | None = None
        self._comms: dict[str, str] = {}
        """Their targets, by id."""
        self._count = 0
        self._is_prompting = self._is_shut_down = False

    @property
    def due(self) -> float:
        """When `advance` will have something to do though nothing has come."""
        return self._failed.due if self._failed else math.inf

    def advance(self) -> bool:
        """Takes one step, if there is one to take."""
        if self._failed and self._now() >= self._failed.due:
            self.release_failure()
        elif self._queued and not (self._running or self._failed):
            request = self._queued.popleft()
            self._queued_bytes -= request.message.size
            self._begin(request, "shell")
        else:
            return False
        return True

    def release_failure(self) -> None:
        if failed := self._failed:
            self._failed = None
            self._abort_queued()
            self._end(failed.request, failed.reply)

    def release_text(self) -> None:
        if text := self._text:
            self._text = None
            self._publish("stream", {"name": text.name, "text": "".join(text.parts)}, text.parent)

    # From clients

    def accept(self, message: Message) -> None:
        """Raises CannotSend if too much is waiting. The kernel's actor bounds only what awaits a reply."""
        request = _Request(message, message.read_content())
        if message.channel == "stdin":
            self._answer_prompt(
                request.content | {"status": "ok", "value": str(request.content.get("value", ""))}
            )
        elif request.kind != "comm" and not message.is_request:
            return
        elif request.kind in ("interrupt", "shutdown"):
            self._is_shut_down |= request.kind == "shutdown"
            self._abort_queued()
            self._begin(request, "control")
            self._refuse_prompt("KeyboardInterrupt", "")
        elif message.channel == "control" and request.kind not in self._answers:
            self._begin(request, "control")
        elif len(self._queued) >= QUEUED_MESSAGES or self._queued_bytes + message.size > QUEUED_BYTES:
            raise CannotSend(f"The kernel has {len(self._queued)} messages that it has not read.")
        else:
            self._queued.append(request)
            self._queued_bytes += message.size
            if self._failed and request.kind == "execute":
                self._failed.due = min(self._now() + QUIET_SECS, self._failed.since + LONGEST_QUIET_SECS)
            elif len(self._queued) == 1:
                self.advance()

    def _abort_queued(self) -> None:
        for request in reversed(self._queued):
            if request.is_aborted:  # So are those before it.
                break
            request.is_aborted = request.kind == "execute"

    def _begin(self, request: _Request, channel: str) -> None:
        self._publish("status", {"execution_state": "busy"}, request)
        kind = request.kind
        if request.is_aborted or (self._is_shut_down and channel == "shell"):
            return self._end(request, {"status": "aborted"})
        try:
            request.content = contents.of_request(kind, request.content)
        except BadInput as problem:
            return self._end(request, _failure("BadRequest", str(problem)))
        if kind == "execute":
            self._begin_execute(request)
        elif kind == "comm" and not self._admit_comm(request):
            return self._end(request, {})
        if kind not in self._answers:
            return self._finish(request, self._own_answer(request))
        try:
            self._give_host(channel, request.message._replace(content=jsontext.dump(request.content)))
        except CannotSend as problem:
            return self._finish(request, _failure("RequestRefused", str(problem)))
        if channel == "shell":
            self._running = request
        else:
            self._on_control.append(request)
        return None

    def _begin_execute(self, request: _Request) -> None:
        if not request.is_silent:
            self._last_shown = request
            self._count += bool(request.content.get("store_history", True))
            echo = {"code": request.content["code"], "execution_count": self._count}
            self._publish("execute_input", echo, request)

    def _admit_comm(self, request: _Request) -> bool:
        """False for a message to a comm that is not open."""
        content, msg_type = request.content, request.message.msg_type
        if msg_type == "comm_open":
            self._comms[content["comm_id"]] = content["target_name"]
        elif content["comm_id"] in self._comms:
            find = self._comms.pop if msg_type == "comm_close" else self._comms.__getitem__
            content["target_name"] = find(content["comm_id"])
        else:
            return False
        return True

    def _own_answer(self, request: _Request) -> Json:
        if request.kind == "comm_info":
            wanted = request.content.get("target_name")
            comms = {id: {"target_name": name} for id, name in self._comms.items() if wanted in (None, name)}
            return {"comms": comms}
        if request.kind != "comm" and request.kind in (*KINDS, *_SERVERS_OWN):
            return {}
        return _failure("NotSupported", f"This kernel does not answer {request.message.msg_type}.")

    # From the host

    def hear(self, channel: str, data: bytes) -> None:
        """Raises BadInput for a message that is dropped."""
        whole = jsontext.parse_object(data, "the message")
        msg_type = jsontext.required(whole, "msg_type", str)
        if msg_type == "reply" and channel in ("shell", "control"):
            return self._hear_reply(channel, whole)
        content = jsontext.optional(whole, "content", dict) or {}
        if msg_type == "input_request" and channel == "stdin":
            return self._prompt(content)
        if channel != "iopub" or msg_type in ("reply", "input_request"):
            raise BadInput('a managed kernel sends "reply" on shell or control, "input_request" on stdin, '
                           f"and all else on iopub, but this is {msg_type!r}")  # fmt: skip
        content = contents.of_output(msg_type, content, self._count)
        metadata, buffers = jsontext.optional(whole, "metadata", dict), decode_buffers(whole)
        # Output that comes between cells, or amid a completion, belongs to the last cell.
        running = self._running
        parent = running if running and running.kind in ("execute", "comm") else self._last_shown
        if msg_type == "comm_open":
            self._comms[content["comm_id"]] = content["target_name"]
        elif msg_type == "comm_close":
            self._comms.pop(content["comm_id"], None)
        elif msg_type == "error" and running and parent is running:
            running.error = content
        if msg_type not in _COMM_TYPES and parent and parent.is_silent:
            return None
        if msg_type == "stream" and not (metadata or buffers):
            return self._join_text(content["name"], content["text"], parent)
        return self._publish(msg_type, content, parent, metadata, buffers)

    def _join_text(self, name: str, part: str, parent: _Request | None) -> None:
        text = self._text
        if not (text and text.name == name and text.parent is parent and text.size < LONGEST_JOINED_TEXT):
            self.release_text()
            text = self._text = _Text(name, parent, [])
        text.parts.append(part)
        text.size += len(part) + 1

    def _hear_reply(self, channel: str, whole: Json) -> None:
        if channel == "shell" and self._running:
            request, self._running, self._is_prompting = self._running, None, False
        elif channel == "control" and self._on_control:
            request = self._on_control.popleft()
        else:
            raise BadInput("it is a reply, and no request on that channel awaits one")
        try:
            self._finish(request, jsontext.optional(whole, "content", dict) or {})
        except BadInput as problem:  # Its client must not be left waiting.
            self._finish(request, _failure("BadReply", f"The kernel's reply cannot be read: {problem}"))

    def _finish(self, request: _Request, given: Json) -> None:
        kind = request.kind
        if given.get("status", "error" if request.error else "ok") == "error":
            error = contents.of_error((request.error or {}) | given)
            if kind == "execute" and not (request.error or request.is_silent):
                self._publish("error", error, request)
            elif kind == "comm":
                self._fail_comm(request, error)
            reply = {"status": "error"} | error
        elif kind == "kernel_info":
            self._kernel_info = self._kernel_info | given
            self._answers.discard(kind)  # It does not change.
            reply = {"status": "ok"} | self._kernel_info
        else:
            reply = contents.of_reply(kind, request.content, given)

        stops_queue = request.content.get("stop_on_error", True) and not request.is_silent
        if kind == "execute" and reply["status"] == "error" and stops_queue:
            self._failed = _Failed(request, reply, self._now(), self._now() + QUIET_SECS)
        else:
            self._end(request, reply)

    def _fail_comm(self, request: _Request, error: Json) -> None:
        comm_id = request.content["comm_id"]
        if request.message.msg_type != "comm_open":
            if not request.error:
                self._publish("error", error, request)
        elif self._comms.pop(comm_id, None) is not None:
            self._publish("comm_close", {"comm_id": comm_id, "data": {}}, request)

    def _prompt(self, content: Json) -> None:
        running, self._is_prompting = self._running, True
        if not (running and running.kind == "execute" and running.content.get("allow_stdin")):
            self._refuse_prompt("StdinNotImplementedError", "This request does not allow input.")
        elif any(request.kind == "interrupt" for request in self._on_control) or self._is_shut_down:
            self._refuse_prompt("KeyboardInterrupt", "")
        else:
            asked = {"prompt": str(content.get("prompt") or ""), "password": bool(content.get("password"))}
            self.outbox.append(self._write("stdin", "input_request", asked, running))

    def _refuse_prompt(self, name: str, text: str) -> None:
        self._answer_prompt(_failure(name, text) | {"value": ""})

    def _answer_prompt(self, content: Json) -> None:
        if self._is_prompting:
            self._is_prompting = False
            try:
                self._give_host("stdin", self._write("stdin", "input_reply", content, self._running))
            except CannotSend as problem:
                if request := self._running:
                    self._running = None
                    self._finish(request, _failure("RequestRefused", str(problem)))

    # To either

    def _give_host(self, channel: str, message: Message) -> None:
        added = jsontext.dump({"run_id": self._run_id, "msg_type": message.msg_type})
        self._tell_host(channel, b",".join((added[:-1], memoryview(to_json(message))[1:])))

    def _end(self, request: _Request, reply: Json) -> None:
        if request.kind == "execute":
            reply = reply | {"execution_count": None if reply["status"] == "aborted" else self._count}
        if request.kind != "comm":
            self.outbox.append(self._write(request.message.channel, f"{request.kind}_reply", reply, request))
        self._publish("status", {"execution_state": "idle"}, request)

    def _publish(
        self,
        msg_type: str,
        content: Json,
        parent: _Request | None,
        metadata: Json | None = None,
        buffers: Sequence[Buffer] = (),
    ) -> None:
        message = self._write("iopub", msg_type, content, parent, metadata)
        if buffers:
            message = message._replace(buffers=tuple(buffers), size=message.size + sum(map(len, buffers)))
        self.outbox.append(message)

    def _write(
        self,
        channel: str,
        msg_type: str,
        content: Json,
        parent: _Request | None,
        metadata: Json | None = None,
    ) -> Message:
        self.release_text()
        asked = parent.message if parent else None
        return self._author.write(
            channel, msg_type, content, session=self._session, parent=asked, metadata=metadata
        )


def _failure(name: str, text: str) -> Json:
    return {"status": "error"} | contents.error(name, text)
