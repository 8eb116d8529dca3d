"""Each clause of ganymede.h, through the C functions and through the Python API alike."""

import base64
import threading
from ctypes import byref, c_void_p, string_at

import httpx
import pytest
from support.client import Client, content_of, eventually, kind, message, printed, result
from support.hosts import CError, CServer, FakeHost, load_library

import ganymede

REFUSED = (CError, ganymede.Refusal)


@pytest.fixture(params=[CServer, ganymede.start], ids=["through_c", "through_python"])
def start(request, stack, tmp_path):
    def start(**config):
        return stack.enter_context(request.param(**{"root_dir": tmp_path, "local_kernels": False} | config))

    return start


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def host(server):
    host = FakeHost(server)
    server.register({"name": "fake", "env": {"FROM_SPEC": "1"}}, host)
    return host


@pytest.fixture
def client(stack, server, host):
    return stack.enter_context(Client(server.url))


def test_start_returns_a_url_that_answers(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert httpx.get(server.url.replace("/?token=", "/api/kernels?token=")).json() == []


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"prot": 1}, "prot. Did you mean port"),
        ({"port": "80"}, "port"),
        ({"root_dir": "/no/such"}, "root_dir"),
    ],
)
def test_a_bad_config_is_named(start, config, named):
    with pytest.raises(REFUSED, match=named):
        start(**config)


def test_a_port_in_use_is_named(start, client):
    with pytest.raises(REFUSED, match=f"port {client.address[1]}.*in use"):
        start(port=client.address[1])


def test_nulls_are_harmless_through_c():
    library, error = load_library(), c_void_p()
    library.ganymede_server_stop(None)
    library.ganymede_string_free(None)
    library.ganymede_kernel_ended(None, None, None)
    library.ganymede_kernel_log(None, None, None, None)
    assert library.ganymede_server_url(None) is None
    assert library.ganymede_server_suspend(None, 1) == library.ganymede_server_resume(None, None) == 1
    assert (
        library.ganymede_server_observe(None, None, None)
        == library.ganymede_kernel_unregister(None, None, None)
        == 1
    )
    assert library.ganymede_server_start(b"{", None) is None
    assert library.ganymede_server_start(b"[]", byref(error)) is None
    assert string_at(error) == b"config_json must be a JSON object"
    library.ganymede_string_free(error)

    handle = library.ganymede_server_start(None, None)
    arguments = [handle, b"id", b"iopub", b"{}"]
    for position in range(4):
        assert library.ganymede_kernel_deliver(*arguments[:position], None, *arguments[position + 1 :]) == 1
    assert library.ganymede_kernel_register(handle, b"{}", None, None) != 0
    assert library.ganymede_kernel_unregister(handle, None, None) != 0
    library.ganymede_kernel_log(handle, b"id", None, None)
    library.ganymede_server_stop(handle)


def test_a_spec_is_listed_as_soon_as_it_is_registered(server, client):
    metadata = {"capabilities": {"fs": False}, "odd": [1.5, {"é": None}]}
    server.register(
        {"name": "My.Kernel_1", "interrupt_mode": "signal", "metadata": metadata}, FakeHost(server)
    )
    listing = client.json("GET", "api/kernelspecs")
    assert (list(listing["kernelspecs"]), listing["default"]) == (["fake", "my.kernel_1"], "fake")
    spec = listing["kernelspecs"]["my.kernel_1"]["spec"]
    assert (spec["interrupt_mode"], spec["metadata"], spec["argv"]) == ("message", metadata, [])


def test_registered_kernels_follow_local_ones_and_hide_their_namesakes(start):
    server = start(local_kernels=True)
    server.register({"name": "app"}, FakeHost(server))
    with Client(server.url) as client:
        listing = client.json("GET", "api/kernelspecs")
        assert (list(listing["kernelspecs"])[-1], listing["default"]) == ("app", "python3")
        server.register({"name": "python3"}, FakeHost(server))
        assert result(client.kernel("python3").run("6 * 7")) == "6 * 7"


