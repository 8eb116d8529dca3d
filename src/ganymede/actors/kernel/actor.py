"""A kernel's actor. It turns mail into lifecycle events, and carries out the table's effects.

It awaits only its mailbox, the supervisor and the restore actor, which never wait on a kernel. Each
transition is a plain function, so nothing can come between its effects.
"""

import math
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import assert_never

import trio

from ganymede.actors.kernel import handle as m
from ganymede.actors.kernel import lifecycle
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.kernel.lifecycle import Effect, Event, Phase, State
from ganymede.actors.kernel.log import KernelLog
from ganymede.actors.kernel.relay.clients import Clients
from ganymede.actors.kernel.relay.own_requests import OwnRequests
from ganymede.actors.kernel.relay.relay import Relay
from ganymede.actors.kernel.relay.requests import Request
from ganymede.actors.kernel.relay.server_messages import Failure, ServerMessages
from ganymede.actors.kernel.reporter import Reporter
from ganymede.actors.kernel.run import RunTask
from ganymede.actors.kernel.services import Services
from ganymede.actors.runtime.alarms import Alarms
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.actors.runtime.spawn import contain
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.actors.supervisor import policy
from ganymede.actors.supervisor.policy import Reason, Tally
from ganymede.answer import Answer
from ganymede.errors import Conflict, NotFound
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.protocol.message import Message
from ganymede.seams import Dropped, Ending

PROBE_EVERY_SECS = 1.0
PROBE_ADOPTED_EVERY_SECS = 10.0
PROBE_FOR_IOPUB_SECS = 0.01
LONGEST_RELOAD_SECS = 10.0
LAST_LINES_SHOWN = 20

# What happened, and what the history is told. Only a request ends that.
_SHUTDOWNS: dict[m.EndedBy, tuple[str, str | None]] = {
    "request": ("was shut down on request", None),
    "server": ("was shut down on request", "stopped"),
    "app": ("was removed by the app", "lost"),
}


class Alarm(Enum):
    PHASE = auto()
    PROBE = auto()
    CULL = auto()
    OWED_IDLE = auto()
    AWAY_CLIENT = auto()


