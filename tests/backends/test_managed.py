"""The protocol that the server speaks for a managed kernel, with the test as its host."""

import json
from collections import Counter
from contextlib import asynccontextmanager

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from support.client import content_of, kind, message
from support.stage import settle, staged, wait

from ganymede.actors.kernel.handle import Place
from ganymede.backends.in_app.managed import kernel as managed_kernel
from ganymede.backends.in_app.managed.kernel import ManagedKernel
from ganymede.backends.in_app.managed.spec import KINDS, ManagedSpec
from ganymede.errors import BadInput
from ganymede.protocol.message import Author, from_object, to_json

FAILURE = {"status": "error", "ename": "Oops"}


class Host:
    def __init__(self, stage):
        self.stage, self.received = stage, []

    def start(self, kernel_id, launch):
        return 0

    def send(self, kernel_id, channel, text):
        self.received.append(json.loads(text))

    def stop(self, kernel_id):
        pass

    async def say(self, channel, msg_type, content=None):
        self.stage.deliver(self.stage.kernel.id, channel, {"msg_type": msg_type, "content": content})
        await settle()

    def codes(self):
        return [request["content"].get("code") for request in self.received]


@asynccontextmanager
async def managed(*answers):
    async with staged() as stage:
        host = Host(stage)
        stage.registered.register(json.dumps({"name": "m", "managed": ["execute", *answers]}).encode(), host)
        stage.kernel = await stage.kernels.start(await stage.registered.find("m"), Place())
        yield host, await stage.attach()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"managed": ["complete"]}, 'must have "execute"'),
        ({"managed": ["execute", "Complete"]}, "cannot have 'Complete'"),
        ({"managed": "execute"}, "managed"),
        ({"managed": ["execute"], "language_info": "sql"}, "language_info"),
    ],
)
async def test_a_bad_spec_is_refused_as_it_is_registered(keys, said):
    async with staged() as stage:
        with pytest.raises(BadInput, match=said):
            stage.registered.register(json.dumps({"name": "m"} | keys).encode(), Host(stage))


async def test_the_server_answers_what_the_host_does_not(autojump_clock):
    async with managed() as (host, client):

        async def answer(name, **content):
            return content_of(
                client.answers_to(await client.send(f"{name}_request", content)), f"{name}_reply"
            )

        assert (await answer("complete", code="ab", cursor_pos=9))["matches"] == []
        assert (await answer("inspect", code="ab"))["found"] is False
        assert (await answer("history"))["history"] == []
        assert (await answer("debug"))["ename"] == "NotSupported"
        assert (await answer("complete", code=1))["ename"] == "BadRequest"
        opening = await client.send("comm_open", {"comm_id": "c", "target_name": "t"})
        assert list(map(kind, client.answers_to(opening))) == ["busy", "comm_close", "idle"]
        assert host.received == []


async def test_a_host_that_answers_kernel_info_is_ready_only_then_and_asked_once(autojump_clock):
    async with managed("kernel_info") as (host, client):
        request = await client.execute("1")
        await wait(5)
        assert {*host.codes()} == {None}
        await host.say("shell", "reply", {"banner": "Loaded"})
        await host.say("shell", "reply")
        info = client.answers_to(await client.send("kernel_info_request"))
        assert content_of(info, "kernel_info_reply")["banner"] == "Loaded"
        assert (host.codes(), client.outcome(request)) == ([None, "1"], "ok")


async def test_cells_that_trail_a_failure_are_aborted_and_a_later_one_runs(autojump_clock):
    async with managed() as (host, client):
        failing = await client.execute("first")
        await host.say("shell", "reply", FAILURE)
        trailing = []
        for _ in range(5):
            await wait(0.02)
            trailing.append(await client.execute("trailing"))
        assert client.outcome(failing) is None
        await wait(0.03)
        await client.execute("later")
        assert [client.outcome(request) for request in (failing, *trailing)] == ["error"] + ["aborted"] * 5
        assert host.codes() == ["first", "later"]


async def test_a_client_that_never_pauses_still_hears_of_the_failure(autojump_clock):
    async with managed() as (host, client):
        failing, began = await client.execute("first"), trio.current_time()
        await host.say("shell", "reply", FAILURE)
        while not client.outcome(failing):
            await client.execute("trailing")
            await wait(0.02)
        assert trio.current_time() - began < 1.1


async def test_a_loss_just_after_a_failure_keeps_that_error(autojump_clock):
    async with managed() as (host, client):
        failing = await client.execute("first")
        await host.say("shell", "reply", FAILURE)
        await host.stage.end("lost")
        assert content_of(client.answers_to(failing), "execute_reply")["ename"] == "Oops"


async def test_output_between_cells_goes_under_the_last_that_was_shown(autojump_clock):
    async with managed("complete") as (host, client):
        shown = await client.execute("shown")
        await host.say("shell", "reply")
        await client.send("execute_request", {"code": "hidden", "silent": True})
        await host.say("iopub", "stream", {"text": "silenced"})
        await host.say("shell", "reply")
        await client.send("complete_request", {"code": ""})
        await host.say("iopub", "stream", {"text": "late"})
        assert content_of(client.answers_to(shown), "stream") == {"name": "stdout", "text": "late"}
        assert content_of(client.seen, "stream")["text"] == "late"


