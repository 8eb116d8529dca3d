"""Properties of the websocket framings and of the reader of hosts' messages."""

import base64
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import client
from support.client import PARTS, strict_json

from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.framing import LEGACY, V1
from ganymede.protocol.message import from_json, from_parts, to_json

texts = st.text(max_size=8) | st.sampled_from(["\ud800", "a\udfff", '"}', "\\", "\0", "\u2028", "%b"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=5)
objects = st.dictionaries(texts, values, max_size=2)
names = texts.filter(bool)
headers = st.fixed_dictionaries(
    {"msg_id": names, "msg_type": names, "session": texts, "username": texts, "version": texts}
)
messages = st.fixed_dictionaries(
    {
        "channel": st.sampled_from(["shell", "control", "stdin"]),
        "header": headers,
        "parent_header": objects,
        "metadata": objects,
        "content": objects,
    }
)
buffer_lists = st.lists(st.binary(max_size=20), max_size=3)


def as_host_json(message, buffers):
    return json.dumps(
        message | {"buffers": [base64.b64encode(buffer).decode() for buffer in buffers]}
    ).encode()


def from_host_json(data):
    message = strict_json(data)
    return message | {"buffers": [base64.b64decode(text) for text in message["buffers"]]}


def legacy_frame(message):
    is_text, pieces = LEGACY.encode(message)
    payload = b"".join(pieces)
    return payload.decode() if is_text else payload


WAYS_IN = {
    "v1": (client.encode_v1, V1.decode),
    "legacy": (client.encode_legacy, LEGACY.decode),
    "host": (as_host_json, lambda data: from_json("shell", data)),
}
WAYS_OUT = [
    lambda message: client.decode_v1(b"".join(V1.encode(message)[1])),
    lambda message: client.decode_legacy(legacy_frame(message)),
    lambda message: from_host_json(to_json(message)),
]


@pytest.mark.parametrize("way_in", WAYS_IN)
@given(messages, buffer_lists)
def test_a_message_survives_any_way_in_and_out(way_in, message, buffers):
    write, read = WAYS_IN[way_in]
    for way_out in WAYS_OUT:
        got = way_out(read(write(message, buffers)))
        assert [got[part] for part in (*PARTS, "buffers")] == [*(message[part] for part in PARTS), buffers]


@pytest.mark.parametrize("way_in", WAYS_IN)
@given(messages, buffer_lists, st.integers(0, 300), st.integers(0, 20), st.binary(max_size=4))
def test_a_damaged_message_is_refused_or_still_fit_for_browsers(way_in, message, buffers, at, cut, noise):
    write, read = WAYS_IN[way_in]
    frame = write(message, buffers)
    damaged = frame[:at] + (noise.decode("latin-1") if isinstance(frame, str) else noise) + frame[at + cut :]
    with contextlib.suppress(BadInput):
        accepted = read(damaged)._replace(channel="shell")
        assert len({json.dumps([way_out(accepted)[part] for part in PARTS]) for way_out in WAYS_OUT}) == 1


@given(st.fixed_dictionaries({}, optional=dict.fromkeys((*PARTS, "buffers"), values | headers)))
def test_a_hosts_message_of_any_shape_is_read_or_refused(whole):
    with contextlib.suppress(BadInput):
        assert from_host_json(to_json(from_json("iopub", json.dumps(whole).encode())))["header"]["msg_id"]


def test_a_short_header_is_filled_in_for_jupyterlab():
    message = from_parts("iopub", [b'{"msg_id": "1", "msg_type": "t"}', b"null", b"{}", b"{}"])
    assert set(json.loads(message.header)) == {"msg_id", "msg_type", "session", "username", "version"}


def test_depth_is_limited_to_200_and_brackets_in_text_do_not_count():
    assert jsontext.parse("[" * 200 + f'"{"[" * 999}"' + "]" * 200, "it")
    with pytest.raises(BadInput, match="200 deep"):
        jsontext.parse("[" * 201 + "]" * 201, "it")
