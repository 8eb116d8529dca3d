import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import PATIENCE, eventually
from support.hosts import FakeHost
from support.notebooks import RoomClient, cells_in, code_cell, text_of, write_notebook
from support.restoring import Worker

from ganymede.actors.restore import history


def ids(plan):
    return "".join(cell["id"] for cell in plan["cells"])


@pytest.fixture
def lost(c_client, tmp_path):
    """A C host's kernel that ran b, c and a, and was then lost with no client attached."""
    path = write_notebook(tmp_path / "a.ipynb", {"a": "A", "b": "B", "c": "C", "never": "N"})
    kernel = c_client.attach(c_client.open_session("a.ipynb", "echo")["kernel"]["id"])
    c_client.run_cells(kernel.id, "a.ipynb", ["a", "b"])
    kernel.run("C", metadata={"cellId": "c"})
    c_client.run_cells(kernel.id, "a.ipynb", ["a"])
    kernel.close()
    print("lose", kernel.id, file=c_client.process.stdin, flush=True)
    c_client.wait_for(kernel.id, run=2, state="idle")
    return kernel.id, path


def edit(client, cell_id, source):
    room = RoomClient(client, "a.ipynb")
    with room.editing():
        room.cell(cell_id)["source"].clear()
    room.type(cell_id, source)
    room.go_offline()


def test_the_latest_mode_runs_each_cell_once_as_it_is_now(c_client, lost):
    kernel_id, path = lost
    edit(c_client, "b", "B edited")
    plan = c_client.plan(kernel_id)
    assert (plan["path"], plan["reason"], plan["skipped"], plan["cut_off"]) == ("a.ipynb", "lost", [], None)
    assert [tuple(cell.values()) for cell in plan["cells"]] == [
        ("b", 2, "B edited", True),
        ("c", 3, "C", False),
        ("a", 4, "A", False),
    ]
    assert [text_of(cell) for cell in cells_in(path).values()] == ["A", "B", "", ""]

    assert (
        c_client.restore(kernel_id, mode="latest").items()
        >= {"status": "ok", "ran": ["b", "c", "a"], "failed": None}.items()
    )
    after = [(text_of(cell), cell["execution_count"]) for cell in cells_in(path).values()]
    assert after == [("A", 4), ("B edited", 5), ("", None), ("", None)]
    assert c_client.plan(kernel_id)["cells"] == []


@pytest.mark.parametrize("mishap", ["fail-once", "lose-once"])
def test_a_mishap_halfway_leaves_the_whole_plan(c_client, lost, mishap):
    kernel_id, path = lost
    edit(c_client, "c", mishap)
    assert (
        c_client.restore(kernel_id).items() >= {"status": "error", "ran": ["a", "b"], "failed": "c"}.items()
    )
    assert (text_of(cells_in(path)["a"]), cells_in(path)["a"]["execution_count"]) == ("A", 4)
    plan = c_client.plan(kernel_id)
    assert (ids(plan), plan["cut_off"]) == ("bca", "c" if mishap == "lose-once" else None)
    assert c_client.restore(kernel_id)["ran"] == ["a", "b", "c", "a"]


def test_what_is_skipped_cut_off_or_never_ours(c_client, tmp_path):
    foreign = code_cell("z", "Z", execution_count=1)
    cells = [foreign, *map(code_cell, "abcde", ["A", "fail", "fail", "D", "lose"])]
    path = write_notebook(tmp_path / "a.ipynb", cells)
    kernel_id = c_client.start("echo")
    for cell_id in "abcde":
        c_client.run_cells(kernel_id, "a.ipynb", [cell_id])
    write_notebook(path, [foreign, *map(code_cell, "abce", ["A", "fail", "mended", "lose"])])
    plan = c_client.plan(kernel_id)
    assert (ids(plan), plan["cut_off"]) == ("ac", "e")
    assert plan["skipped"] == [{"id": "b", "why": "failed"}, {"id": "d", "why": "missing"}]
    assert c_client.restore(kernel_id, cells=["z"])["ran"] == ["z"]


def with_a_plan(client, folder, reason="lost"):
    write_notebook(folder / "a.ipynb", {"a": "A", "b": "B"})
    session = client.open_session("a.ipynb")
    kernel_id = session["kernel"]["id"]
    client.run_cells(kernel_id, "a.ipynb", ["b"])
    if reason != "culled":
        client.end_run(kernel_id, reason)
    eventually(lambda: client.plan(kernel_id)["reason"] == reason)
    return kernel_id, session


def test_a_further_loss_appends_and_nothing_is_restored_unasked(client, tmp_path):
    kernel_id, _ = with_a_plan(client, tmp_path)
    client.run_cells(kernel_id, "a.ipynb", ["a", "b"])
    client.end_run(kernel_id, "exited")
    client.wait_for(kernel_id, run=3, state="idle")
    assert (ids(client.plan(kernel_id)), client.host.codes()) == ("ba", ["B", "A", "B"])


@pytest.mark.parametrize(
    ("config", "reason"), [({"restart_limit": 0}, "exited"), ({"cull_idle_secs": 2}, "culled")]
)
def test_the_notebooks_next_kernel_inherits_the_plan_even_after_a_rename(serve, tmp_path, config, reason):
    client = serve(**config)
    with_a_plan(client, tmp_path, reason)
    client.json("PATCH", "api/contents/a.ipynb", {"path": "b.ipynb"})
    heir = client.open_session("b.ipynb")["kernel"]["id"]
    assert client.restore(heir)["ran"] == ["b"]