@pytest.mark.parametrize(("bound", "most"), [("QUEUED_MESSAGES", 2), ("QUEUED_BYTES", 25_000)])
async def test_comm_messages_wait_for_a_busy_host_only_up_to_a_bound(
    autojump_clock, monkeypatch, bound, most
):
    monkeypatch.setattr(managed_kernel, bound, most)
    async with managed("comm") as (host, client):
        for _ in range(2):
            await client.execute("busy")
            for name in "abc":
                await client.send("comm_open", {"comm_id": name, "target_name": "t" * 10_000})
            await client.send("interrupt_request", channel="control")
            for _ in range(3):
                await host.say("shell", "reply")
        assert [request["content"].get("comm_id") for request in host.received] == [None, "a", "b"] * 2


async def test_streams_that_pile_up_are_joined_in_order_and_outlive_a_loss(autojump_clock):
    async with managed() as (host, client):
        request = await client.execute("1")
        for name in [*["stdout"] * 100, "stderr", "stdout"]:
            host.stage.deliver(
                host.stage.kernel.id, "iopub", {"msg_type": "stream", "content": {"name": name, "text": "."}}
            )
        await host.stage.end("lost")
        streams = [tuple(m["content"].values()) for m in client.answers_to(request) if kind(m) == "stream"]
        assert streams == [("stdout", "." * 100), ("stderr", "."), ("stdout", ".")]


@pytest.mark.parametrize(
    ("channel", "msg_type", "content"),
    [
        ("iopub", "stream", {"text": 1}),
        ("iopub", "display_data", {"text/plain": "no data"}),
        ("iopub", "display_data", {"data": {"text/plain": 5}}),
        ("iopub", "status", {"execution_state": "idle"}),
        ("iopub", "reply", {}),
        ("shell", "execute_reply", {}),
        ("control", "reply", {}),
    ],
)
async def test_what_cannot_be_used_is_dropped_and_the_cell_goes_on(
    autojump_clock, channel, msg_type, content
):
    async with managed() as (host, client):
        request = await client.execute("1")
        await host.say(channel, msg_type, content)
        assert list(map(kind, client.answers_to(request))) == ["busy", "execute_input"]
        await host.say("shell", "reply")
        assert client.outcome(request) == "ok"


REQUESTS = [
    *[("shell", "execute_request", {"code": "", "allow_stdin": True})] * 3,
    ("shell", "execute_request", {"code": "", "silent": True}),
    ("shell", "complete_request", {"code": ""}),
    ("shell", "kernel_info_request", {}),
    ("shell", "comm_open", {"comm_id": "c", "target_name": "t"}),
    ("shell", "comm_msg", {"comm_id": "c"}),
    ("control", "interrupt_request", {}),
    ("control", "kernel_info_request", {}),
    ("stdin", "input_reply", {"value": ""}),
]
SAYINGS = [
    ("shell", "reply", {}),
    ("shell", "reply", FAILURE),
    ("shell", "reply", {"status": "error", "traceback": 7}),
    ("control", "reply", {}),
    ("iopub", "error", FAILURE),
    ("iopub", "comm_close", {"comm_id": "c"}),
    ("stdin", "input_request", {}),
]


@given(st.sets(st.sampled_from(KINDS)), st.lists(st.sampled_from([*REQUESTS, *SAYINGS, None]), max_size=40))
def test_in_any_order_each_request_ends_once_and_the_host_has_one_at_a_time(answers, steps):
    now, held, expected = [0.0], Counter(), Counter()

    def clock():
        return now[0]

    def receive(channel, text):
        held[channel] += 1
        assert held["shell"] <= 1

    def say(channel, msg_type, content):
        held[channel] -= msg_type == "reply" and held[channel] > 0
        try:
            kernel.hear(channel, json.dumps({"msg_type": msg_type, "content": content}).encode())
        except BadInput:
            assert msg_type == "reply"

    spec = ManagedSpec(frozenset({"execute", *answers}), {})
    kernel = ManagedKernel(spec, "run", Author(lambda: "id", clock), clock, receive)
    for step in [*steps, *[SAYINGS[0], SAYINGS[3], None] * len(steps)]:
        if step is None:
            now[0] += 0.03
        elif step in SAYINGS:
            say(*step)
        else:
            channel, msg_type, content = step
            kernel.accept(from_object(channel, sent := message(msg_type, content)))
            endings = [msg_type.replace("request", "reply")] * msg_type.endswith("request")
            if channel != "stdin":
                expected.update((sent["header"]["msg_id"], name) for name in ("busy", "idle", *endings))
        while kernel.advance():
            pass
    seen = [(json.loads(to_json(m))) for m in kernel.outbox]
    ends = [m for m in seen if kind(m) in ("busy", "idle") or kind(m).endswith("_reply")]
    assert Counter((m["parent_header"]["msg_id"], kind(m)) for m in ends) == expected