class KernelActor:
    def __init__(
        self,
        spec: Kernelspec,
        place: m.Place,
        services: Services,
        tell_supervisor: Callable[[m.Judge | m.Forgive], Awaitable[None]],
        *,
        is_suspended: bool,
        inheritance: m.Inheritance | None,
    ) -> None:
        self._id = inheritance.kernel_id if inheritance else services.new_kernel_id()
        self._spec = spec
        self._place = place
        self._services = services
        self._policy = services.policy
        self._tell_supervisor = tell_supervisor

        self._mailbox = Mailbox[m.ToKernel]()
        self._stopwatch = Stopwatch()
        self._alarms = Alarms[Alarm](self._stopwatch)
        self._log = KernelLog(services.author.now)
        self._server_messages = ServerMessages(services.author, own_session=self._id, kernel_session=self._id)
        self._clients = Clients(self._server_messages, services.backlog_limit, self._stopwatch)
        self._reporter = Reporter(services.restore, self._id, spec, place.notebook)
        self._relay = Relay(self._clients, self._server_messages, self._log, self._reporter.recorder)
        self._own_requests = OwnRequests(self._server_messages)

        self._phase = Phase.NEW
        self._heeds_suspension = True
        self._task: RunTask | None = None
        self._runs = 0
        self._tally = Tally()
        self._reason: Reason | None = None
        self._failure = Failure("KernelDied", "")
        self._relaunch_after = math.inf
        self._farewell: Request | None = None
        self._restart_answers: list[Answer[None]] = []
        self._waiting_freshen: m.Freshen | None = None
        self._freshenings: list[tuple[m.Freshen, int]] = []
        self._reported_as: str | None = None
        self._worked_at = self._stopwatch.now()
        self._last_activity = services.author.now()
        self.handle = KernelHandle(self._id, spec, place.env, self._mailbox, self._snapshot, self._log.after)
        self._first_event = Event.START
        if is_suspended:
            self._fire(Event.SUSPEND)
        if inheritance and inheritance.may_be_alive:
            self._first_event = Event.FOUND_ALIVE
        elif inheritance:
            self._first_event, self._runs, self._tally = Event.FOUND_LOST, 1, policy.LOST_ONCE
            self._explain(Reason.LOST, "was lost when the server was ended")

    async def live(self) -> None:
        """Returns when the kernel is dead. A fault here ends this kernel and no other."""
        try:
            async with trio.open_nursery() as self._nursery:
                self._fire(self._first_event)
                self._set_alarms()
                while self._phase is not Phase.DEAD:
                    await self._take_turn()
        except BaseException as error:
            contain(error, f"Kernel {self._id}")
            self._explain(Reason.EXITED, f"was ended by an error in the server: {error!r}")
            self._relay.settle(self._failure)
            previous, self._phase = self._phase, Phase.DEAD
            self._record_transition(previous)
            self._bury()
        finally:
            self._mailbox.close(self._gone())

    async def _take_turn(self) -> None:
        if alarm := self._alarms.pop_due():
            self._on_alarm(alarm)
        elif mail := await self._mailbox.receive(self._alarms.next_deadline):
            await self._on_mail(mail)
        if self._waiting_freshen:
            await self._freshen(self._waiting_freshen)
        if self._phase is Phase.RECOVERING and self._relay.holds_an_execute:
            self._fire(Event.DEMAND)
        await self._reporter.report_steps()
        self._set_alarms()

    def _set_alarms(self) -> None:
        self._alarms.set_at(Alarm.OWED_IDLE, self._relay.idle_owed_at)
        self._alarms.set_at(Alarm.AWAY_CLIENT, self._clients.next_expiry)
        if self._policy.cull_idle_secs:
            self._alarms.set_at(Alarm.CULL, self._cull_at())

    # Mail and alarms become events

    async def _on_mail(self, mail: m.ToKernel) -> None:
        match mail:
            case m.Received():
                self._on_received(mail)
            case m.Submit():
                await self._on_submit(Request(mail.client, mail.message, mail.origin))
            case m.Announce():
                self._clients.tell_outsiders(self._server_messages.on_iopub(mail.msg_type, mail.content))
            case m.Demand():
                self._fire(Event.DEMAND)
            case m.Launched():
                if task := self._live_task(mail.run_number):
                    task.run, task.transport = mail.run, mail.transport
                    self._fire(Event.LAUNCHED)
            case m.Closed():
                await self._on_closed(mail.ending)
            case m.Attach():
                mail.answer.give(self._clients.attach(mail.client, mail.is_internal))
            case m.Detach():
                self._clients.detach(mail.client, mail.reader, mail.may_return)
            case m.Interrupt():
                self._fire(Event.INTERRUPT)
                mail.answer.give(None)
            case m.Restart():
                self._restart_answers.append(mail.answer)
                await self._restart()
            case m.Freshen():
                self._give_up_freshen()
                self._waiting_freshen = mail
            case m.Reserve():
                self._relay.reserve(mail.client, mail.aborts)
            case m.Shutdown():
                await self._shut_down(mail.by)
            case m.SetSuspended():
                self._set_suspended(mail.is_suspended)
                mail.answer.give(None)
            case m.EndRun():
                self._on_end_run(mail)
            case m.Relocate():
                if mail.notebook != self._reporter.notebook:
                    self._services.moves.publish(m.Move(self._id, self._reporter.notebook, mail.notebook))
                await self._reporter.move_to(mail.notebook)
                self._place = m.Place(mail.folder, mail.notebook, self._place.env)
            case _:
                assert_never(mail)

    def _on_alarm(self, alarm: Alarm) -> None:
        match alarm:
            case Alarm.PHASE:
                self._fire(Event.TIMEOUT)
            case Alarm.PROBE:
                self._probe()
            case Alarm.CULL:
                self._explain(Reason.CULLED, f"was shut down after {self._policy.cull_idle_secs:g} s idle")
                self._reported_as = str(Reason.CULLED)
                self._fire(Event.CULL)
            case Alarm.OWED_IDLE:
                self._relay.chase_idles()
            case Alarm.AWAY_CLIENT:
                self._clients.forget_overdue()

    def _live_task(self, run_number: int) -> RunTask | None:
        task = self._task
        return task if task and task.number == run_number and not task.killed_as else None

    def _on_received(self, mail: m.Received) -> None:
        if not (task := self._live_task(mail.run_number)):
            return
        self._last_activity = self._services.author.now()
        self._relay.heard_from_kernel(self._stopwatch.now())
        for message in mail.messages:
            if isinstance(message, Dropped):
                self._relay.announce_drop(message)
                continue
            if message.parent_id in self._server_messages.asked.ids:
                self._own_requests.hear(message)
                self._relay.overhear(message)
            else:
                self._relay.deliver(message)
            if message.channel != "iopub" or message.msg_type == "status":
                self._notice_progress(message)
        if self._own_requests.kernel_info is not None and lifecycle.allows(self._phase, Event.READY):
            if task.transport and task.transport.hears_iopub:
                if self._phase is Phase.ADOPTING and not self._relay.epoch:  # Nobody has interrupted it.
                    self._reporter.note_adopted_work_ended()
                self._fire(Event.READY)
            else:
                self._alarms.set_after(Alarm.PROBE, PROBE_FOR_IOPUB_SECS)

    def _notice_progress(self, message: Message) -> None:
        if self._phase is Phase.IDLE and self._relay.is_working:
            self._fire(Event.WORK_BEGAN)
        elif self._phase is Phase.BUSY and not self._relay.is_working:
            self._worked_at = self._stopwatch.now()
            self._fire(Event.WORK_ENDED)
        elif self._own_requests.is_farewell(message):
            self._fire(Event.SHUTDOWN_ANSWERED)

    async def _on_submit(self, request: Request) -> None:
        self._last_activity = self._services.author.now()
        msg_type = request.message.msg_type
        if request.origin and request.origin.notebook and not self._place.notebook:
            # A kernel with no session belongs to the notebook that the server last ran on it.
            self._reporter.work_for(request.origin.notebook)
        if request.is_execute and self._task and self._phase is Phase.IDLE:
            self._task.quiet_log_seq = self._log.last_seq
        if msg_type == "shutdown_request":
            await self._on_shutdown_request(request)
        elif msg_type == "interrupt_request" and self._phase not in (Phase.IDLE, Phase.BUSY):
            self._fire(Event.INTERRUPT)
            self._relay.grant(request, {})
        else:
            if request.is_work:
                self._worked_at = self._stopwatch.now()
            self._relay.submit(request)
            if self._relay.holds_an_execute:
                self._fire(Event.DEMAND)

    async def _on_shutdown_request(self, request: Request) -> None:
        """The run gets the client's request in place of ours. With no run to answer it, we do."""
        restart = request.message.read_content().get("restart") is True
        if self._phase in (Phase.IDLE, Phase.BUSY):
            self._farewell = request
        else:
            self._relay.grant(request, {"restart": restart})
        if restart:
            await self._restart()
        else:
            await self._shut_down("request")

    async def _restart(self, *, is_for_restore: bool = False) -> None:
        if self._phase is not Phase.STOPPING:
            await self._tell_supervisor(forgive := m.Forgive(self._id))
            self._tally = await forgive.answer.wait()
            self._worked_at = self._stopwatch.now()
            await self._note_request("was restarted on request", "restore" if is_for_restore else None)
        self._fire(Event.RESTART)

    async def _freshen(self, mail: m.Freshen) -> None:
        if mail.epoch != self._relay.epoch or not self._relay.is_reserved:
            self._give_up_freshen()
            return
        if self._relay.runs_code:
            return
        self._waiting_freshen = None
        if self._reporter.recorder.has_run:
            await self._restart(is_for_restore=True)
            self._freshenings.append((mail, self._relay.epoch))
        else:
            self._fire(Event.DEMAND)
            mail.answer.give(mail.epoch)

    def _give_up_freshen(self) -> None:
        if mail := self._waiting_freshen:
            self._waiting_freshen = None
            mail.answer.give(None)

    async def _shut_down(self, by: m.EndedBy) -> None:
        if self._phase is not Phase.STOPPING:
            await self._note_request(*_SHUTDOWNS[by])
        self._fire(Event.SHUTDOWN)
        if by != "request" and self._phase is Phase.STOPPING:
            # The app waits for this, perhaps on the very thread that would resume.
            self._set_suspended(False)
            self._heeds_suspension = False

    def _set_suspended(self, is_suspended: bool) -> None:
        if self._heeds_suspension and is_suspended == self._stopwatch.is_running:
            self._fire(Event.SUSPEND if is_suspended else Event.RESUME)

    async def _note_request(self, what_happened: str, reported_as: str | None) -> None:
        """A request ends the history at once, unless the run's end is to be reported as something else."""
        self._explain(Reason.REQUESTED, what_happened)
        self._reported_as = reported_as
        if not reported_as:
            await self._reporter.report_end("requested", self._failure)

    def _on_end_run(self, mail: m.EndRun) -> None:
        if not self._task:
            mail.answer.refuse(Conflict("The kernel has no run to end."))
            return
        self._kill(Ending("was lost (as a test)" if mail.lost else "exited (as a test)", mail.lost))
        mail.answer.give(None)

    async def _on_closed(self, ending: Ending) -> None:
        assert self._task
        task, self._task = self._task, None
        self._alarms.clear(Alarm.PHASE)
        if lifecycle.allows(self._phase, Event.ENDED_AS_ASKED):
            self._log.write("lifecycle", f"Run {task.number} {ending.what_happened}")
            self._fire(Event.ENDED_AS_ASKED)
            if self._reported_as:
                await self._reporter.report_end(self._reported_as, self._failure)
            return
        self._relay.log_last_stderr()
        self._log.write("lifecycle", f"Run {task.number} {ending.what_happened}")
        judge = m.Judge(self._id, ending.lost, task.ready_secs, self._phase is Phase.ADOPTING)
        await self._tell_supervisor(judge)
        verdict = await judge.answer.wait()
        self._tally = verdict.tally
        self._explain(verdict.reason, ending.what_happened, after_seq=task.quiet_log_seq)
        if verdict.relaunch_after is None:
            self._fire(Event.ENDED_GIVE_UP)
        else:
            self._relaunch_after = verdict.relaunch_after
            self._fire(Event.ENDED_RELAUNCH)
        if task.ready_at is not None:
            await self._reporter.report_end(
                str(verdict.reason), self._failure, is_last=self._phase is Phase.DEAD
            )

    def _explain(self, reason: Reason, what_happened: str, after_seq: int | None = None) -> None:
        lost = reason is Reason.LOST
        lines = [] if lost or after_seq is None else self._log.last_errors(after_seq, LAST_LINES_SHOWN)
        self._reason = reason
        self._failure = Failure("KernelLost" if lost else "KernelDied", f"The kernel {what_happened}.", lines)

    def _cull_at(self) -> float:
        if self._clients.connections or not lifecycle.allows(self._phase, Event.CULL):
            return math.inf
        idle_secs = self._policy.cull_idle_secs
        # A page that reloads is gone for a moment, which must not cost it a kernel that it kept alive.
        reloaded_at = self._clients.last_left_at + min(idle_secs / 4, LONGEST_RELOAD_SECS)
        return max(self._worked_at + idle_secs, reloaded_at)

    # Events become effects

    def _fire(self, event: Event) -> None:
        edge = lifecycle.step(self._phase, event)
        self._services.on_edge(self._phase, event)
        launches = Effect.LAUNCH in edge.effects or Effect.ADOPT in edge.effects
        self._runs += launches
        previous, self._phase = self._phase, edge.target
        if launches or edge.target.state is not previous.state:
            self._record_transition(previous)
        for effect in edge.effects:
            self._carry_out(effect)

    def _record_transition(self, previous: Phase) -> None:
        state = self._phase.state
        text = f"{previous.state} -> {state}" if state is not previous.state else str(state)
        if {previous, self._phase} == {Phase.IDLE, Phase.BUSY}:
            self._log.write_routine(text)
        elif state is State.STARTING:
            self._log.write("lifecycle", f"{text} (run {self._runs})")
        elif state in (State.RESTARTING, State.STOPPING, State.DEAD):
            self._log.write("lifecycle", f"{text} ({self._reason})")
        else:
            self._log.write("lifecycle", text)
        if self._services.transitions.has_listeners:
            self._services.transitions.publish(m.Transition(previous.state, self._snapshot()))

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case Effect.LAUNCH:
                self._begin_run(adopts=False)
                self._alarms.set_after(Alarm.PHASE, self._policy.startup_timeout_secs)
                self._clients.tell_all(self._server_messages.status("starting"))
            case Effect.ADOPT:
                self._begin_run(adopts=True)
                self._reporter.recorder.has_run = True
            case Effect.PROBE:
                self._probe()
            case Effect.OPEN:
                self._open()
            case Effect.SIGNAL:
                self._signal()
            case Effect.ABORT_HELD:
                self._relay.interrupt()
            case Effect.ASK_TO_EXIT:
                self._ask_to_exit()
            case Effect.DISMISS:
                if self._task and self._task.run:
                    self._task.run.dismiss()
            case Effect.KILL:
                self._kill(self._overdue())
            case Effect.SETTLE:
                self._relay.settle(self._failure)
            case Effect.ANNOUNCE:
                self._announce("restarting")
            case Effect.WAIT:
                self._alarms.set_after(Alarm.PHASE, self._relaunch_after)
            case Effect.BURY:
                self._bury()
            case Effect.PAUSE | Effect.GO_ON:
                self._stopwatch.set_running(effect is Effect.GO_ON)
            case _:
                assert_never(effect)

    def _begin_run(self, *, adopts: bool) -> None:
        assert self._task is None
        self._task = RunTask(self._runs, self._services, self._mailbox, self._log, self._stopwatch, adopts)
        self._own_requests.begin_run()
        self._nursery.start_soon(self._task.live, self._id, self._spec, self._place)

    def _probe(self) -> None:
        if lifecycle.allows(self._phase, Event.READY) and self._task and self._task.transport:
            self._own_requests.probe(self._task.transport)
            is_adopted = self._phase is Phase.ADOPTING
            self._alarms.set_after(Alarm.PROBE, PROBE_ADOPTED_EVERY_SECS if is_adopted else PROBE_EVERY_SECS)

    def _open(self) -> None:
        assert self._task and self._task.transport and self._own_requests.kernel_info is not None
        self._alarms.clear(Alarm.PHASE)
        self._alarms.clear(Alarm.PROBE)
        self._task.ready_at, self._task.quiet_log_seq = self._stopwatch.now(), self._log.last_seq
        if self._reason in (None, Reason.REQUESTED, Reason.LAUNCH_FAILED):
            self._worked_at = self._task.ready_at
        self._clients.tell_all(self._server_messages.status("idle"))
        self._relay.open(self._task.transport)
        while self._restart_answers:
            self._restart_answers.pop().give(None)
        while self._freshenings:
            freshen, epoch = self._freshenings.pop()
            freshen.answer.give(epoch)

    def _signal(self) -> None:
        if not (self._task and self._task.run and self._task.transport):
            return
        if self._spec.interrupt_mode == "message":
            self._own_requests.interrupt(self._task.transport)
        else:
            self._task.run.signal_interrupt()

    def _ask_to_exit(self) -> None:
        restart = self._phase is Phase.RESTARTING
        if restart and self._relay.runs_code and self._spec.origin == "local":
            self._signal()  # A busy kernel would not exit until the grace was over.
        farewell, self._farewell = self._farewell, None
        if farewell and self._relay.send_farewell(farewell):
            self._own_requests.await_answer_to(farewell.message)
        else:
            if farewell:
                self._relay.grant(farewell, {"restart": restart})
            if self._task and self._task.transport:
                self._own_requests.ask_to_exit(self._task.transport, restart)
        self._relay.shut()
        self._alarms.set_after(Alarm.PHASE, self._policy.shutdown_grace_secs)

    def _overdue(self) -> Ending:
        if self._phase in (Phase.LAUNCHING, Phase.PROBING):
            return Ending(f"did not answer within {self._policy.startup_timeout_secs:g} s of its launch")
        return Ending("was ended by the server")

    def _kill(self, ending: Ending) -> None:
        assert self._task
        self._alarms.clear(Alarm.PHASE)
        self._relay.shut()
        self._task.kill(ending)

    def _announce(self, state: str) -> None:
        details = {"reason": self._reason, "detail": self._failure.text, "run": self._runs}
        self._clients.tell_all(self._server_messages.status(state, None, **details))

    def _bury(self) -> None:
        self._relay.fail_held(self._failure)
        # Requests still in the mail were accepted too, and are owed an answer.
        for mail in self._mailbox.close(self._gone()):
            if isinstance(mail, m.Submit):
                self._relay.refuse(Request(mail.client, mail.message), self._failure)
        self._announce("dead")
        self._clients.finish()
        for answer in self._restart_answers:
            answer.refuse(self._gone())
        self._give_up_freshen()
        for freshen, _ in self._freshenings:
            freshen.answer.give(None)

    def _gone(self) -> NotFound:
        return NotFound(f"Kernel {self._id} is dead. {self._failure.text}")

    def _snapshot(self) -> m.KernelSnapshot:
        ready_secs = self._task.ready_secs if self._task else None
        info = self._own_requests.kernel_info or {}
        capabilities, language_info = info.get("capabilities"), info.get("language_info")
        return m.KernelSnapshot(
            id=self._id,
            name=self._spec.name,
            state=self._phase.state,
            reason=self._reason,
            detail=self._failure.text,
            run=max(self._runs, 1),  # A caller can look before the actor has had its first turn.
            epoch=self._relay.epoch,
            tally=self._tally if ready_secs is None else policy.credit(self._tally, ready_secs),
            capabilities=capabilities if isinstance(capabilities, dict) else {},
            language_info=language_info if isinstance(language_info, dict) else {},
            connections=self._clients.connections,
            last_activity=self._last_activity,
            notebook=self._reporter.notebook,
            waits_for_demand=self._phase is Phase.RECOVERING and self._relaunch_after == math.inf,
            is_being_adopted=self._phase is Phase.ADOPTING,
        )
