"""The messages that the server writes in a kernel's name, and its own requests to it."""

from collections.abc import Sequence

from attrs import Factory, define, frozen

from ganymede.actors.kernel.relay.backlog import Gap
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import FLOOD_NOTICE, GAP_NOTICE, Author, Message
from ganymede.protocol.recent_ids import RecentIds


@frozen
class Failure:
    """Why the server answers a request that the kernel will not."""

    name: str
    text: str
    last_lines: Sequence[str] = ()

    def to_json(self) -> Json:
        traceback = [*self.last_lines, f"{self.name}: {self.text}"]
        return {"ename": self.name, "evalue": self.text, "traceback": traceback}


@define
class ServerMessages:
    author: Author
    own_session: str
    kernel_session: str
    """JupyterLab abandons a message once one from another session follows, so we borrow the kernel's."""
    asked: RecentIds = Factory(RecentIds)
    """Our own requests, to any run. What answers them is not for clients."""

    def request(self, channel: str, msg_type: str, content: Json, subshell_id: object = None) -> Message:
        request = self.author.write(
            channel, msg_type, content, session=self.own_session, subshell_id=subshell_id
        )
        self.asked.add(request.msg_id)
        return request

    def status(self, state: str, parent: Message | None = None, **details: object) -> Message:
        return self._say("iopub", "status", {"execution_state": state, **details}, parent)

    def error(self, request: Message, failure: Failure) -> Message:
        return self._say("iopub", "error", failure.to_json(), request)

    def reply(self, request: Message, content: Json) -> Message:
        return self._say(
            request.channel, request.msg_type.removesuffix("request") + "reply", content, request
        )

    def on_iopub(self, msg_type: str, content: Json) -> Message:
        return self._say("iopub", msg_type, content, None)

    def notice(self, text: str, request: Message | None, *, is_flood: bool) -> Message:
        """A line on stderr, in the request's cell, about messages that are missing there."""
        notice = self._say("iopub", "stream", {"name": "stderr", "text": f"\n[{text}]\n"}, request)
        return notice._replace(metadata=FLOOD_NOTICE if is_flood else GAP_NOTICE)

    def gap_notice(self, gap: Gap, *, is_internal: bool) -> Message:
        who = "the server" if is_internal else "this client"
        notice = self.notice(f"{gap.count} messages were dropped: {who} fell behind.", None, is_flood=True)
        like = gap.sample
        return notice._replace(
            parent_header=like.parent_header, parent_id=like.parent_id, parent_type=like.parent_type
        )

    def _say(self, channel: str, msg_type: str, content: Json, parent: Message | None) -> Message:
        return self.author.write(channel, msg_type, content, session=self.kernel_session, parent=parent)
