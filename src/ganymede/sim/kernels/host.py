"""A scripted app: it keeps ganymede.h's rules, and does everything awkward that they allow."""

import json
import math
from random import Random
from typing import Any

import trio

from ganymede.backends.in_app.inbox import PythonInbox
from ganymede.protocol.jsontext import Json
from ganymede.sim.history import History, Saw
from ganymede.sim.kernels.scenario import TICK, Fault, Scenario, around

FLOOD_LINES = 50


class ScriptedHost:
    def __init__(self, scenario: Scenario, history: History, nursery: trio.Nursery) -> None:
        self.scenario = scenario
        self.history = history
        self.nursery = nursery
        self.inbox = PythonInbox()
        self.is_healed = False
        self.runs: dict[str, ScriptedRun] = {}
        self.adopted: set[str] = set()
        """The ids of runs that are played as if an earlier server had started them."""

    def has(self, fault: Fault, random: Random) -> bool:
        return random.random() < self.scenario.fault_rates[fault] and not self.is_healed

    def heal(self) -> None:
        self.is_healed = True
        for run in self.runs.values():
            run.release_endless_cell()

    def end(self, kernel_id: str, reason: str) -> None:
        if run := self.runs.get(kernel_id):
            run.end(reason)

    def start(self, kernel_id: str, launch_json: bytes) -> int:
        run = ScriptedRun(self, kernel_id, json.loads(launch_json)["run_id"])
        self.history.note(Saw.START, kernel_id, run=run.number)
        if not run.is_adopted and run.has(Fault.REFUSED_START):
            self.history.note(Saw.REFUSE, kernel_id, run=run.number)
            return 1
        self.runs[kernel_id] = run
        self.nursery.start_soon(run.live)
        return 0

    def send(self, kernel_id: str, channel: str, msg_json: bytes) -> None:
        message, run = json.loads(msg_json), self.runs.get(kernel_id)
        header = message["header"]
        client = "" if header["username"] == "ganymede" else header["session"]
        details = {
            "client": client,
            "id": header["msg_id"] if client or header["msg_type"] == "execute_request" else "",
            "what": header["msg_type"],
        }
        self.history.note(Saw.SEND, kernel_id, run=run.number if run else 0, **details)
        if run:
            run.accept(channel, message)

    def stop(self, kernel_id: str) -> None:
        run = self.runs.get(kernel_id)
        self.history.note(Saw.STOP, kernel_id, run=run.number if run else 0)
        if run:
            run.close()

    def release(self) -> None:
        self.history.note(Saw.RELEASE)


