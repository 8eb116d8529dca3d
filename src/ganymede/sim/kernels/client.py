"""A scripted client of one kernel, which comes and goes under one session id."""

import contextlib
import re
from collections.abc import Iterator

import trio

from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.kernel.relay.backlog import Reader, Superseded
from ganymede.errors import NotFound
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message, from_object
from ganymede.sim.history import History, Saw

THINK_SECS = 1.0
SILENT_LINK_SECS = 2.0

_GAP_NOTICE = re.compile(r"\[(\d+) messages were dropped")


class ScriptedClient:
    def __init__(
        self, name: str, kernel: KernelHandle, history: History, nursery: trio.Nursery, ids: Iterator[int]
    ) -> None:
        self._name = name
        self._kernel = kernel
        self._history = history
        self._nursery = nursery
        self._ids = ids
        self._connection: trio.CancelScope | None = None
        self._is_deaf = False
        self._prompt: Message | None = None

    async def attach(self) -> None:
        if not self._connection or self._is_deaf:
            await self._nursery.start(self._stay_connected)

    def leave(self) -> None:
        if self._connection and not self._is_deaf:
            self._note(Saw.LEAVE, what="closes its socket")
            self._connection.cancel()
            self._connection = None

    def drop_link(self) -> None:
        """The server goes on writing for a while, and none of it arrives."""
        if self._connection and not self._is_deaf:
            self._note(Saw.LEAVE, what="loses its link in silence")
            self._is_deaf = True
            self._connection.deadline = trio.current_time() + SILENT_LINK_SECS

    async def send(self, channel: str, msg_type: str, content: Json, parent: Message | None = None) -> None:
        await self.attach()
        if not self._connection:
            return
        msg_id = f"r{next(self._ids)}"
        whole: Json = {
            "header": {"msg_id": msg_id, "msg_type": msg_type, "session": self._name},
            "content": content,
        }
        if parent:
            whole["parent_header"] = {"msg_id": parent.msg_id, "msg_type": parent.msg_type}
        what = f"{msg_type}(restart)" if content.get("restart") else msg_type
        if not self._kernel.is_dead:
            self._note(Saw.SUBMIT, id=msg_id, what=what)
            await self._kernel.submit(self._name, from_object(channel, whole))

    async def _stay_connected(self, task_status: trio.TaskStatus[None]) -> None:
        connection = trio.CancelScope()
        try:
            async with self._kernel.attach(self._name, may_return=True) as reader:
                self._connection, self._is_deaf = connection, False
                self._note(Saw.ATTACH)
                task_status.started()
                if self._prompt:
                    self._nursery.start_soon(self._answer_prompt)
                with connection, contextlib.suppress(Superseded):
                    await self._read(reader, connection)
        except NotFound:
            task_status.started()
        if self._connection is connection:
            self._connection = None

    async def _read(self, reader: Reader, connection: trio.CancelScope) -> None:
        while batch := await reader.take():
            if self._connection is connection and not self._is_deaf:
                for message in batch:
                    self._see(message)
                reader.confirm(reader.position)

    def _see(self, message: Message) -> None:
        content, parent_id = message.read_content(), message.parent_id
        if message.msg_type.endswith("_reply"):
            self._note(Saw.REPLY, id=parent_id, what=content["status"])
        elif message.msg_type == "error":
            self._note(Saw.ERROR, id=parent_id, what=content["ename"])
        elif message.msg_type == "stream":
            if gap := _GAP_NOTICE.search(content["text"]):
                self._note(Saw.GAP, number=int(gap[1]))
            else:
                self._note(Saw.OUTPUT, id=parent_id, number=int(content["text"]))
        elif message.msg_type == "input_request":
            self._note(Saw.PROMPT, id=parent_id)
            self._prompt = message
            self._nursery.start_soon(self._answer_prompt)
        elif (state := content.get("execution_state")) in ("restarting", "dead"):
            self._note(Saw[state.upper()], what=content["reason"], run=content["run"])
        elif state == "idle" and parent_id:
            self._note(Saw.IDLE, id=parent_id)

    async def _answer_prompt(self) -> None:
        await trio.sleep(THINK_SECS)
        if self._prompt and self._connection and not self._is_deaf:
            prompt, self._prompt = self._prompt, None
            await self.send("stdin", "input_reply", {"value": ""}, prompt)

    def _note(self, saw: Saw, *, id: str = "", what: str = "", number: int = 0, run: int = 0) -> None:
        self._history.note(saw, self._kernel.id, client=self._name, id=id, what=what, number=number, run=run)
