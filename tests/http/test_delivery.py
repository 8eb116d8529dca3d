"""Nothing is lost, doubled or left hanging between a kernel and its clients."""

import os
import re

import psutil
import pytest
from support.client import Client, answers, content_of, eventually, kind, printed, result
from support.programs import daemon
from support.raw import RawSocket
from support.specs import BARE_KERNEL, install_spec
from websockets.exceptions import ConnectionClosed
from wsproto import events

from ganymede.http.api import channels

COUNTING = "import time\nfor i in range(400): print(i, flush=True); time.sleep(0.002)"
# Keeps within 20 MB of one reader, which makes that one fast however busy the machine is.
PRINTING_WITHOUT_END = """import itertools, os, time
for i in itertools.count():
    while i > os.path.getsize({tally!r}) + 100: time.sleep(0.001)
    print(str(i).ljust(200_000), flush=True)"""
MASKED_PONG = b"\x8a\x80\0\0\0\0"


def numbers(messages):
    return [int(word) for word in printed(messages).split()]


@pytest.fixture
def bare(client):
    install_spec("bare", BARE_KERNEL)
    return client


def test_a_client_that_returns_gets_what_it_missed_once(client):
    kernel = client.kernel("python3", session_id="s")
    stayer = client.attach(kernel.id)
    request = kernel.execute(COUNTING)
    seen = kernel.until("stream") + kernel.close()
    assert numbers(stayer.until("idle", request)) == list(range(400))
    seen += client.attach(kernel.id, "s").finish(request)
    assert numbers(seen) == list(range(400))


def test_after_a_silent_drop_there_is_no_gap_and_what_was_confirmed_is_not_repeated(client):
    stayer = client.kernel()
    with RawSocket(client, stayer.id, "s") as link:
        request = link.execute("hang")
        link.until("execute_input")
        client.host.print(stayer.id, request, "read ")
        link.until("stream")
        while not isinstance(event := link.next_event(), events.Ping):
            pass
        link.send_event(event.response())
        link.until("idle", link.execute("proves that the server has had the pong"))
        client.host.print(stayer.id, request, "unread ")
        client.host.finish(stayer.id, request)
        stayer.until("idle", request)
        assert printed(client.attach(stayer.id, "s").finish(request)) == "unread "


def test_a_pong_behind_the_close_frame_does_not_cost_a_slow_client_what_was_written(bare):
    stayer = bare.kernel("bare")
    with RawSocket(bare, stayer.id, "s") as link:
        request = link.execute("flood(1000)")
        stayer.until("idle", request)
        link.send_event(events.CloseConnection(1000))
        eventually(lambda: bare.model(stayer.id)["connections"] == 1)
        link.socket.sendall(MASKED_PONG)
        seen = link.rest()
    seen += bare.attach(stayer.id, "s").finish(request, already=seen)
    assert numbers(seen) == list(range(1000))


def test_what_follows_restarting_reaches_a_client_that_leaves_on_reading_it(client, monkeypatch):
    monkeypatch.setattr(channels, "PAUSE_AFTER_RESTARTING_SECS", 3600)
    stayer = client.kernel()
    with RawSocket(client, stayer.id, "lab") as lab:
        client.server.ended(stayer.id, "lost")
        stayer.until("restarting")
        request = lab.execute("sent before it read the status")
        stayer.run("speaking ends the pause")
        eventually(lambda: len(client.host.codes()) == 2)
        lab.until("restarting")
        lab.send_event(events.CloseConnection(1000))
        seen = client.attach(stayer.id, "lab").until("execute_reply", request)
    assert "restarting" not in map(kind, seen)
    assert result([m for m in seen if answers(m, request)]) == "sent before it read the status"


