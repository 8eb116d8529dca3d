"""A Jupyter message: its serialized parts, and the few fields that routing needs."""

import base64
import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from attrs import frozen

from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

SIZE_LIMIT = 256 * 2**20
PROTOCOL_VERSION = "5.4"

GAP_NOTICE, FLOOD_NOTICE = b'{"ganymede":"gap"}', b'{"ganymede":"flood"}'
"""The metadata of a stream in which the server says that messages are missing, or were too many."""

TO_KERNEL = ("shell", "control", "stdin")
FROM_KERNEL = (*TO_KERNEL, "iopub")

# JupyterLab drops a message whose header lacks one of these.
_HEADER_DEFAULTS = {"session": "", "username": "", "version": PROTOCOL_VERSION}
_LONGEST_CACHED_PART = 1024

LARGE_PART_BYTES = 2**16
Buffer = bytes | memoryview
"""A large one stays where it arrived, since a copy would hold up the event loop."""


class Message(NamedTuple):
    """The four parts are valid JSON objects in UTF-8. A tuple, because one is built for every output."""

    channel: str
    msg_id: str
    msg_type: str
    session: str
    parent_id: str
    parent_type: str
    header: bytes
    parent_header: bytes
    metadata: bytes
    content: bytes
    buffers: tuple[Buffer, ...]
    size: int
    unread: list[Json] | None = None
    """Large content as it was parsed on arrival. The first reader takes it, and the relay drops it."""

    def read_content(self) -> Json:
        content: Json = self.unread.pop() if self.unread else jsontext.decode(self.content.decode())
        return content

    def read_parent_header(self) -> Json:
        parent_header: Json = json.loads(self.parent_header.decode())
        return parent_header

    def read_metadata(self) -> Json:
        metadata: Json = json.loads(self.metadata.decode())
        return metadata

    @property
    def is_gap_notice(self) -> bool:
        return self.metadata in (GAP_NOTICE, FLOOD_NOTICE) and self.msg_type == "stream"

    @property
    def is_request(self) -> bool:
        return self.msg_type.endswith("_request")


def from_parts(channel: str, parts: Sequence[Buffer]) -> Message:
    """Reads header, parent header, metadata, content and buffers, as ZeroMQ and the v1 framing hold them."""
    if len(parts) < 4:
        raise BadInput("a message needs a header, a parent header, metadata and content")
    header, fields = jsontext.vet_object(bytes(parts[0]), "the header")
    if not ("session" in fields and "username" in fields and "version" in fields):
        header = jsontext.dump(_HEADER_DEFAULTS | fields)
    msg_id, msg_type, session = _identify(fields)
    parent_header, parent_id, parent_type = _read_parent(bytes(parts[1]))
    metadata = b"{}" if parts[2] == b"{}" else jsontext.vet_object(bytes(parts[2]), "the metadata")[0]
    content, parsed = jsontext.vet_object(bytes(parts[3]), "the content")
    return Message(
        channel, msg_id, msg_type, session, parent_id, parent_type,
        header, parent_header, metadata, content, tuple(parts[4:]), sum(map(len, parts)),
        [parsed] if len(content) > LARGE_PART_BYTES and channel == "iopub" else None,
    )  # fmt: skip


def from_object(channel: str, whole: Json, buffers: Sequence[Buffer] = ()) -> Message:
    fields = _HEADER_DEFAULTS | jsontext.required(whole, "header", dict)
    parent = jsontext.optional(whole, "parent_header", dict) or {}
    header, parent_header = jsontext.dump(fields), _dump_part(parent)
    metadata = _dump_part(jsontext.optional(whole, "metadata", dict))
    content = _dump_part(jsontext.optional(whole, "content", dict))
    size = len(header) + len(parent_header) + len(metadata) + len(content) + sum(map(len, buffers))
    return Message(
        channel, *_identify(fields), *_identify_parent(parent),
        header, parent_header, metadata, content, tuple(buffers), size,
    )  # fmt: skip


def from_json(channel: str, data: bytes) -> Message:
    """Reads the shape that hosts use, with buffers in base64."""
    whole = jsontext.parse_object(data, "the message")
    return from_object(channel, whole, decode_buffers(whole))


def decode_buffers(whole: Json) -> list[bytes]:
    texts = jsontext.strings(whole, "buffers") if "buffers" in whole else ()
    try:
        return [base64.b64decode(text, validate=True) for text in texts]
    except ValueError as error:
        raise BadInput(f"a buffer is not base64: {error}") from None


def to_json(message: Message) -> bytes:
    buffers = b",".join(b'"%b"' % base64.b64encode(buffer) for buffer in message.buffers)
    return b'{"header":%b,"parent_header":%b,"metadata":%b,"content":%b,"buffers":[%b]}' % (
        message.header, message.parent_header, message.metadata, message.content, buffers,
    )  # fmt: skip


def timestamp(seconds: float) -> str:
    """Always with the fraction and the Z: jupyter_server's gateway client needs both."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


@frozen
class Author:
    """Writes the server's own messages. Its ids and time are given to it, so a simulation repeats."""

    new_id: Callable[[], str]
    now: Callable[[], float]

    def write(
        self,
        channel: str,
        msg_type: str,
        content: Json,
        *,
        session: str,
        parent: Message | None = None,
        metadata: Json | None = None,
        subshell_id: object = None,
    ) -> Message:
        msg_id = self.new_id()
        header: Json = {
            "msg_id": msg_id,
            "msg_type": msg_type,
            "session": session,
            "username": "ganymede",
            "version": PROTOCOL_VERSION,
            "date": timestamp(self.now()),
        }
        if subshell_id is not None:
            header["subshell_id"] = subshell_id
        parts = (
            jsontext.dump(header),
            parent.header if parent else b"{}",
            _dump_part(metadata),
            _dump_part(content),
        )
        parent_id, parent_type = (parent.msg_id, parent.msg_type) if parent else ("", "")
        size = sum(map(len, parts))
        return Message(channel, msg_id, msg_type, session, parent_id, parent_type, *parts, (), size)


def _dump_part(part: Json | None) -> bytes:
    return jsontext.dump(part) if part else b"{}"


def _identify(header: Json) -> tuple[str, str, str]:
    msg_id, msg_type, session = header.get("msg_id"), header.get("msg_type"), header.get("session", "")
    if type(msg_id) is not str or type(msg_type) is not str or not msg_id or not msg_type:
        raise BadInput('the header needs "msg_id" and "msg_type" as strings')
    return msg_id, msg_type, session if type(session) is str else ""


def _identify_parent(parent: Json) -> tuple[str, str]:
    return str(parent.get("msg_id", "")), str(parent.get("msg_type", ""))


def _read_parent(part: bytes) -> tuple[bytes, str, str]:
    read = _parse_parent if len(part) <= _LONGEST_CACHED_PART else _parse_parent.__wrapped__
    return read(part)


@lru_cache(maxsize=64)  # All of a cell's outputs have the same parent, and then share its bytes too.
def _parse_parent(part: bytes) -> tuple[bytes, str, str]:
    vetted, fields = jsontext.vet_object(b"{}" if part == b"null" else part, "the parent header")
    return vetted, *_identify_parent(fields)
