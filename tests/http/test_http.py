"""Kernels and sessions over HTTP."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import V1, answers, content_of, kind, message, result
from websockets.exceptions import ConnectionClosed, InvalidStatus


def test_the_server_describes_itself(client):
    client.kernel()
    assert client.json("GET", "api/status").items() >= {"kernels": 1, "connections": 1}.items()
    me = client.json("GET", "api/me", params={"permissions": '{"kernels": ["read"]}'})
    assert me["identity"]["username"]
    assert me["permissions"] == {"kernels": ["read"]}


def test_a_kernels_model(client):
    response = client.post("api/kernels?1798753077000", json={"name": "fake"})
    kernel_id = response.json()["id"]
    assert response.headers["location"] == f"/api/kernels/{kernel_id}"
    client.wait_for(kernel_id, state="idle")
    (model,) = client.json("GET", "api/kernels/")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", model.pop("last_activity"))
    assert model == {
        "id": kernel_id,
        "name": "fake",
        "execution_state": "idle",
        "connections": 0,
        "lifecycle": {
            "state": "idle",
            "reason": None,
            "run": 1,
            "crashes": 0,
            "losses": 0,
            "waits_for_demand": False,
            "is_being_adopted": False,
        },
        "capabilities": {"fs": True},
    }


def test_default_kernel_is_a_setting(serve):
    client = serve(default_kernel="Fake")
    assert (
        client.json("GET", "api/kernelspecs")["default"]
        == client.json("POST", "api/kernels")["name"]
        == "fake"
    )


@pytest.mark.parametrize("v1", [False, True])
def test_iopub_goes_to_all_and_replies_and_prompts_to_the_asker(client, v1):
    asker = client.kernel(v1=v1)
    onlooker = client.attach(asker.id, v1=not v1)
    assert asker.socket.subprotocol == (V1 if v1 else None)
    request = asker.execute("hang")
    asker.until("execute_input")
    client.host.say(asker.id, request, "input_request", {"prompt": "?"}, "stdin")
    client.host.finish(asker.id, request)
    assert [kind(m) for m in asker.finish(request)] == ["input_request", "execute_reply", "idle"]
    assert [kind(m) for m in onlooker.until("idle", request)] == ["busy", "execute_input", "idle"]


def test_a_message_needs_no_channel_and_a_socket_no_session_id(client):
    socket = client.websocket(f"api/kernels/{client.start_ready()}/channels")
    socket.send(json.dumps({"header": {"msg_id": "1", "msg_type": "kernel_info_request"}, "unknown": 1}))
    seen = [json.loads(socket.recv(30)) for _ in range(2)]
    assert (seen[1]["channel"], seen[1]["msg_type"], seen[1]["buffers"]) == ("shell", "kernel_info_reply", [])


def test_a_second_socket_of_a_session_closes_the_first(client):
    first = client.kernel(session_id="s")
    second = client.attach(first.id, "s")
    assert first.rest() == []
    assert (result(second.run("1")), client.model(first.id)["connections"]) == ("1", 1)


def test_the_log_can_be_followed(client):
    kernel_id = client.start_ready()
    seq = client.json("GET", f"api/kernels/{kernel_id}/log")["lines"][-1]["seq"]
    client.end_run(kernel_id, "lost")
    client.wait_for(kernel_id, state="idle", run=2)
    lines = client.json("GET", f"api/kernels/{kernel_id}/log?after={seq}")["lines"]
    assert [(line["seq"] - seq, line["text"]) for line in lines] == [
        (1, "Run 1 was lost (as a test)"),
        (2, "idle -> restarting (lost)"),
        (3, "restarting -> starting (run 2)"),
        (4, "starting -> awaiting_kernel_info"),
        (5, "awaiting_kernel_info -> idle"),
    ]
    assert client.host.names().count("stop") == 1


def test_transitions_are_events(serve):
    client = serve(restart_limit=0)
    events = client.websocket("api/events/subscribe")
    kernel_id = client.start_ready()
    client.end_run(kernel_id, "exited")
    seen = [json.loads(events.recv(30)) for _ in range(4)]
    assert [event["state"] for event in seen] == ["starting", "awaiting_kernel_info", "idle", "dead"]
    assert seen[-1].items() >= {"kernel_id": kernel_id, "reason": "exited", "previous_state": "idle"}.items()
    assert seen[-1]["schema_id"]


def test_testing_routes_are_off_by_default(serve):
    client = serve(testing=False)
    assert (
        client.post(f"api/testing/kernels/{client.start()}/end", json={"reason": "lost"}).status_code == 404
    )


def test_a_path_has_one_session_however_many_ask(client):
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(client.open_session, ["a.ipynb"] * 8))
    assert len({session["id"] for session in sessions}) == len(client.json("GET", "api/kernels")) == 1


def test_a_session_changes_kernel_and_ends_with_it(client):
    session = client.open_session("a.ipynb", name="a", type="notebook")
    old, url = client.attach(session["kernel"]["id"]), f"api/sessions/{session['id']}"
    changed = client.json("PATCH", url, {"kernel": {"name": "fake"}, "name": "b"})
    assert (changed["path"], changed["name"], kind(old.rest()[-1])) == ("a.ipynb", "b", "dead")
    console = client.json(
        "POST", "api/sessions", {"path": "c", "type": "console", "kernel": changed["kernel"]}
    )
    assert console["kernel"]["id"] == changed["kernel"]["id"] != old.id
    client.json("PATCH", url, {"path": "c"}, status=409)
    client.json("DELETE", url, status=204)
    assert client.json("GET", "api/sessions") == client.json("GET", "api/kernels") == []


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "api/kernels", b"{", 400, "not valid JSON"),
        ("POST", "api/kernels", b"[]", 400, "must be a JSON object"),
        ("POST", "api/kernels", b'{"a":' * 201 + b"1" + b"}" * 201, 400, "200 deep"),
        ("POST", "api/kernels", b"[" * 100_000, 400, "200 deep"),
        ("POST", "api/kernels", b'{"name": 1}', 400, '"name" must be a string'),
        ("POST", "api/kernels", b'{"name": "nope"}', 404, "'nope'"),
        ("POST", "api/kernels", b'{"path": "../up"}', 400, "'..'"),
        ("POST", "api/kernels", b'{"env": {"KERNEL_A": 1}}', 400, "KERNEL_A"),
        ("POST", "api/sessions", b"{}", 400, '"path" is missing'),
        ("POST", "api/sessions", b'{"path": "a\\u0000"}', 400, "No file"),
        ("POST", "api/sessions", b'{"path": "a\\ud800"}', 400, "No file"),
        ("POST", "api/sessions", b'{"path": "a", "kernel": "fake"}', 400, '"kernel" must be an object'),
        ("POST", "api/sessions", b'{"path": "a", "kernel": {"id": "x"}}', 404, "Kernel does not exist"),
        ("PATCH", "api/sessions/x", b'{"kernel": {"name": "fake"}}', 404, "Session does not exist"),
        ("POST", "api/kernels/x/restart", b"", 404, "Kernel does not exist"),
        ("GET", "api/kernels/ID/log?after=x", b"", 400, '"after"'),
        ("POST", "api/testing/kernels/ID/end", b'{"reason": []}', 400, '"reason"'),
        ("GET", "api/me?permissions=1", b"", 400, "permissions"),
        ("PUT", "api/kernels", b"", 405, "Method"),
        ("GET", "api/nothing", b"", 404, "no route"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_and_harms_no_kernel(client, method, path, body, status, cause):
    kernel = client.kernel()
    response = client.request(method, path.replace("ID", kernel.id), content=body)
    assert (response.status_code, set(response.json())) == (status, {"message", "reason"})
    assert cause in response.json()["message"]
    assert (result(kernel.run("1")), len(client.json("GET", "api/kernels"))) == ("1", 1)


@pytest.mark.parametrize("v1", [False, True])
@pytest.mark.parametrize(
    "frame", ["{", "{}", b"", b"\xff" * 64, json.dumps(message("stream", channel="iopub"))]
)
def test_a_bad_frame_closes_only_its_own_socket(client, frame, v1):
    kernel = client.kernel()
    rude = client.attach(kernel.id, v1=v1)
    rude.socket.send(frame)
    with pytest.raises(ConnectionClosed) as closed:
        rude.receive()
    assert closed.value.rcvd.code == 1007
    assert closed.value.rcvd.reason
    assert result(kernel.run("1")) == "1"


def test_a_request_id_that_is_still_open_is_refused(client):
    kernel = client.kernel()
    request = kernel.execute("hang")
    kernel.socket.send(json.dumps(request))
    seen = [m for m in kernel.until("execute_reply") if answers(m, request)]
    assert (content_of(seen, "error")["ename"], client.host.codes()) == ("RequestRefused", ["hang"])


def test_a_socket_to_no_kernel_is_a_404(client):
    with pytest.raises(InvalidStatus) as refused:
        client.attach("nothing")
    assert refused.value.response.status_code == 404