@pytest.mark.parametrize("old_page_goes_first", [True, False])
def test_a_reload_during_input_is_prompted_again(client, old_page_goes_first):
    old = client.kernel("python3")
    request = old.execute("print(input('name? '))")
    old.until("input_request")
    if old_page_goes_first:
        old.close()
    new = client.attach(old.id)
    old.close()
    prompt = new.until("input_request")[-1]
    assert prompt["content"]["prompt"] == "name? "
    new.send("input_reply", {"value": "Io"}, channel="stdin", parent=prompt)
    assert printed(new.until("idle", request)) == "Io\n"


def test_heavy_output_all_arrives_in_order(client):
    kernel = client.kernel("python3", v1=True)
    assert numbers(kernel.run("for i in range(20_000): print(i, flush=True)")) == list(range(20_000))
    displays = [
        m["content"]["data"]["text/plain"]
        for m in kernel.run("for i in range(9000): display(i)")
        if kind(m) == "display_data"
    ]
    assert displays == [str(i) for i in range(9000)]
    assert printed(kernel.run("print('x' * 5_000_000)")) == "x" * 5_000_000 + "\n"


def test_a_client_that_never_reads_costs_the_others_nothing(tmp_path):
    (tally := tmp_path / "a byte for each line read").touch()
    with daemon() as (process, url), Client(url) as client:
        fast = client.kernel("python3", v1=True)
        with RawSocket(client, fast.id, "slow") as slow, RawSocket(client, fast.id, "never"):
            server = psutil.Process(process.pid)
            at_rest = server.memory_info().rss
            request, got = fast.execute(PRINTING_WITHOUT_END.format(tally=str(tally))), []
            for _ in range(2000):
                got += numbers(fast.until("stream"))
                os.truncate(tally, len(got))
            assert server.memory_info().rss - at_rest < 200 * 2**20  # Of the 400 MB that were printed.
            client.json("POST", f"api/kernels/{fast.id}/interrupt", status=204)
            rest = fast.finish(request)
            got += numbers(rest)
            assert got == list(range(len(got)))
            assert content_of(rest, "error")["ename"] == "KeyboardInterrupt"

            streams = [m["content"]["text"] for m in slow.until("idle", request) if kind(m) == "stream"]
            (notice,) = filter(
                None, (re.search(r"(\d+) messages were dropped", text[:99]) for text in streams)
            )
            assert len(streams) - 1 + int(notice[1]) == 2000 + sum(kind(m) == "stream" for m in rest)
            process.terminate()
            assert process.wait(30) == 0


@pytest.mark.parametrize("v1", [False, True])
@pytest.mark.parametrize("name", ["bare", "fake"])
def test_a_large_buffer_goes_both_ways_intact(bare, name, v1):
    kernel, buffer = bare.kernel(name, v1=v1), os.urandom(50_000_000)
    kernel.send("comm_msg", {"comm_id": "c"}, buffers=[buffer])
    assert kernel.until("comm_msg")[-1]["buffers"] == [buffer]


ODD_CONTENT = [
    (b'{"v": [NaN, -Infinity, "NaN"]}', [None, None, "NaN"]),
    (b'{"v": "\\ud800"}', "\ud800"),
    (b'{"v": "caf\xe9"}', "caf\ufffd"),
    (b' {"v": 123456789012345678901234567890}\n', 123456789012345678901234567890),
]


@pytest.mark.parametrize("v1", [False, True])
def test_browsers_can_parse_whatever_a_kernel_emits(bare, v1):
    process, in_app = bare.kernel("bare", v1=v1), bare.kernel(v1=v1)
    for content, value in ODD_CONTENT:
        assert content_of(process.run(f"publish('odd', {content!r})"), "odd") == {"v": value}
        bare.server.deliver(
            in_app.id, "iopub", b'{"header": {"msg_id": "1", "msg_type": "odd"}, "content": %b}' % content
        )
        assert in_app.until("odd")[-1]["content"] == {"v": value}