class ScriptedRun:
    def __init__(self, host: ScriptedHost, kernel_id: str, run_id: str) -> None:
        self._host = host
        self._policy = host.scenario.policy
        self._kernel_id = kernel_id
        self._run_id = run_id
        self.is_adopted = run_id in host.adopted
        self.number = int(run_id.rpartition(".")[2])
        # Its own dice, so that removing a step while shrinking changes few other things.
        self._random = Random(f"{host.scenario.seed} {run_id}")
        self._address = self._random.choice((kernel_id, run_id))
        self._accept_shell, self._shell = trio.open_memory_channel[Json](math.inf)
        self._accept_control, self._control = trio.open_memory_channel[Json](math.inf)
        self._life = trio.CancelScope()
        self._cell = trio.CancelScope()
        self._cell_kind = ""
        self._answered = trio.Event()
        self._last_request: Json | None = None
        self._count = 0
        self._answer = ""
        self.state: list[str] = []
        """A word for each cell that got as far as its end or its own error, in order."""

    def has(self, fault: Fault) -> bool:
        return self._host.has(fault, self._random)

    def accept(self, channel: str, message: Json) -> None:
        if channel == "stdin":
            self._answer = message["content"]["value"]
            self._answered.set()
        elif channel == "control":
            self._accept_control.send_nowait(message)
        else:
            self._last_request = message
            self._accept_shell.send_nowait(message)

    def release_endless_cell(self) -> None:
        if self._cell_kind == "endless":
            self._cell.cancel()

    def end(self, reason: str) -> None:
        self._note(Saw.ENDED, what=reason)
        self._host.inbox.ended(self._address, reason)
        self.close()

    def close(self) -> None:
        del self._host.runs[self._kernel_id]
        self._life.cancel()

    async def live(self) -> None:
        with self._life:
            await trio.lowlevel.checkpoint_if_cancelled()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._serve_control)
                await self._start_up()
                async for request in self._shell:
                    await self._serve_shell(request)
        if self.has(Fault.LATE_MESSAGES):
            await self._haunt()

    async def _pause(self, seconds: float) -> None:
        await trio.sleep(seconds)
        await trio.lowlevel.checkpoint_if_cancelled()

    async def _start_up(self) -> None:
        deadline = self._policy.startup_timeout_secs - TICK  # The launch began a tick before start.
        if self.is_adopted:  # It may still be busy, for longer than any launch may take.
            await self._pause(self._random.choice((0, 0.5, 2, 100)))
        elif self.has(Fault.SILENT_START):
            await trio.sleep_forever()
        if self.has(Fault.SLOW_START):
            await self._pause(around(self._random, self._random.choice((deadline, deadline / 2 + TICK / 2))))
        if self.has(Fault.DEATH_IN_START) and self._is_open:
            self.end(self._random.choice(("lost", "exited")))

    async def _serve_control(self) -> None:
        async for request in self._control:
            self._cell.cancel()
            if request["header"]["msg_type"] == "shutdown_request":
                if self.has(Fault.SLOW_SHUTDOWN):
                    await self._pause(around(self._random, self._policy.shutdown_grace_secs))
                if self.has(Fault.DEATH_IN_SHUTDOWN) and self._is_open:
                    self.end(self._random.choice(("lost", "exited")))
            self._finish(request, "control", "ok")

    async def _serve_shell(self, request: Json) -> None:
        self._say(request, "iopub", "status", {"execution_state": "busy"})
        status = "ok"
        if request["header"]["msg_type"] == "execute_request":
            status = "interrupted"
            with trio.CancelScope() as self._cell:
                status = await self._execute(request)
            self._cell_kind = ""
        self._finish(request, "shell", status)

    async def _execute(self, request: Json) -> str:
        code = request["content"]["code"]
        self._cell_kind, cell_id = code.partition(" ")[0], request["header"]["msg_id"]
        self._count += 1
        why = "restoring" if request["metadata"].get("restoring") else ""
        self._note(Saw.BEGIN, id=cell_id, what=code, reason=why)
        self._say(request, "iopub", "execute_input", {"code": code, "execution_count": self._count})
        for line in range(1, FLOOD_LINES + 1 if self._cell_kind == "flood" else 2):
            self._note(Saw.PRINT, id=cell_id, number=line)
            self._say(request, "iopub", "stream", {"name": "stdout", "text": f"{line}\n"})
        if self._cell_kind == "slow":
            await self._pause(around(self._random, self._random.choice((0.5, 2, 10))))
        elif self._cell_kind == "endless" and not self._host.is_healed:
            await trio.sleep_forever()
        elif self._cell_kind == "input":
            self._answered = trio.Event()
            self._say(request, "stdin", "input_request", {"prompt": "", "password": False})
            await self._answered.wait()
        self.state.append(code.split()[-1] + (f"={self._answer}" if self._cell_kind == "input" else ""))
        if cell := request["metadata"].get("cellId"):
            self._note(Saw.EFFECT, id=cell, client=code, what=self.state[-1], reason=why)
        return "error" if self._cell_kind == "fail" else "ok"

    def _finish(self, request: Json, channel: str, status: str) -> None:
        header, cause = request["header"], {"ename": "KeyboardInterrupt"} if status == "interrupted" else {}
        status = "error" if cause else status
        if header["msg_type"].endswith("_request"):
            if header["username"] != "ganymede" or header["msg_type"] == "execute_request":
                self._note(Saw.FINISH, id=header["msg_id"], what=status)
            elif header["msg_type"] == "kernel_info_request":
                self._note(Saw.INFO)
            if header["msg_type"] == "shutdown_request":
                self._note(Saw.FAREWELL)
            for _ in range(2 if self.has(Fault.DOUBLED_MESSAGES) else 1):
                reply = {"status": status, "execution_count": self._count} | cause
                self._say(request, channel, header["msg_type"].replace("request", "reply"), reply)
        if not self.has(Fault.MISSING_IDLE):
            self._say(request, "iopub", "status", {"execution_state": "idle"})

    async def _haunt(self) -> None:
        """An engine that talks past its end. Under the plain id, it may only answer its own requests."""
        for _ in range(2):
            await trio.sleep(self._random.choice((0, TICK, 2 * TICK, 0.5 + TICK)))
            self._host.inbox.ended(self._run_id, "exited")
            if request := self._last_request:
                address = self._random.choice((self._kernel_id, self._run_id))
                reply_type = request["header"]["msg_type"].replace("request", "reply")
                self._host.history.note(Saw.LATE, self._kernel_id, run=self.number, what="output and a reply")
                self._deliver(address, request, "iopub", "stream", {"name": "stdout", "text": "0\n"})
                self._deliver(address, request, "shell", reply_type, {"status": "late"})

    @property
    def _is_open(self) -> bool:
        return self._host.runs.get(self._kernel_id) is self

    def _note(self, saw: Saw, **details: Any) -> None:
        if self._is_open:
            self._host.history.note(saw, self._kernel_id, run=self.number, **details)

    def _say(self, request: Json, channel: str, msg_type: str, content: Json) -> None:
        if self._is_open:
            self._deliver(self._address, request, channel, msg_type, content)

    def _deliver(self, address: str, request: Json, channel: str, msg_type: str, content: Json) -> None:
        header = {"msg_id": f"{msg_type} for {request['header']['msg_id']}", "msg_type": msg_type}
        message = {"header": header, "parent_header": request["header"], "content": content}
        self._host.inbox.deliver(address, channel, json.dumps(message).encode())
