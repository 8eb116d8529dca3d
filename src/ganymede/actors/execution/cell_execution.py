"""One cell that has been sent to a kernel, and what the kernel has said of it so far."""

import json

from attrs import define

from ganymede.actors.execution.output_writer import Target
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message, timestamp


@define
class CellExecution:
    target: Target
    may_fail: bool
    timing: Json | None
    """What JupyterLab keeps in a cell's `metadata.execution`. None unless it is wanted."""
    is_busy: bool = False
    is_idle: bool = False
    count: int | None = None
    reply: Json | None = None

    def note_time(self, message: Message, content: Json, now: float) -> None:
        if self.timing is None:
            return
        date = json.loads(message.header).get("date") or timestamp(now)
        if message.msg_type == "status":
            self.timing = self.timing | {f"iopub.status.{content.get('execution_state')}": date}
        elif message.msg_type in ("execute_input", "execute_reply"):
            self.timing = self.timing | {f"{message.channel}.{message.msg_type}": date}
        if message.msg_type == "execute_reply" and (started := message.read_metadata().get("started")):
            self.timing = self.timing | {"shell.execute_reply.started": started}
