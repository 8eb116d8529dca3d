"""Plays one person who works in a notebook and restores it, one act at a time, while mishaps come unasked."""

import itertools
import logging
from contextlib import suppress
from random import Random
from typing import assert_never

import trio

from ganymede.actors.execution import handle as execution
from ganymede.actors.files.handle import Rename
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.rooms.handle import AddCell, ChangeCell
from ganymede.actors.sessions.handle import ChangeSession, Session
from ganymede.backends.chain import KernelChain
from ganymede.errors import Refusal
from ganymede.notebooks import ipynb
from ganymede.notebooks.cells import version_of
from ganymede.notebooks.encoding import Encoder
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Author
from ganymede.sim import playing
from ganymede.sim.history import Saw
from ganymede.sim.kernels import scenario as kernels
from ganymede.sim.kernels.host import ScriptedHost
from ganymede.sim.machine import ROOT, Machine
from ganymede.sim.playing import TICK, Outcome
from ganymede.sim.restore.scenario import CELLS, KINDS, Act, Mishap, Scenario, Step
from ganymede.sim.server import Server

LONGEST_ACT_SECS = 2000

ALL_FAULTS = frozenset(
    {f"{mishap.value} in a replay" for mishap in Mishap}
    | {f"a Restore after {reason}" for reason in ("lost", "exited", "stopped")}
    | {"an edited step", "a step that is gone", "a step that failed", "going on after a stop"}
    | {"a console's code in a replay"}
)


def play(scenario: Scenario) -> Outcome:
    return playing.play(scenario.seed, lambda *given: World(scenario, *given).play(), logging.WARNING)


