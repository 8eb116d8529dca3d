"""Wires servers, tabs and another program to one fake machine, and plays a scenario."""

import itertools
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

import trio

from ganymede.backends.chain import KernelChain
from ganymede.backends.in_app.inbox import PythonInbox
from ganymede.config import Policy
from ganymede.errors import Refusal
from ganymede.sim import playing
from ganymede.sim.documents.callers import Callers
from ganymede.sim.documents.outsider import Outsider
from ganymede.sim.documents.scenario import Act, Scenario, Step
from ganymede.sim.documents.tab import Tab
from ganymede.sim.documents.words import Words, words_in
from ganymede.sim.history import Saw
from ganymede.sim.machine import ROOT, Machine, Process
from ganymede.sim.playing import TICK, Outcome
from ganymede.sim.server import Server

SETTLE_SECS = 48.0
LARGEST_ROW_BYTES = 200
"""On some seeds, so that most entries of a log are files."""

ALL_FAULTS = frozenset(
    {
        *(
            f"a kill just before a {step}"
            for step in ("write", "sync", "commit", "rename", "exchange", "sync folder", "unlink")
        ),
        "a power cut that drops unsynced writes",
        "a write to a full disk",
        "a commit to a full disk",
        "slow I/O",
        *(f"an outside {act}" for act in ("edit", "break", "move", "delete")),
        *(f"an outside {act} in the instant before a save" for act in ("edit", "move", "delete")),
        "saves by two servers",
        "typing while offline",
        "a foreign client",
        "a room that panics",
        "output long after its cell",
    }
)

_TAB_NAMES = ("alpha", "beta", "gamma")
_OUTSIDE = (Act.EDIT_OUTSIDE, Act.BREAK_OUTSIDE, Act.MOVE_OUTSIDE, Act.DELETE_OUTSIDE)


def play(scenario: Scenario) -> Outcome:
    return playing.play(scenario.seed, lambda *given: World(scenario, *given).play(), logging.ERROR)


