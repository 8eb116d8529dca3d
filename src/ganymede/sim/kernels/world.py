"""Wires the production actors to the scripted host and clients, and plays a scenario."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from random import Random

import trio

from ganymede.actors import system
from ganymede.actors.kernel.handle import KernelHandle, Place, Transition
from ganymede.actors.kernel.lifecycle import Event, Phase, State
from ganymede.actors.kernel.services import Location
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.sessions.handle import ChangeSession, Session
from ganymede.errors import Refusal
from ganymede.notebooks import ipynb
from ganymede.notebooks.encoding import Encoder
from ganymede.protocol.message import Author
from ganymede.sim import playing
from ganymede.sim.determinism import FreezableClock
from ganymede.sim.history import History, Saw
from ganymede.sim.kernels.client import ScriptedClient
from ganymede.sim.kernels.host import ScriptedHost
from ganymede.sim.kernels.notebook_user import NotebookUser
from ganymede.sim.kernels.scenario import NOTEBOOKS, TICK, Act, Fault, Scenario, Step, around
from ganymede.sim.kernels.survivors import WithSurvivors
from ganymede.sim.machine import ROOT, Machine, Process
from ganymede.sim.playing import Outcome

SETTLE_SECS = 2000.0
FREEZES_SECS = (1, 64, 4096)

_CLIENT_NAMES = ("alpha", "beta", "gamma")


def play(scenario: Scenario) -> Outcome:
    clock = FreezableClock()
    return playing.play(
        scenario.seed, lambda outcome, _: World(scenario, outcome, clock).play(), logging.WARNING, clock
    )


def edge_name(phase: Phase, event: Event) -> str:
    return f"{phase.name} on {event.name}"


class World:
    def __init__(self, scenario: Scenario, outcome: Outcome, clock: FreezableClock) -> None:
        self._scenario = scenario
        self._history, self._reached = outcome.history, outcome.reached
        self._history.now = lambda: clock.wall
        self._clock = clock
        self._disk_dice = Random(f"{scenario.seed} disk")
        self._machine = Machine()
        for notebook in range(NOTEBOOKS):
            self._machine.add(f"{ROOT}/{notebook}.ipynb", Encoder().file_bytes(ipynb.empty()))
        self._ids, self._kernel_numbers, self._other_numbers = (itertools.count(1) for _ in range(3))
        self._cell_numbers = itertools.count(1)

    async def play(self) -> None:
        steps = iter(self._scenario.steps)
        while await self._live(steps):
            self._history.is_muted = False
        left = Process(self._machine, "last", "/state").storage("last").store.holdings.take_over()
        if ids := [its_id for held in left.values() for its_id in held]:
            self._history.note(Saw.LEFT, what=" ".join(ids))
        self._machine.close()

    async def _live(self, steps: Iterator[Step]) -> bool:
        """One life of the app and its server. Returns whether it was killed."""
        process = Process(self._machine, "server", "/state")
        with process.scope:
            async with trio.open_nursery() as self._nursery:
                await self._start(process)
                for step in steps:
                    if step.pause:
                        await trio.sleep(step.pause)
                    if step.act is Act.KILL_SERVER:
                        self._history.note(Saw.KILL)
                        break
                    await self._take(step)
                else:
                    await self._settle_and_stop()
                self._history.is_muted = self._history[-1].saw is Saw.KILL
                process.scope.cancel()
        return self._history.is_muted

    async def _start(self, process: Process) -> None:
        self._host = ScriptedHost(self._scenario, self._history, self._nursery)
        self._registered = WithSurvivors(self._host)
        author = Author(lambda: f"s{next(self._other_numbers)}", trio.current_time)
        left = await system.take_over(storage := process.storage(author.new_id()))
        self._actors = system.start_actors(
            self._nursery,
            self._registered,
            storage,
            author,
            self._scenario.policy,
            can_share=False,
            new_kernel_id=lambda: f"k{next(self._kernel_numbers)}",
            locate=self._locate,
            on_edge=lambda phase, event: self._reached.add(edge_name(phase, event)),
            backlog_limit=self._scenario.backlog_limit,
            transitions=_NotedTransitions(self._history),
        )
        self._user = NotebookUser(self._actors, self._history, self._cell_numbers)
        self._sessions = self._actors.sessions
        self._open: dict[int, Session] = {}
        self._clients: dict[tuple[str, str], ScriptedClient] = {}
        await system.go_on_with(self._actors, left)
        for session in await self._sessions.list():
            self._note_session(Saw.INHERITED, session)

    async def _settle_and_stop(self) -> None:
        await trio.sleep(TICK)
        await self._resume()
        self._history.note(Saw.HEAL)
        self._host.heal()
        for client in self._clients.values():
            await client.attach()
        await trio.sleep(SETTLE_SECS)
        await self._user.look_for_marks()
        self._history.note(Saw.SETTLED)
        self._call("", "stop the server", self._stop_server)
        await trio.sleep(SETTLE_SECS)

    async def _resume(self) -> None:
        self._history.note(Saw.RESUME)
        await system.set_suspended(self._actors, False)

    async def _take(self, step: Step) -> None:
        session = self._open.get(step.notebook)
        if step.act is Act.STOP_SERVER:
            self._call("", "stop the server", self._stop_server)
        elif step.act is Act.FREEZE:
            self._history.note(Saw.FREEZE)
            self._clock.wall += FREEZES_SECS[step.client]
            self._history.note(Saw.THAW)
        elif step.act is Act.SUSPEND:
            await system.set_suspended(self._actors, True)
            self._history.note(Saw.SUSPEND)
            self._call("", "save all", partial(system.save_all, self._actors))
        elif step.act is Act.RESUME:
            await self._resume()
        elif step.act is Act.START_WITHOUT_SESSION:
            start = partial(self._actors.kernels.start, await self._registered.find(None), Place())
            self._call("", "start a kernel", start)
        elif step.act is Act.LOSE_PAGE:
            for kernel_id in list(self._host.runs):
                self._host.end(kernel_id, "lost")
        elif step.act is Act.OPEN or not session or session.kernel.is_dead:
            self._call("", f"open notebook {step.notebook}", partial(self._open_session, step.notebook))
        else:
            await self._act_on(session, step)

    async def _act_on(self, session: Session, step: Step) -> None:
        kernel, client = session.kernel, self._client(session.kernel, _CLIENT_NAMES[step.client])
        match step.act:
            case Act.ATTACH:
                await client.attach()
            case Act.LEAVE:
                client.leave()
            case Act.DROP_LINK:
                client.drop_link()
            case Act.EXECUTE:
                await client.send("shell", "execute_request", {"code": step.cell})
            case Act.COMPLETE:
                await client.send("shell", "complete_request", {})
            case Act.COMM:
                await client.send("shell", "comm_msg", {"comm_id": "widget"})
            case Act.ASK_RESTART | Act.ASK_SHUTDOWN:
                await client.send("control", "shutdown_request", {"restart": step.act is Act.ASK_RESTART})
            case Act.ASK_INTERRUPT:
                await client.send("control", "interrupt_request", {})
            case Act.RUN_CELLS:
                kinds = [step.cell, *["quick"] * step.client][::-1]
                self._call(kernel.id, "run cells", partial(self._user.run_cells, kernel, session.path, kinds))
            case Act.CANCEL:
                await self._user.cancel_one(kernel)
            case Act.RESTORE:
                self._call(kernel.id, "restore", partial(self._user.restore, kernel))
            case Act.INTERRUPT:
                self._call(kernel.id, "interrupt", kernel.interrupt)
            case Act.RESTART:
                self._call(kernel.id, "restart", kernel.restart)
            case Act.DELETE:
                self._call(kernel.id, "delete", kernel.shut_down)
            case Act.CHANGE_KERNEL:
                self._call("", "change kernel", partial(self._change_kernel, session))
            case Act.TEST_END:
                reason = "lost" if step.client else "exited"
                self._call(
                    kernel.id, f"end the run as {reason}", partial(kernel.end_run, lost=reason == "lost")
                )
            case Act.LOSE | Act.CRASH:
                self._host.end(kernel.id, "lost" if step.act is Act.LOSE else "exited")
            case _:
                raise AssertionError(f"{step.act} needs no kernel")

    def _client(self, kernel: KernelHandle, name: str) -> ScriptedClient:
        if (kernel.id, name) not in self._clients:
            self._clients[kernel.id, name] = ScriptedClient(
                name, kernel, self._history, self._nursery, self._ids
            )
        return self._clients[kernel.id, name]

    def _call(self, kernel_id: str, what: str, action: Callable[[], Awaitable[object]]) -> None:
        number = next(self._ids)

        async def call() -> None:
            self._history.note(Saw.CALL, kernel_id, what=what, number=number)
            try:
                await action()
                answer = "done"
            except Refusal as refusal:
                answer = type(refusal).__name__
            self._history.note(Saw.RETURN, kernel_id, what=what, id=answer, number=number)

        self._nursery.start_soon(call)

    async def _open_session(self, notebook: int) -> None:
        spec = await self._registered.find(None)
        self._note_session(Saw.SESSION, await self._sessions.open(f"{notebook}.ipynb", "", "notebook", spec))

    async def _change_kernel(self, session: Session) -> None:
        change = ChangeSession(session.id, kernel=await self._registered.find(None))
        self._note_session(Saw.SESSION, await self._sessions.change(change))

    def _note_session(self, saw: Saw, session: Session) -> None:
        self._open[int(session.path.removesuffix(".ipynb"))] = session
        self._history.note(saw, session.kernel.id, id=session.id, what=session.path)

    async def _stop_server(self) -> None:
        await system.stop_actors(self._actors)
        self._registered.release_all()

    async def _locate(self, place: Place) -> Location:
        is_slow = self._host.has(Fault.SLOW_DISK, self._disk_dice) and self._disk_dice.random() < 0.3
        timeout = self._scenario.policy.startup_timeout_secs
        await trio.sleep(max(TICK, around(self._disk_dice, timeout)) if is_slow else TICK)
        return Location("/", place.notebook)


class _NotedTransitions(Broadcast[Transition]):
    """What a subscriber to lifecycle events is told, noted at once so that causes precede effects."""

    has_listeners = True

    def __init__(self, history: History) -> None:
        super().__init__(capacity=0)
        self._history = history

    def publish(self, news: Transition) -> None:
        kernel = news.kernel
        has_reason = kernel.state in (State.RESTARTING, State.STOPPING, State.DEAD)
        reason = str(kernel.reason) if has_reason else ""
        self._history.note(Saw.STATE, kernel.id, run=kernel.run, what=kernel.state.value, reason=reason)