@pytest.mark.parametrize(
    "code",
    [
        "iopub.send(b'noise')",
        "iopub.send_multipart([b'<IDS|MSG>', b''])",
        "publish('stream', b'{}, \"channel\": \"shell\"')",
        "publish('stream', b'[]')",
        "publish('stream', b'{\"a\":' * 201 + b'1' + b'}' * 201)",
    ],
)
def test_malformed_output_is_logged_and_harms_nobody(bare, code):
    kernel = bare.kernel("bare")
    assert [kind(m) for m in kernel.run(code + "; say('ok')")].count("stream") == 1
    assert "Dropped a message on iopub" in bare.log(kernel.id)


def test_a_kernel_cannot_speak_for_the_server_or_confuse_it(bare):
    kernel = bare.kernel("bare")
    odd = "{'execution_state': 'dead'}, {'execution_state': []}, {}"
    seen = kernel.run(f"for content in ({odd}): publish('status', content)")
    assert sorted(map(kind, seen)) == ["busy", "execute_input", "execute_reply", "idle"]


def test_closing_amid_heavy_output_harms_nothing(bare, caplog):
    stayer = bare.kernel("bare")
    request = stayer.execute("flood(0, width=2000, pause=0.001)")
    for round_ in range(200):
        with RawSocket(bare, stayer.id, f"s{round_ % 50}") as rude:
            rude.next_event()
            if round_ % 2:
                rude.send_event(events.CloseConnection(1000))
    bare.post(f"api/kernels/{stayer.id}/interrupt")
    got = numbers(stayer.finish(request))
    assert got == list(range(len(got)))
    eventually(lambda: bare.model(stayer.id)["connections"] == 1)
    assert (bare.model(stayer.id)["lifecycle"]["run"], caplog.records) == (1, [])


def test_a_request_to_a_subshell_that_is_gone_is_answered(client):
    kernel = client.kernel("python3")
    subshell = kernel.ask("create_subshell_request", channel="control")["subshell_id"]
    assert (
        kernel.ask("execute_request", {"code": "1", "silent": False}, subshell_id=subshell)["status"] == "ok"
    )
    kernel.ask("delete_subshell_request", {"subshell_id": subshell}, channel="control")
    assert (
        kernel.ask("execute_request", {"code": "1", "silent": False}, subshell_id=subshell)["status"]
        == "error"
    )
    assert client.model(kernel.id)["execution_state"] == "idle"


def test_a_message_over_the_limit_closes_its_socket_with_1009(client):
    kernel = client.kernel()
    with RawSocket(client, kernel.id) as rude:
        rude.socket.sendall(b"\x82\xff" + (2**28 + 1).to_bytes(8, "big") + bytes(4) + b"only the beginning")
        assert rude.next_event().code == 1009
    assert result(kernel.run("1")) == "1"


def test_a_dead_kernels_socket_closes_so_that_clients_do_not_return(client):
    kernel = client.kernel()
    client.delete(f"api/kernels/{kernel.id}")
    assert kernel.until("dead")[-1]["content"]["reason"] == "requested"
    with pytest.raises(ConnectionClosed) as closed:
        kernel.receive()
    assert closed.value.rcvd.code == 1001


def test_a_kernel_that_outruns_the_server_has_its_drops_announced(bare, monkeypatch):
    monkeypatch.setattr("ganymede.backends.local.intake.INTAKE_LIMIT", 50_000)
    monkeypatch.setattr("ganymede.backends.local.zeromq.BATCH_MESSAGES", 1)
    kernel = bare.kernel("bare")
    seen = kernel.run(
        "dot = sign('stream', {'name': 'stdout', 'text': '.'})\nfor _ in range(20_000): send(iopub, dot)"
    )
    counts = [int(count) for count in re.findall(r"(\d+) messages were dropped", printed(seen))]
    assert counts
    assert sum(counts) + sum(m["content"].get("text") == "." for m in seen) == 20_000


def test_a_client_that_asks_for_kernel_info_amid_a_cell_is_left_seeing_busy(client):
    kernel = client.kernel()
    kernel.execute("hang")
    kernel.until("execute_input")
    kernel.until("idle", kernel.send("kernel_info_request", channel="control"))
    assert kernel.until("busy")[-1]["parent_header"] == {}