class World:
    def __init__(self, scenario: Scenario, outcome: Outcome, nursery: trio.Nursery) -> None:
        self._scenario = scenario
        self._outcome = outcome
        self._history = outcome.history
        self._nursery = nursery
        self._disk_dice = Random(f"{scenario.seed} disk")
        self._is_slow = False
        self._waiting_fault: Step | None = None
        self._machine = machine = Machine()
        machine.on_step, machine.on_call_end, machine.on_commit = (
            self._on_step,
            self._on_call_end,
            self._on_commit,
        )
        machine.on_replace, machine.latency = self._on_replace, self._latency
        machine.can_exchange = scenario.can_exchange
        if scenario.seed % 4 == 0:
            machine.largest_row = LARGEST_ROW_BYTES
        self._words = Words()
        self._outsider = Outsider(machine, self._history, self._words)
        self._callers = Callers(outcome, self._outsider, self._words)
        state_dirs = ("/state", "/state" if scenario.shares_state_dir else "/other-state")
        self._servers = [
            Server(
                f"s{n + 1}",
                state_dirs[n],
                machine,
                self._history,
                Policy(),
                lambda _: KernelChain(PythonInbox()),
                can_share=True,
                compact_after_bytes=scenario.compact_after_bytes,
            )
            for n in range(scenario.servers)
        ]
        self._tabs: dict[int, Tab] = {}
        self._calls: list[trio.CancelScope] = []
        self._tab_numbers = itertools.count(1)
        self._stored: set[str] = set()
        self._savers: set[str] = set()

    async def play(self) -> None:
        for path in self._scenario.files:
            self._outsider.create(path)
        self._start_servers()
        for client in range(len(_TAB_NAMES) - 1):
            self._tab(client, Random(client))
        for step in self._scenario.steps:
            await trio.sleep(step.pause)
            is_fault = step.act in (Act.KILL, Act.CUT_POWER, *_OUTSIDE)
            if is_fault and step.waits_for:
                self._waiting_fault = step
            else:
                self._take(step)
        await self._heal()
        self._machine.close()

    async def _heal(self) -> None:
        self._history.note(Saw.HEAL)
        self._waiting_fault, self._is_slow = None, False
        self._machine.full.clear()
        self._outsider.mend_all()
        for tab in self._tabs.values():
            tab.go_online()
        for server in self._servers:
            await server.wait_until_stopped()
        self._start_servers()
        await trio.sleep(2)
        for folder in (ROOT, f"{ROOT}/sub"):  # A draft may be in one that no room has used since the kill.
            await self._servers[0].list_folder(Path(folder))
        self._outsider.mend_all()  # Clearing a draft may have put a spoiled file back.
        await trio.sleep(SETTLE_SECS - 6)
        for call in self._calls:  # A cell may still be waiting to print.
            call.cancel()
        await trio.sleep(4)
        self._history.note(Saw.SETTLED)
        for tab in self._tabs.values():
            tab.report()
            tab.life.cancel()
        for server in self._servers:
            server.stop()
        await trio.sleep(SETTLE_SECS)
        self._outsider.report()

    def _take(self, step: Step) -> None:
        random, act = Random(step.dice), step.act
        server = self._servers[step.client % len(self._servers)]
        path = random.choice(self._outsider.documents() or [""])
        if act in (Act.KILL, Act.STOP):
            server.kill("is killed") if act is Act.KILL else server.stop()
        elif act is Act.CUT_POWER:
            self._cut_power(random)
        elif act is Act.START:
            self._start_servers()
        elif act in (Act.FILL_DISK, Act.SLOW_DISK, Act.MEND_DISK):
            self._change_disk(act, random)
        elif act in _OUTSIDE:
            if path:
                self._meddle(act, path, random)
        elif act in (Act.PRINT, Act.PUT, Act.RENAME, Act.DELETE, Act.PANIC):
            if path and (path.endswith(".ipynb") or act not in (Act.PRINT, Act.PANIC)):
                self._call(partial(self._call_server, act, server, path, random))
        elif tab := self._tab(step.client, random):
            self._use_tab(tab, step, random)

    def _use_tab(self, tab: Tab, step: Step, random: Random) -> None:
        if step.act in (Act.TYPE, Act.ADD_CELL):
            tab.edit(random, adds_cell=step.act is Act.ADD_CELL)
        elif step.act is Act.SAVE:
            self._call(tab.save)
        elif step.act is Act.GO_OFFLINE:
            self._history.note(Saw.LEAVE, tab.server.name, client=tab.name, what="goes offline")
            tab.go_offline()
        elif step.act is Act.GO_ONLINE:
            tab.go_online()
        else:
            self._history.note(Saw.CLOSE_TAB, tab.server.name, client=tab.name)
            self._tabs.pop(step.client).life.cancel()

    def _tab(self, client: int, random: Random) -> Tab | None:
        if client not in self._tabs and (paths := self._outsider.documents()):
            server, number = self._servers[client % len(self._servers)], next(self._tab_numbers)
            tab = Tab(_TAB_NAMES[client], number, server, random.choice(paths), self._outcome, self._words)
            self._tabs[client] = tab
            self._nursery.start_soon(tab.live)
        return self._tabs.get(client)

    async def _call_server(self, act: Act, server: Server, path: str, random: Random) -> None:
        if server.is_up and path in self._outsider.documents():
            await getattr(self._callers, act.name.lower())(server, path, random)

    def _call(self, action: Callable[[], Awaitable[None]]) -> None:
        self._calls.append(scope := trio.CancelScope())

        async def call() -> None:
            with scope, suppress(Refusal):
                await action()

        self._nursery.start_soon(call)

    # Faults

    def _start_servers(self) -> None:
        for server in self._servers:
            server.start(self._nursery)

    def _cut_power(self, random: Random) -> None:
        for server in self._servers:
            server.kill("loses power")
        if self._machine.cut_power(random):
            self._outcome.reached.add("a power cut that drops unsynced writes")
        self._outsider.note_changes("power")

    def _change_disk(self, act: Act, random: Random) -> None:
        if act is Act.FILL_DISK:
            full = random.choice(([ROOT], ["/state"], [ROOT, "/state"]))
            self._machine.full.update(full)
            self._history.note(Saw.DISK, what=f"is full: {' '.join(full)}")
        elif act is Act.SLOW_DISK:
            self._is_slow = True
            self._history.note(Saw.DISK, what="is slow")
        else:
            self._is_slow = False
            self._machine.full.clear()
            self._history.note(Saw.DISK, what="is well")

    def _meddle(self, act: Act, path: str, random: Random) -> None:
        self._outcome.reached.add(f"an outside {_verb(act)}")
        if act is Act.BREAK_OUTSIDE:
            self._outsider.spoil(path)
        else:
            getattr(self._outsider, _verb(act))(path, random)
        if act is Act.EDIT_OUTSIDE and random.random() < 0.2:  # The write may then be under a draft's name.
            self._waiting_fault = Step(0, Act.KILL, 0, 0, "sync folder")

    # What the machine reports

    def _on_step(self, process: Process, what: str) -> None:
        if "full" in what:
            self._outcome.reached.add(f"a {what}")
        fault = self._waiting_fault
        if not fault or fault.waits_for != what:
            return
        self._waiting_fault = None
        self._on_call_end(process)
        self._history.note(Saw.SERVER, process.name, what=f"is about to {what}")
        if fault.act is Act.KILL:
            self._outcome.reached.add(f"a kill just before a {what}")
            next(server for server in self._servers if server.name == process.name).kill("is killed")
            return
        if what == "exchange" and fault.act in _OUTSIDE:
            self._outcome.reached.add(f"an outside {_verb(fault.act)} in the instant before a save")
        self._take(fault)

    def _on_call_end(self, process: Process) -> None:
        if self._outsider.note_changes("server", process.name):
            self._savers.add(process.name)
            if len(self._savers) > 1:
                self._outcome.reached.add("saves by two servers")

    def _on_commit(self, process: Process, rows: list[bytes]) -> None:
        words = dict.fromkeys(words_in(b" ".join(rows)).split())
        if new := [word for word in words if word not in self._stored]:
            self._stored.update(new)
            self._history.note(Saw.STORED, process.name, what=" ".join(new))

    def _on_replace(self, old: bytes, new: bytes) -> None:
        self._history.note(Saw.DISCARDED, id=words_in(new), what=words_in(old))

    def _latency(self) -> float:
        if self._is_slow and self._disk_dice.random() < 0.3:
            self._outcome.reached.add("slow I/O")
            return self._disk_dice.choice((0.25, 1, 3))
        return self._disk_dice.choice((0, TICK, 2 * TICK))


def _verb(act: Act) -> str:
    return act.name.lower().partition("_")[0]
