"""The two ways that a kernel websocket lays a message out."""

import struct
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from attrs import frozen

from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.message import (
    LARGE_PART_BYTES,
    Buffer,
    Message,
    decode_buffers,
    from_object,
    from_parts,
)

PART_LIMIT = 100_000

Frame = tuple[bool, Sequence[Buffer]]
"""Whether a websocket message is text, and its payload in pieces, so that a large one is not copied."""


@frozen
class Framing:
    subprotocol: str | None
    encode: Callable[[Message], Frame]
    decode: Callable[[bytes | str], Message]


def _encode_v1(message: Message) -> Frame:
    parts = (
        message.channel.encode(),
        message.header,
        message.parent_header,
        message.metadata,
        message.content,
        *message.buffers,
    )
    count = len(parts) + 1
    offsets = accumulate(map(len, parts), initial=8 * (count + 1))
    return False, (struct.pack(f"<{count + 1}Q", count, *offsets), *parts)


def _decode_v1(frame: bytes | str) -> Message:
    if isinstance(frame, str):
        raise BadInput("the v1 framing has only binary frames")
    channel, *parts = _cut(frame, _read_offsets(frame, "<", "Q"))
    return from_parts(str(channel, "utf-8", "replace"), parts)


def _encode_legacy(message: Message) -> Frame:
    text = (
        b'{"header":%b,"parent_header":%b,"metadata":%b,"content":'
        % (message.header, message.parent_header, message.metadata),
        message.content,
        b',"channel":"%b","msg_id":%b,"msg_type":%b%b}'
        % (
            message.channel.encode(),
            jsontext.dump(message.msg_id),
            jsontext.dump(message.msg_type),
            b"" if message.buffers else b',"buffers":[]',
        ),
    )
    if not message.buffers:
        return True, text
    sizes = (sum(map(len, text)), *map(len, message.buffers))
    offsets = accumulate(sizes[:-1], initial=4 * (len(sizes) + 1))
    return False, (struct.pack(f">{len(sizes) + 1}I", len(sizes), *offsets), *text, *message.buffers)


def _decode_legacy(frame: bytes | str) -> Message:
    if isinstance(frame, str):
        whole = jsontext.parse_object(frame, "the message")
        buffers: Sequence[Buffer] = decode_buffers(whole)
    else:
        text, *buffers = _cut(frame, (*_read_offsets(frame, ">", "I"), len(frame)))
        whole = jsontext.parse_object(bytes(text), "the message")
    return from_object(jsontext.optional(whole, "channel", str) or "shell", whole, buffers)


def _read_offsets(frame: bytes, order: str, word: str) -> tuple[int, ...]:
    try:
        (count,) = struct.unpack_from(order + word, frame)
        if count > PART_LIMIT:
            raise BadInput(f"a frame has at most {PART_LIMIT} parts, and this one claims {count}")
        return struct.unpack_from(f"{order}{count}{word}", frame, struct.calcsize(order + word))
    except struct.error:
        raise BadInput("the frame ends inside its table of offsets") from None


def _cut(frame: bytes, offsets: Sequence[int]) -> list[Buffer]:
    if len(offsets) < 2 or offsets[-1] > len(frame) or sorted(offsets) != list(offsets):
        raise BadInput("the frame's offsets do not fit it")
    return [
        (memoryview(frame) if end - start > LARGE_PART_BYTES else frame)[start:end]
        for start, end in pairwise(offsets)
    ]


V1 = Framing("v1.kernel.websocket.jupyter.org", _encode_v1, _decode_v1)
LEGACY = Framing(None, _encode_legacy, _decode_legacy)


def choose_framing(subprotocols: Sequence[str | None]) -> Framing:
    return V1 if V1.subprotocol in subprotocols else LEGACY