@pytest.mark.parametrize(
    "spec", ["{", "[]", {}, {"name": "a b"}, {"name": ""}, {"name": "ok\n"}, {"name": "FAKE"}]
)
def test_a_failed_registration_is_never_released_and_the_first_stays(server, host, client, spec):
    second = FakeHost(server)
    with pytest.raises(REFUSED):
        server.register(spec, second)
    client.start_ready("fake")
    server.stop()
    assert (second.calls, host.names().count("release")) == ([], 1)


@pytest.mark.parametrize("callback", ["start", "send", "stop"])
def test_a_missing_callback_is_refused(server, callback):
    host = FakeHost(server)
    setattr(host, callback, None)
    with pytest.raises(REFUSED, match=callback):
        server.register({"name": "x"}, host)


def test_release_is_optional(server, client):
    host = FakeHost(server)
    host.release = None
    server.register({"name": "x"}, host)
    client.start_ready("x")
    server.stop()
    assert host.names()[-1] == "stop"


def test_a_launch_says_where_and_for_which_notebook(client, host, server, tmp_path):
    (tmp_path / "a").mkdir()
    session = client.open_session("a/0b1c2d3e-0000-4000-8000-0123456789ab", name="né.ipynb")
    kernel_id = session["kernel"]["id"]
    client.wait_for(kernel_id, state="idle")
    client.json("PATCH", f"api/sessions/{session['id']}", {"path": "moved.ipynb"})
    server.ended(kernel_id, "lost")
    client.wait_for(kernel_id, state="idle", run=2)

    first, second = host.launches
    assert first.pop("run_id") != second["run_id"]
    env = {"FROM_SPEC": "1", "JPY_SESSION_NAME": str(tmp_path / "a/né.ipynb")}
    assert first == {"kernelspec": "fake", "cwd": str(tmp_path / "a"), "env": env}
    assert second["env"]["JPY_SESSION_NAME"] == str(tmp_path / "moved.ipynb")
    assert {kernel for _, kernel in host.calls} == {kernel_id}


def test_callbacks_run_on_one_thread_that_is_not_the_callers(client, host, server):
    client.kernel().run("1")
    server.stop()
    assert len(host.threads) == 1
    assert threading.get_ident() not in host.threads


def test_messages_keep_their_order_both_ways_and_ended_comes_after_them(client, host, server):
    kernel = client.kernel()
    codes = [str(number) for number in range(200)]
    request = [kernel.execute(code) for code in [*codes, "hang"]][-1]
    kernel.until("execute_input", request)
    assert host.codes()[:-1] == codes
    for code in codes:
        host.print(kernel.id, request, code + " ")
    server.ended(kernel.id, "lost")
    seen = kernel.until("restarting")
    assert printed(seen).split() == codes
    assert [kind(m) for m in seen[-4:]] == ["error", "execute_reply", "idle", "restarting"]


@pytest.mark.parametrize("v1", [False, True])
def test_buffers_are_base64(client, host, v1):
    kernel, buffers = client.kernel(v1=v1), [bytes(range(256)), b""]
    kernel.send("comm_msg", {"comm_id": "c"}, buffers=buffers)
    assert kernel.until("comm_msg")[-1]["buffers"] == buffers
    assert [base64.b64decode(text) for text in host.received[-1]["buffers"]] == buffers


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"header": {"msg_id": 1}}', "[" * 5000])
def test_an_unreadable_message_is_dropped_and_logged(client, server, text):
    kernel = client.kernel()
    assert server.deliver(kernel.id, "iopub", text) == 0
    assert result(kernel.run("still here")) == "still here"
    assert "Dropped a message on iopub" in client.log(kernel.id)


def test_deliver_says_why_it_refuses(client, server):
    kernel_id = client.start_ready()
    assert server.deliver(kernel_id, "hb", "{}") == 1
    assert server.deliver("no such kernel", "iopub", "{}") == 2
    assert server.deliver(kernel_id, "iopub", b" " * (2**28 + 1)) == 4
    client.json("DELETE", f"api/kernels/{kernel_id}")
    assert server.deliver(kernel_id, "iopub", "{}") == 2