@pytest.mark.parametrize(("method", "route"), [("POST", "/restart"), ("DELETE", ""), ("DELETE", "/restore")])
def test_a_request_ends_the_plan(client, tmp_path, method, route):
    kernel_id, _ = with_a_plan(client, tmp_path)
    client.json(method, f"api/kernels/{kernel_id}{route}")
    assert client.plan(kernel_id).items() >= {"cells": [], "reason": None}.items()


def test_a_restore_wakes_a_kernel_that_waits_for_demand(serve, tmp_path):
    client = serve(restart_after_loss="on_demand")
    kernel_id, _ = with_a_plan(client, tmp_path)
    assert client.model(kernel_id)["execution_state"] == "restarting"
    assert client.restore(kernel_id, cells=[])["status"] == "ok"
    client.wait_for(kernel_id, state="idle")


def test_a_second_request_joins_the_first_and_a_late_one_runs_nothing(client, tmp_path):
    worker = Worker(client, tmp_path, "fake")
    worker.change(worker.do("A"), "hang")
    version = worker.lose().plan()["version"]
    with ThreadPoolExecutor(4) as pool:
        (job,) = set(pool.map(lambda _: client.submit(worker.id, {"version": version}, "restore"), range(4)))
    eventually(lambda: "hang" in client.host.codes())
    assert client.host.received[-1]["metadata"]["restoring"] is True
    client.host.finish(worker.id, client.host.received[-1])
    assert worker.finish(job)["status"] == "ok"
    client.json("POST", f"api/kernels/{worker.id}/restore", {"version": version}, status=409)
    assert worker.restore().items() >= {"status": "ok", "total": 0}.items()
    assert (client.host.codes().count("hang"), client.model(worker.id)["lifecycle"]["run"]) == (1, 2)


@pytest.mark.parametrize(
    "body",
    [
        {"skips": [1]},
        {"skip": ["1"]},
        {"skip": [9]},
        {"mode": "all"},
        {"from": "1"},
        {"cells": [], "skip": [1]},
    ],
)
def test_a_request_that_is_not_understood_runs_nothing(client, tmp_path, body):
    kernel_id, _ = with_a_plan(client, tmp_path)
    client.json("POST", f"api/kernels/{kernel_id}/restore", body, status=400)
    assert client.host.codes() == ["B"]


def test_an_edit_or_another_step_changes_the_version(client, tmp_path):
    worker = Worker(client, tmp_path, "fake")
    cell = worker.do("A")
    versions = [worker.lose().plan()["version"], worker.plan()["version"]]
    worker.change(cell, "edited")
    versions.append(worker.plan()["version"])
    worker.do("B")
    assert len({*versions, worker.plan()["version"]}) == 3
    client.json("POST", f"api/kernels/{worker.id}/restore", {"version": versions[0]}, status=409)


def test_ending_a_plan_keeps_what_ran_since_the_loss(client, tmp_path):
    worker = Worker(client, tmp_path, "fake")
    worker.do("before")
    worker.lose().do("after")
    with client.websocket("api/events/subscribe") as events:
        client.json("DELETE", "api/restore/a.ipynb")
        while (event := json.loads(events.recv(PATIENCE)))["schema_id"] != "urn:ganymede:restore:v1":
            pass
    assert (event["path"], worker.sources(), worker.lose().sources()) == ("a.ipynb", [], ["after"])


def test_a_history_follows_a_rename_that_its_session_missed_and_ends_with_its_file(client, tmp_path):
    worker = Worker(client, tmp_path, "fake")
    first = worker.do("A")
    client.json("PATCH", "api/contents/a.ipynb", {"path": "b.ipynb"})
    worker.path = "b.ipynb"
    second = worker.do("B")
    plan = worker.lose().plan()
    assert (plan["path"], [step["id"] for step in plan["steps"]]) == ("b.ipynb", [first, second])
    client.json("DELETE", "api/contents/b.ipynb")
    write_notebook(tmp_path / "b.ipynb")
    assert client.json("GET", "api/restore/b.ipynb")["steps"] == []


def test_a_kernel_that_two_notebooks_share_gets_the_steps_of_both(client, tmp_path):
    worker = Worker(client, tmp_path, "fake")
    write_notebook(tmp_path / "b.ipynb", {"b": "B"})
    client.run_cells(worker.id, "b.ipynb", ["b"])
    client.attach(worker.id).run("an extension's", silent=True)
    worker.do("A")
    assert worker.lose().sources() == ["B", "A"]


def test_steps_in_another_language_are_left_out(serve, tmp_path):
    client = serve(restart_limit=0)
    client.server.register({"name": "other", "language": "sql"}, FakeHost(client.server))
    kernel_id, _ = with_a_plan(client, tmp_path)
    assert client.plan(kernel_id)["gave_up"]
    plan = client.plan(client.open_session("a.ipynb", "other")["kernel"]["id"])
    assert (plan["steps"], plan["left_out"]) == ([], [{"step": 1, "id": "b", "why": "language"}])


def test_past_its_bound_a_history_keeps_each_cells_latest_step_and_says_that_it_is_cut(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(history, "STEPS_KEPT", 10)
    worker = Worker(client, tmp_path, "fake")
    worker.do("imports")
    client.run_cells(worker.id, "a.ipynb", [worker.add("again")] * 10)
    assert (worker.lose().sources(), worker.plan()["is_cut"]) == (["imports", *["again"] * 8], True)
