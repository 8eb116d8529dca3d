"""One managed kernel, written in Python, C and Swift, behaves the same. Its cells are orders:

print TEXT, show HTML, ask PROMPT, add N (to the run's total), open TARGET, flood N (lines),
spin (until interrupted), lose
"""

import json
import os
import sys

import pytest
from support.client import Client, content_of, eventually, kind, printed, result
from support.notebooks import write_notebook
from support.programs import TESTS, build_c, running
from support.shipping import with_swift


@pytest.fixture(scope="module", params=["Python", "C", "Swift"])
def app(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (root := folder / "root").mkdir()
    config = {"root_dir": str(root), "state_dir": str(folder / "state"), "local_kernels": False}
    if request.param == "Python":
        command = [sys.executable, "-P", TESTS / "support/managed_subject.py"]
    elif request.param == "C":
        command = [build_c("c/managed_host.c", folder, "-Wl,--no-as-needed", "-ljansson")]
    else:
        program = request.getfixturevalue("swift_products") / "debug/ConformanceHost"
        command = with_swift(program, request.getfixturevalue("lab_bundle"))
    env = os.environ | {"JUPYTER_DATA_DIR": str(folder / "jupyter")}
    with running([*command, json.dumps(config)], env=env) as (_, url):
        yield url, root


@pytest.fixture
def client(app):
    with Client(app[0]) as client:
        yield client
        for kernel in client.json("GET", "api/kernels"):
            client.json("DELETE", f"api/kernels/{kernel['id']}")


@pytest.fixture
def kernel(client):
    return client.kernel("subject")


def reply_of(messages):
    return content_of(messages, "execute_reply")


def test_it_says_what_its_spec_says(kernel):
    info = kernel.ask("kernel_info_request")
    assert (info["status"], info["banner"], info["protocol_version"]) == ("ok", "At your service", "5.4")
    assert info["language_info"].items() >= {"name": "orders", "version": "1"}.items()
    assert kernel.ask("is_complete_request", {"code": "add"}) == {"status": "unknown"}


def test_cells_are_bracketed_counted_and_shown(kernel):
    seen = kernel.run('print é "/ 🪐')
    assert list(map(kind, seen)) == ["busy", "execute_input", "stream", "execute_reply", "idle"]
    assert printed(seen) == 'é "/ 🪐\n'
    assert content_of(kernel.run("show <b>"), "display_data") == {
        "data": {"text/html": "<b>"},
        "metadata": {},
    }
    assert list(map(kind, kernel.run("add 40", silent=True))) == ["busy", "execute_reply", "idle"]
    seen = kernel.run("add 2")
    assert content_of(seen, "execute_result") == {
        "data": {"text/plain": "42"},
        "metadata": {},
        "execution_count": 3,
    }
    assert reply_of(seen) == {"status": "ok", "execution_count": 3, "payload": [], "user_expressions": {}}


def test_a_flood_comes_whole_and_in_order(kernel):
    assert printed(kernel.run("flood 2000")).split() == list(map(str, range(2000)))


def test_an_error_is_shown_once_and_aborts_what_waits(kernel):
    asking, failing, waiting = kernel.execute("ask ?"), kernel.execute("jump"), kernel.execute("add 5")
    kernel.send("input_reply", {"value": ""}, channel="stdin", parent=kernel.until("input_request")[-1])
    kernel.until("idle", asking)
    error = {"ename": "Unknown", "evalue": "jump", "traceback": ["Unknown: jump"]}
    seen = kernel.finish(failing)
    assert content_of(seen, "error") == error
    assert reply_of(seen) == error | {"status": "error", "execution_count": 2}
    assert reply_of(kernel.finish(waiting))["status"] == "aborted"
    kernel.execute("jump", stop_on_error=False)
    assert result(kernel.run("add 1")) == "1"


def test_stdin(kernel):
    request = kernel.execute("ask Name? ")
    prompt = kernel.until("input_request", request)[-1]
    assert prompt["content"] == {"prompt": "Name? ", "password": False}
    kernel.send("input_reply", {"value": "Io"}, channel="stdin", parent=prompt)
    assert result(kernel.finish(request)) == "Io"
    refused = kernel.run("ask Name? ", allow_stdin=False)
    assert (reply_of(refused)["status"], "input_request" in map(kind, refused)) == ("error", False)


@pytest.mark.parametrize(("code", "sign"), [("spin", "stream"), ("ask ?", "input_request")])
def test_an_interrupt_ends_the_cell_and_keeps_the_state(kernel, client, code, sign):
    kernel.run("add 1")
    for _ in range(2):
        request = kernel.execute(code)
        kernel.until(sign, request)
        client.json("POST", f"api/kernels/{kernel.id}/interrupt", status=204)
        assert reply_of(kernel.finish(request))["ename"] == "KeyboardInterrupt"
    assert kernel.ask("interrupt_request", channel="control") == {"status": "ok"}
    assert result(kernel.run("add 1")) == "2"


def test_completion_and_inspection(kernel):
    assert kernel.ask("complete_request", {"code": "🪐 ax", "cursor_pos": 3}) == {
        "status": "ok",
        "matches": ["add", "ask"],
        "cursor_start": 2,
        "cursor_end": 3,
        "metadata": {},
    }
    found = kernel.ask("inspect_request", {"code": "🪐 add 1", "cursor_pos": 3})
    assert (found["found"], found["data"]) == (True, {"text/plain": "Adds to the total."})
    assert kernel.ask("inspect_request", {"code": "other", "cursor_pos": 0})["found"] is False


def test_comms_with_buffers(kernel):
    kernel.send("comm_open", {"comm_id": "refused", "target_name": "other", "data": {}})
    assert kernel.until("comm_close")[-1]["content"]["comm_id"] == "refused"

    kernel.send("comm_open", {"comm_id": "c", "target_name": "echo", "data": {}})
    data, buffers = {"n": [1, 2.5, None, True, 2**53 + 1]}, [os.urandom(1_000_000), b"", b"\xff"]
    sent = kernel.send("comm_msg", {"comm_id": "c", "data": data}, buffers=buffers)
    echo = kernel.until("comm_msg", sent)[-1]
    assert (echo["content"]["comm_id"], echo["content"]["data"], echo["buffers"]) == ("c", data, buffers)

    (opened,) = (message for message in kernel.run("open plot") if kind(message) == "comm_open")
    assert opened["buffers"] == [b"\0\xff"]
    own = {opened["content"]["comm_id"]: {"target_name": "plot"}}
    assert kernel.ask("comm_info_request")["comms"] == own | {"c": {"target_name": "echo"}}
    assert kernel.ask("comm_info_request", {"target_name": "plot"})["comms"] == own
    kernel.send("comm_close", {"comm_id": "c", "data": {}})
    assert kernel.ask("comm_info_request")["comms"] == own


def test_a_loss_is_no_crash_and_restore_brings_back_the_state(client, app):
    write_notebook(app[1] / "a.ipynb", {"a": "add 40", "b": "add 2"})
    kernel = client.attach(client.open_session("a.ipynb", "subject")["kernel"]["id"])
    client.run_cells(kernel.id, "a.ipynb", "all")
    assert reply_of(kernel.run("lose"))["ename"] == "KernelLost"
    client.wait_for(kernel.id, state="idle", run=2, losses=1, crashes=0)
    eventually(lambda: client.plan(kernel.id)["cells"])
    assert client.restore(kernel.id)["ran"] == ["a", "b"]
    assert result(kernel.run("add 0")) == "42"


def test_a_restart_amid_a_cell_gives_a_new_run(kernel, client):
    kernel.run("add 1")
    kernel.until("stream", kernel.execute("spin"))
    client.json("POST", f"api/kernels/{kernel.id}/restart")
    seen = kernel.run("add 1")
    assert (result(seen), reply_of(seen)["execution_count"]) == ("1", 1)
    assert "Dropped" not in client.log(kernel.id)
