"""Carries messages between a kernel's run and its clients, and answers what no run will.

It belongs to the kernel's actor, which tells it when a run opens and ends. Nothing here waits.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable

from ganymede.actors.kernel.log import KernelLog
from ganymede.actors.kernel.relay.busy import Busy
from ganymede.actors.kernel.relay.clients import Clients
from ganymede.actors.kernel.relay.recorder import Recorder
from ganymede.actors.kernel.relay.requests import Request, RequestBook
from ganymede.actors.kernel.relay.server_messages import Failure, ServerMessages
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message
from ganymede.protocol.recent_ids import RecentIds
from ganymede.seams import TOO_FAST, CannotSend, Dropped, Transport

IDLE_OWED_AFTER_SECS = 2.0
STREAMS_KEPT = 8


class Relay:
    def __init__(
        self, clients: Clients, server_messages: ServerMessages, log: KernelLog, recorder: Recorder
    ) -> None:
        self._recorder = recorder
        self._clients = clients
        self._server_messages = server_messages
        self._log = log
        self._book = RequestBook()
        self._transport: Transport | None = None
        self._reserved_for: str | None = None
        self._held_executes = 0
        self._held_comms: set[str] = set()
        self._a_run_has_ended = False
        self._busy = Busy()
        self._owed_idle: dict[Request, None] = {}
        self._given_idle = RecentIds()
        self._recent_streams: deque[Message] = deque(maxlen=STREAMS_KEPT)
        self._heard_at = -math.inf
        self.epoch = 0

    @property
    def is_working(self) -> bool:
        return self._busy.is_working

    @property
    def runs_code(self) -> bool:
        return any(request.is_execute for request in self._book.sent.values())

    @property
    def is_reserved(self) -> bool:
        return self._reserved_for is not None

    @property
    def holds_an_execute(self) -> bool:
        return self._held_executes > 0

    @property
    def idle_owed_at(self) -> float:
        """A reply can overtake its request's output, so the wait for idle counts from the last of either."""
        is_owed = self._owed_idle or self._busy.needs_check
        return self._heard_at + IDLE_OWED_AFTER_SECS if is_owed else math.inf

    # From clients

    def submit(self, request: Request) -> None:
        message = request.message
        if message.channel == "stdin":
            if self._transport and (prompt := self._clients.answer_prompt(message)):
                self._recorder.note_answer(prompt, message)
                self._transport.send(message)
        elif self._is_stale(request):
            self._answer(request, None)
        elif objection := self._book.objection(request):
            self._log.write("lifecycle", f"Refused a {message.msg_type}. {objection}")
            self.refuse(request, Failure("RequestRefused", objection))
        else:
            self._book.open(request)
            if message.msg_type == "interrupt_request":
                self._begin_epoch()
            self._send_or_hold(request)

    def send_farewell(self, request: Request) -> bool:
        """A client's own shutdown_request, which is never held. False if no run got it."""
        if self._book.objection(request):
            return False
        self._book.open(request)
        if not (is_sent := self._send(request)):
            self._book.close(request)
        return is_sent

    def grant(self, request: Request, content: Json) -> None:
        """Answers a request that the server has carried out itself."""
        self._clients.tell(
            request.client, self._server_messages.reply(request.message, {"status": "ok"} | content)
        )
        self._clients.tell_all(self._server_messages.status("idle", request.message))

    def refuse(self, request: Request, failure: Failure) -> None:
        self._answer(request, failure)

    def reserve(self, client: str | None, aborts: bool) -> None:
        if aborts:
            self._abort_held(lambda request: request.is_execute and request.client != self._reserved_for)
        self._reserved_for = client
        if self._transport:
            self._send_held()

    def _is_stale(self, request: Request) -> bool:
        return request.origin is not None and request.origin.epoch != self.epoch

    def _must_give_way(self, request: Request) -> bool:
        """Shell is one queue, so nothing on it may overtake code that is held."""
        if self._reserved_for in (None, request.client) or request.message.channel != "shell":
            return False
        return request.is_execute or bool(self._book.held)

    def _send_or_hold(self, request: Request) -> None:
        if self._must_give_way(request) or not self._send(request):
            self._hold(request)

    def _send_held(self) -> None:
        for request in self._take_held():
            self._send_or_hold(request)

    def _send(self, request: Request) -> bool:
        """False if the request has to wait for another run."""
        try:
            if not (self._transport and self._transport.send(request.message)):
                return False
        except CannotSend as error:
            self._log.write("lifecycle", f"Refused a {request.message.msg_type}. {error}")
            self._end(request, Failure("RequestRefused", str(error)))
        else:
            self._book.mark_sent(request)
            if request.is_execute:
                self._recorder.note_sent(request)
        return True

    def _hold(self, request: Request) -> None:
        msg_type = request.message.msg_type
        if msg_type.startswith("comm_") and not request.message.is_request:
            comm_id = str(request.message.read_content().get("comm_id"))
            if msg_type == "comm_open":
                self._held_comms.add(comm_id)
            elif not self._transport and self._a_run_has_ended and comm_id not in self._held_comms:
                self._book.close(request)
                return
        self._book.held.append(request)
        self._held_executes += request.is_execute

    def _take_held(self) -> deque[Request]:
        held, self._book.held = self._book.held, deque()
        self._held_executes = 0
        self._held_comms.clear()
        return held

    # From the kernel

    def heard_from_kernel(self, now: float) -> None:
        self._heard_at = now

    def deliver(self, message: Message) -> None:
        if message.parent_id in self._book.of_ended_runs.ids:
            return
        self._server_messages.kernel_session = message.session
        if message.channel == "iopub":
            self._publish(message)
        elif message.channel == "stdin":
            asker = self._book.sent.get(message.parent_id)
            self._clients.open_prompt(asker.client if asker else "", message)
        elif (request := self._book.sent.get(message.parent_id)) and not request.is_replied:
            request.is_replied = True
            self._recorder.note_reply(request, message)
            self._clients.tell(request.client, message)
            self._clients.close_prompt(message.parent_id)
            self._note_progress(request)

    def overhear(self, answer_to_ours: Message) -> None:
        if answer_to_ours.parent_id == self._busy.check_id and answer_to_ours.channel == "shell":
            self._busy.finish_check()

    def announce_drop(self, dropped: Dropped) -> None:
        amount = "Messages may have been" if dropped.count is None else f"{dropped.count} messages were"
        text = f"{amount} dropped: {dropped.why}."
        self._log.write("lifecycle", text)
        running = next((r.message for r in self._book.sent.values() if r.is_execute), None)
        self._clients.tell_all(self._server_messages.notice(text, running, is_flood=dropped.why == TOO_FAST))

    def _publish(self, message: Message) -> None:
        if message.msg_type == "stream":
            self._recent_streams.append(message)
        elif message.msg_type == "status":
            if not self._note_status(message):
                return
        elif message.msg_type == "execute_input" and (request := self._book.sent.get(message.parent_id)):
            count = message.read_content().get("execution_count")
            request.execution_count = count if type(count) is int else None
        self._recorder.note_output(message)
        if message.unread:
            message.unread.clear()
        self._clients.tell_all(message)
        if message.parent_type == "kernel_info_request" and message.msg_type == "status":
            self._correct_status(message)

    def _correct_status(self, status: Message) -> None:
        """Clients ask for kernel_info as they connect, and show the last status whatever it was about."""
        if self.is_working and self.runs_code and status.read_content().get("execution_state") == "idle":
            self._clients.tell_all(self._server_messages.status("busy"))

    def _note_status(self, status: Message) -> bool:
        """Whether clients should get it. Only the server says starting, restarting and dead."""
        state = status.read_content().get("execution_state")
        if state not in ("busy", "idle") or status.parent_id in self._given_idle.ids:
            return False
        if request := self._book.sent.get(status.parent_id):
            if state == "idle":
                request.is_idle = True
                self._note_progress(request)
            else:
                self._busy.begin(request)
                self._recorder.begin(request)
        else:
            self._busy.note_other_status(status, is_busy=state == "busy")
        return True

    def _note_progress(self, request: Request) -> None:
        self._busy.end(request)
        if not request.is_idle:
            self._owed_idle[request] = None
        elif request.is_replied:
            self._owed_idle.pop(request, None)
            self._book.close(request)
            if request.is_execute:
                self._recorder.close(request)
                self._recent_streams.clear()

    def chase_idles(self) -> None:
        """A client waits for ever on a reply that no idle follows."""
        for request in self._owed_idle:
            self._given_idle.add(request.message.msg_id)
            self._recorder.close(request)
            self._end(request, None)
        self._owed_idle.clear()
        if self._busy.needs_check:
            check = self._busy.write_check(self._server_messages)
            with contextlib.suppress(CannotSend):
                if self._transport:
                    self._transport.send(check)

    # From the lifecycle

    def open(self, transport: Transport) -> None:
        self._transport = transport
        self._recorder.begin_run()
        self._send_held()

    def shut(self) -> None:
        """Hold requests from now on. The run's messages are still delivered."""
        if self._transport:
            self._a_run_has_ended = True
            self._recorder.note_ending()
            self._transport = None
            self.epoch += 1

    def log_last_stderr(self) -> None:
        """A cell's stderr comes as messages, and what it wrote last may say why the run ended."""
        streams = (message.read_content() for message in self._recent_streams)
        self._log.write("stderr", "".join(str(s.get("text")) for s in streams if s.get("name") == "stderr"))

    def settle(self, failure: Failure) -> None:
        """Answers all that the ended run left open. The oldest unanswered execute was the one running."""
        self.shut()
        unanswered = self._book.end_run()
        running = next((r for r in unanswered if r.is_execute and not r.is_replied), None)
        self._recorder.end_run(running)
        for request in unanswered:
            self._end(request, failure if request is running else None)
        self._abort_held(self._is_stale)
        self._clients.close_prompts()
        self._busy = Busy()
        self._owed_idle.clear()
        self._given_idle = RecentIds()
        self._recent_streams.clear()

    def interrupt(self) -> None:
        self._begin_epoch()
        self._abort_held(lambda request: request.is_execute)

    def _begin_epoch(self) -> None:
        self.epoch += 1
        self._recorder.note_interrupt()

    def _abort_held(self, is_aborted: Callable[[Request], bool]) -> None:
        if self._held_executes:
            for request in self._take_held():
                if is_aborted(request):
                    self._end(request, None)
                else:
                    self._hold(request)

    def fail_held(self, failure: Failure) -> None:
        for request in self._take_held():
            self._end(request, failure)

    def _end(self, request: Request, failure: Failure | None) -> None:
        self._book.close(request)
        self._answer(request, failure)

    def _answer(self, request: Request, failure: Failure | None) -> None:
        """Whatever of error, reply and idle is still owed. With no failure, the reply is aborted."""
        message = request.message
        if not message.is_request:
            return
        if not request.is_replied:
            content: Json = {"status": "error"} | failure.to_json() if failure else {"status": "aborted"}
            if request.is_execute:
                content["execution_count"] = request.execution_count
                if failure:
                    self._clients.tell_all(self._server_messages.error(message, failure))
            self._clients.tell(request.client, self._server_messages.reply(message, content))
        if not request.is_idle:
            self._clients.tell_all(self._server_messages.status("idle", message))