def test_a_full_queue_refuses_messages_but_not_the_end(client, server, host):
    results, piece = [], b" " * (100 * 2**20)

    def fill(kernel_id, channel, request):  # The server reads nothing while it is in a callback.
        del host.send
        results.extend(server.deliver(kernel_id, "iopub", piece) for _ in range(3))
        server.ended(kernel_id, "lost")

    kernel = client.kernel()
    host.send = fill
    kernel.execute("1")
    kernel.until("restarting")
    assert results == [0, 0, 3]


@pytest.mark.parametrize(
    ("given", "reason"), [("lost", "lost"), ("exited", "exited"), ("LOST", "exited"), (None, "exited")]
)
def test_only_lost_means_lost(client, server, host, given, reason):
    kernel = client.kernel()
    server.ended(kernel.id, given)
    assert kernel.until("restarting")[-1]["content"]["reason"] == reason
    client.wait_for(kernel.id, state="idle", run=2, losses=reason == "lost", crashes=reason == "exited")
    assert "stop" not in host.names()


def test_an_ended_runs_id_never_reaches_its_successor(client, server, host):
    kernel = client.kernel()
    old_request = kernel.execute("hang")
    kernel.until("execute_input")
    old_run = host.launches[0]["run_id"]
    server.ended(old_run, "lost")
    client.wait_for(kernel.id, state="idle", run=2)
    kernel.until("restarting")

    assert host.print(old_run, None, "late") == 2
    server.ended(old_run, "exited")
    assert host.print(kernel.id, old_request, "answers the old run") == 0
    assert host.print(host.launches[1]["run_id"], None, "new") == 0
    assert printed(kernel.until("stream")) == "new"
    assert client.model(kernel.id)["lifecycle"]["run"] == 2


def test_stop_follows_the_shutdown_reply_and_nothing_follows_stop(client, host):
    kernel_id = client.start_ready()
    client.json("POST", f"api/kernels/{kernel_id}/interrupt", status=204)
    client.json("DELETE", f"api/kernels/{kernel_id}", status=204)
    assert host.names() == ["start", "kernel_info_request", "interrupt_request", "shutdown_request", "stop"]
    assert [m["channel"] for m in host.received] == ["shell", "control", "control"]


def test_stop_does_not_follow_a_failed_start(client, host):
    host.start_results = [7]
    kernel_id = client.start_ready()
    assert host.names() == ["start", "start", "kernel_info_request"]
    assert "start callback returned 7" in client.log(kernel_id)


def test_a_host_may_end_and_register_from_inside_a_callback(client, server, host):
    def send(kernel_id, channel, request):
        del host.send
        server.register({"name": "late"}, FakeHost(server))
        server.ended(kernel_id, "exited")

    kernel = client.kernel()
    host.send = send
    assert content_of(kernel.run("1"), "error")["ename"] == "KernelDied"
    assert "late" in client.json("GET", "api/kernelspecs")["kernelspecs"]


def test_stopping_ends_even_a_deaf_kernel_and_releases_last(start):
    server = start(shutdown_grace_secs=0.05)
    host = FakeHost(server)
    host.ignores = {"shutdown_request"}
    server.register({"name": "fake"}, host)
    with Client(server.url) as client:
        kernel = client.kernel()
        server.stop()
        assert kind(kernel.rest()[-1]) == "dead"
        with pytest.raises(httpx.TransportError):
            client.get("api")
    assert host.names()[-3:] == ["shutdown_request", "stop", "release"]


def test_a_stopped_server_is_harmless(client, server, host):
    kernel_id = client.start_ready()
    server.stop()
    calls = list(host.calls)
    assert server.deliver(kernel_id, "iopub", message("stream")) == 2
    server.ended(kernel_id, "lost")
    server.stop()
    with pytest.raises(REFUSED, match="stopped"):
        server.register({"name": "late"}, host)
    assert host.calls == calls


def test_two_servers_are_apart(start, client, server):
    kernel_id, other = client.start_ready(), start()
    assert other.deliver(kernel_id, "iopub", "{}") == 2
    other.stop()
    eventually(lambda: client.model(kernel_id)["execution_state"] == "idle")