class World:
    _host: ScriptedHost
    _session: Session

    def __init__(self, scenario: Scenario, outcome: Outcome, nursery: trio.Nursery) -> None:
        self._scenario = scenario
        self._history, self._reached = outcome.history, outcome.reached
        self._nursery = nursery
        self._random = Random(f"{scenario.seed} person")
        self._words = (f"w{number}" for number in itertools.count(1))
        self._author = Author(lambda: next(self._words), trio.current_time)
        self._machine = Machine()
        self._machine.latency = lambda: scenario.disk_latency
        cells = [
            ipynb.new_cell(f"c{n}", "code", self._code(self._random.choice(KINDS))) for n in range(CELLS)
        ]
        self._machine.add(f"{ROOT}/a.ipynb", Encoder().file_bytes(ipynb.empty() | {"cells": cells}))
        self._server = Server(
            "s", "/state", self._machine, self._history, scenario.policy, self._new_backend, can_share=False
        )
        self._act = trio.CancelScope()
        self._replay: execution.JobHandle | None = None

    async def play(self) -> None:
        for step in self._scenario.steps:
            with trio.fail_after(LONGEST_ACT_SECS):
                await self._open()
                async with trio.open_nursery() as nursery:
                    if step.mishap:
                        nursery.start_soon(self._suffer, step.mishap, step.after)
                    with trio.CancelScope() as self._act, suppress(Refusal):
                        await self._take(step)
                await trio.sleep(TICK)
        self._server.stop()
        await self._server.wait_until_stopped()
        self._machine.close()

    def _new_backend(self, nursery: trio.Nursery) -> KernelChain:
        calm = kernels.Scenario(
            self._scenario.seed, self._scenario.policy, 0, dict.fromkeys(kernels.Fault, 0), ()
        )
        self._host = ScriptedHost(calm, self._history, nursery)
        self._backend = KernelChain(self._host.inbox)
        self._backend.register(b'{"name": "app"}', self._host)
        return self._backend

    @property
    def _kernel(self) -> KernelHandle:
        return self._session.kernel

    def _code(self, kind: str) -> str:
        return f"{kind} {next(self._words)}"

    async def _open(self) -> None:
        await self._server.wait_until_stopped()
        self._server.start(self._nursery)
        await self._server.wait_until_up()
        (path,) = (name[len(ROOT) + 1 :] for name in self._machine.names if name.endswith(".ipynb"))
        sessions = self._server.actors.sessions
        for session in await sessions.list():
            await sessions.change(ChangeSession(session.id, path=path))
        self._session = await sessions.open(path, "", "notebook", await self._backend.find(None))

    async def _suffer(self, mishap: Mishap, after: float) -> None:
        await trio.sleep(after)
        if self._replay and self._replay.snapshot().current:
            self._reached.add(f"{mishap.value} in a replay")
        match mishap:
            case Mishap.LOSS | Mishap.CRASH:
                self._host.end(self._kernel.id, "lost" if mishap is Mishap.LOSS else "exited")
            case Mishap.STOP:
                self._server.stop()
            case Mishap.KILL:
                self._server.kill("is killed")
                self._act.cancel()
            case Mishap.INTERRUPT | Mishap.RESTART:
                is_restart = mishap is Mishap.RESTART
                self._history.note(Saw.CALL, what="restart" if is_restart else "interrupt")
                with suppress(Refusal):
                    await (self._kernel.restart() if is_restart else self._kernel.interrupt())
            case _:
                assert_never(mishap)

    async def _take(self, step: Step) -> None:
        actors, cell_id = self._server.actors, f"c{step.cell}"
        match step.act:
            case Act.RUN | Act.RUN_OVER_WEBSOCKET:
                if cell := (await self._cells()).get(cell_id):
                    self._history.note(Saw.SUBMIT, client="person", id=cell_id, what=cell["source"])
                    await (self._run(cell_id) if step.act is Act.RUN else self._run_as_a_client(cell))
            case Act.EDIT | Act.DELETE:
                await self._change(cell_id, self._code(step.kind) if step.act is Act.EDIT else None)
            case Act.RENAME:
                await actors.files.ask(Rename(self._session.path, f"{next(self._words)}.ipynb"))
            case Act.WAIT:
                pass
            case Act.RESTORE | Act.RESTORE_TWICE | Act.RESTORE_SOME | Act.RESTORE_BESIDE_A_CONSOLE:
                await self._restore(step)
            case _:
                assert_never(step.act)

    async def _cells(self) -> dict[str, Json]:
        async with self._server.actors.rooms.leased("notebook", self._session.path) as lease:
            return {cell["id"]: cell for cell in await lease.cells()}

    async def _change(self, cell_id: str, source: str | None) -> None:
        cell = (await self._cells()).get(cell_id)
        async with self._server.actors.rooms.leased("notebook", self._session.path) as lease:
            if cell:
                await lease.room.ask(ChangeCell(cell_id, version_of(cell), source))
            elif source:
                await lease.room.ask(AddCell(ipynb.new_cell(cell_id, "code", source), None))

    async def _run(self, cell_id: str) -> None:
        ask = self._server.actors.execution.ask
        await self._finish(await ask(execution.RunCells(self._kernel, self._session.path, [cell_id])))

    async def _run_as_a_client(self, cell: Json) -> None:
        kernel, write = self._kernel, self._author.write
        content, metadata = {"code": cell["source"]}, {"cellId": cell["id"]}
        request = write("shell", "execute_request", content, session="person", metadata=metadata)
        async with kernel.attach("person", may_return=False) as reader:
            await kernel.submit("person", request)
            while batch := await reader.take():
                for message in batch:
                    if message.msg_type == "execute_reply":
                        return
                    if message.msg_type == "input_request":
                        typed = {"value": next(self._words)}
                        await kernel.submit("person", write("stdin", "input_reply", typed, session="person"))

    async def _finish(self, job: execution.JobHandle) -> execution.JobSnapshot:
        while not job.snapshot().has_ended:
            with trio.move_on_after(0.25):
                await job.wait()
            if prompt := job.snapshot().prompt:
                self._history.note(Saw.PROMPT, client="person", id=prompt.parent_id)
                with suppress(Refusal):
                    await self._server.actors.execution.ask(
                        execution.AnswerPrompt(self._kernel, next(self._words))
                    )
        return job.snapshot()

    async def _restore(self, step: Step) -> None:
        kernel, ask = self._kernel, self._server.actors.execution.ask
        before = self._saved(await self._cells())
        began = len(self._history)
        plan = await ask(execution.ReviewRestore(kernel))
        if not plan["reason"]:
            if len(self._history) == began or not step.mishap:
                self._note_state("with no plan on offer")
            return
        self._note_reach(plan)
        skipped = {
            listed["source"] for listed in plan["steps"][step.cell :: 4] if step.act is Act.RESTORE_SOME
        }
        skip = frozenset(listed["step"] for listed in plan["steps"] if listed["source"] in skipped)
        for cell_id, cell in (await self._cells()).items():
            self._history.note(Saw.CELL, id=cell_id, what=cell["source"])
        self._history.note(Saw.RESTORE, what=", ".join(sorted(skipped)))
        request = execution.RunRestore(kernel, skip=skip, version=plan["version"])
        async with trio.open_nursery() as nursery:
            if step.act is Act.RESTORE_TWICE:
                nursery.start_soon(self._restore_again, step.cell * 8 * TICK)
            if step.act is Act.RESTORE_BESIDE_A_CONSOLE:
                nursery.start_soon(self._run_in_a_console, step.cell * 8 * TICK)
            job = await self._follow(request)
            if job and job.status != "ok" and step.mishap is Mishap.INTERRUPT and job.step:
                job = await self._follow(execution.RunRestore(kernel, start=job.step))
                self._reached.update(["going on after a stop"] if job else [])
        if job:
            self._history.note(Saw.JOB_END, id=job.id, what=job.status, number=len(job.ran))
            if job.status == "ok":
                self._note_state("after a Restore")
            edited = {listed["id"] for listed in plan["steps"] if listed["edited"]}
            after = self._saved(await self._cells())
            if changed := [key for key in before if key not in edited and after[key] != before[key]]:
                self._history.note(Saw.OVERWRITTEN, what=" ".join(changed))

    async def _follow(self, request: execution.RunRestore) -> execution.JobSnapshot | None:
        try:
            self._replay = await self._server.actors.execution.ask(request)
            return await self._finish(self._replay)
        except Refusal:
            return None
        finally:
            self._replay = None

    async def _restore_again(self, after: float) -> None:
        await trio.sleep(after)
        if (first := self._replay) and first.snapshot().current:
            with suppress(Refusal):
                second = await self._server.actors.execution.ask(execution.RunRestore(self._kernel))
                if second.id != first.id and first.snapshot().current:
                    self._history.note(Saw.JOB, id=second.id, what="a second Restore")
                await second.wait()

    async def _run_in_a_console(self, after: float) -> None:
        await trio.sleep(after)
        if self._replay and self._replay.snapshot().current:
            self._reached.add("a console's code in a replay")
            await self._run_as_a_client({"id": next(self._words), "source": self._code("quick")})

    def _saved(self, cells: dict[str, Json]) -> dict[str, object]:
        return {cell_id: (cell["outputs"], cell["execution_count"]) for cell_id, cell in cells.items()}

    def _note_state(self, when: str) -> None:
        run = self._host.runs.get(self._kernel.id)
        self._history.note(Saw.HOLDS, what=" ".join(run.state) if run else "", reason=when)

    def _note_reach(self, plan: Json) -> None:
        self._reached.add(f"a Restore after {plan['reason']}")
        names = {"edited": "an edited step", "gone": "a step that is gone", "failed": "a step that failed"}
        self._reached.update(name for key, name in names.items() if any(step[key] for step in plan["steps"]))
