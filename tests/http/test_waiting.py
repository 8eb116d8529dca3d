"""Nobody need poll: a read can wait, and changes are events."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import PATIENCE, eventually
from support.notebooks import RoomClient, cells_in, code_cell, text_of, write_notebook


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def events_of(client, kind):
    socket = client.websocket("api/events/subscribe")
    events = iter(lambda: json.loads(socket.recv(PATIENCE)), None)
    return (event for event in events if event["schema_id"] == f"urn:ganymede:{kind}:v1")


def test_a_wait_ends_at_the_prompt_and_then_at_the_end(client):
    kernel_id = client.start("python3")
    location = client.submit(kernel_id, {"code": "input('name?') * 2"})
    asked = client.get(f"{location}?wait=inf")
    assert (asked.status_code, asked.json()["input_request"]["prompt"]) == (300, "name?")
    client.json("POST", asked.headers["location"], {"input": "ab"})
    assert "abab" in client.json("GET", f"{location}?wait=600", status=200)["outputs"]


def test_a_wait_that_runs_out_gives_the_state_so_far(client):
    location = client.submit(client.start_ready(), {"code": "hang"})
    assert client.json("GET", f"{location}?wait=0.01", status=202)["status"] == "running"


@pytest.mark.parametrize("wait", ["-1", "nan", "soon", ""])
def test_a_wait_that_is_no_time_is_refused(client, wait):
    location = client.submit(client.start(), {"code": "1"})
    assert "wait" in client.json("GET", f"{location}?wait={wait}", status=400)["message"]


def test_waiting_for_what_does_not_exist_is_refused_at_once(client):
    client.json("GET", f"api/kernels/{client.start()}/requests/none?wait=600", status=404)
    client.json("GET", "api/runs/none?wait=600", status=404)


def test_all_who_wait_are_answered_when_the_kernel_is_lost(client, pool):
    kernel_id = client.start()
    locations = [client.submit(kernel_id, {"code": "hang"}) for _ in range(2)]
    waits = [pool.submit(client.json, "GET", f"{location}?wait=600") for location in locations * 2]
    eventually(client.host.codes)
    client.end_run(kernel_id, "lost")
    assert [wait.result()["status"] for wait in waits] == ["error", "aborted"] * 2


@pytest.mark.parametrize("waiter", ["the same server", "another server"])
def test_a_run_can_be_waited_for(serve, client, pool, tmp_path, waiter):
    write_notebook(tmp_path / "a.ipynb", {"a": "1", "b": "hang"})
    route = "api/runs/" + client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "fake"})["id"]
    ended = pool.submit((client if waiter == "the same server" else serve()).json, "GET", f"{route}?wait=600")
    assert client.json("GET", f"{route}?wait=600&done=0")["progress"] == {"done": 1, "total": 2}
    assert not ended.done()
    client.json("DELETE", route)
    assert ended.result()["status"] == "cancelled"


def test_a_job_is_an_event_at_each_cell_and_once_it_is_saved(client, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "1", "b": "input()", "c": "1 / 0", "d": "4"})
    events, kernel_id, seen = events_of(client, "job"), client.start("python3"), []
    location = client.submit(kernel_id, {"path": "a.ipynb", "cells": "all"})
    for event in events:
        assert (event["request_url"], event["kernel_id"], event["total"]) == (location, kernel_id, 4)
        seen.append(
            (event["status"], event["steps_run"], event["current"], event["failed"], "input_request" in event)
        )
        if "input_request" in event:
            client.json("POST", f"api/kernels/{kernel_id}/input", {"input": ""})
        if event["status"] == "error":
            break
    assert seen == [
        ("running", 0, "a", None, False),
        ("running", 1, "b", None, False),
        ("running", 1, "b", None, True),
        ("running", 1, "b", None, False),
        ("running", 2, "c", None, False),
        ("running", 2, None, "c", False),
        ("error", 2, None, "c", False),
    ]
    assert text_of(cells_in(path)["c"]) == "ZeroDivisionError"


def test_save_problems_and_conflict_copies_are_events(client, tmp_path, manual_sync):
    path, events = write_notebook(tmp_path / "a.ipynb", {"a": "A"}), events_of(client, "room")
    room = RoomClient(client, "a.ipynb")
    room.type("a", " ours")
    path.write_text("{")
    room.save()
    assert "a.ipynb is not valid JSON" in next(events)["save_error"]
    write_notebook(path, {"a": "theirs"})
    room.save()
    assert next(events)["conflict_copy"] == "a-conflict.ipynb"
    assert {"path": "a.ipynb", "save_error": None, "conflict_copy": None}.items() <= next(events).items()


@pytest.mark.parametrize(
    ("size", "asked", "is_saved"), [(10, False, True), (10**6, True, True), (10**6, False, False)]
)
def test_a_caller_need_not_wait_for_a_large_notebooks_save(
    client, tmp_path, manual_sync, size, asked, is_saved
):
    path = write_notebook(tmp_path / "a.ipynb", [code_cell("a", "1"), code_cell("b", "x" * size)])
    location = client.submit(client.start(), {"path": "a.ipynb", "cells": ["a"], "save_if_large": asked})
    assert client.json("GET", f"{location}?wait=600")["status"] == "ok"
    client.json("POST", f"api/cells/a.ipynb?save_if_large={asked}", {"source": "added"})
    assert (bool(cells_in(path)["a"]["outputs"]), len(cells_in(path)) == 3) == (is_saved, is_saved)
    cells = client.json("GET", "api/contents/a.ipynb")["content"]["cells"]
    assert (bool(cells[0]["outputs"]), cells[-1]["source"]) == (True, "added")
