"""A history outlives its server."""

import sqlite3
import stat
import time
from contextlib import closing

import pytest
from support.client import eventually
from support.notebooks import RoomClient, code_cell, write_notebook
from support.programs import Daemon
from support.restoring import Worker


@pytest.fixture
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture
def start(serve, state):
    return lambda: serve(state_dir=state)


def store(state):
    (path,) = state.glob("stores/*/store.sqlite3")
    return closing(sqlite3.connect(path, isolation_level=None))


def stopped_after(start, folder, *sources):
    worker = Worker(start(), folder, "fake")
    for source in sources:
        worker.do(source)
    worker.client.server.stop()
    return worker


@pytest.mark.parametrize(("end", "reason"), [(Daemon.stop, "stopped"), (Daemon.kill, "lost")])
def test_restore_works_after_the_server_has_ended_and_no_password_is_kept(
    stack, tmp_path, state, end, reason
):
    server = Daemon(stack, tmp_path, state, "--shutdown-grace-secs", "0")
    worker = Worker(server.client, tmp_path)
    worker.do("import getpass, time; log = [input(), len(getpass.getpass())]", "plain answer", "hunter2")
    worker.run(worker.do("log.append('x')"))
    job = worker.start(cut_off := worker.add("time.sleep(600)"))
    eventually(lambda: server.client.poll(job, 202)["has_begun"])
    time.sleep(0.2)  # The server has this long to store a step.
    files = [path for path in (state / "stores").rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    end(server)
    server.start()
    plan = worker.join(server.client).plan()
    assert (plan["reason"], plan["cut_off"], len(plan["steps"])) == (reason, cut_off, 3)
    assert worker.restore("hunter2")["status"] == "ok"
    assert worker.value("log") == "['plain answer', 7, 'x', 'x']"
    end(server)
    kept = b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())
    assert (b"plain answer" in kept, b"hunter2" in kept) == (True, False)


def test_a_history_follows_a_move_while_no_server_runs_and_grows(start, tmp_path):
    worker = stopped_after(start, tmp_path, "A")
    (tmp_path / "a.ipynb").rename(tmp_path / "b.ipynb")
    write_notebook(tmp_path / "a.ipynb")
    worker.path = "b.ipynb"
    worker.join(start()).do("B")
    worker.client.server.stop()
    assert worker.join(start()).sources() == ["A", "B"]
    assert worker.client.json("GET", "api/restore/a.ipynb")["steps"] == []


@pytest.mark.parametrize(("method", "route"), [("POST", "/restart"), ("DELETE", ""), ("DELETE", "/restore")])
def test_a_request_ends_a_stored_history_for_good(start, tmp_path, method, route):
    worker = stopped_after(start, tmp_path, "A")
    worker.join(start()).client.json(method, f"api/kernels/{worker.id}{route}")
    worker.client.server.stop()
    assert worker.join(start()).plan()["reason"] is None


def test_a_second_server_leaves_a_living_ones_history_alone(start, tmp_path, state):
    worker = Worker(start(), tmp_path, "fake")
    worker.do("A")
    with store(state) as db:
        eventually(lambda: db.execute("SELECT * FROM steps").fetchall())
    second = start()
    kernel_id = second.open_session("a.ipynb")["kernel"]["id"]
    assert second.plan(kernel_id)["reason"] is None
    second.json("DELETE", f"api/kernels/{kernel_id}")
    second.server.stop()
    worker.client.server.stop()
    assert worker.join(start()).sources() == ["A"]


@pytest.mark.parametrize(("days", "sources"), [(29, ["A"]), (31, [])])
def test_a_history_lasts_thirty_days(start, tmp_path, state, days, sources):
    worker = stopped_after(start, tmp_path, "A")
    with store(state) as db:
        db.execute("UPDATE histories SET touched = touched - ?", (days * 24 * 3600,))
        assert worker.join(start()).sources() == sources
        assert len(db.execute("SELECT * FROM histories").fetchall()) == len(sources)


def test_a_damaged_step_is_never_run_and_the_plan_says_that_it_is_cut(start, tmp_path, state):
    worker = stopped_after(start, tmp_path, "A", "B")
    with store(state) as db:
        db.execute("UPDATE steps SET data = CAST(replace(data, 'A', 'Z') AS BLOB) WHERE number = 1")
    assert (worker.join(start()).sources(), worker.plan()["is_cut"]) == (["B"], True)


@pytest.mark.parametrize("older", [2, 3, 4])
def test_an_older_store_keeps_its_file_ids_and_gains_what_it_lacked(start, tmp_path, state, older):
    def file_id(client):
        body = {"format": "json", "type": "notebook"}
        return client.json("PUT", "api/collaboration/session/a.ipynb", body)["fileId"]

    worker = Worker(start(), tmp_path, "fake")
    before = file_id(worker.client)
    worker.client.server.stop()
    with store(state) as db:
        db.executescript("DROP TABLE steps; DROP TABLE histories" if older == 2 else "")
        db.executescript("DROP TABLE holdings; ALTER TABLE logs DROP begun" if older < 4 else "")
        db.executescript(f"DROP TABLE entry_files; PRAGMA user_version = {older}")
    worker.join(start()).do("A")
    worker.client.server.stop()
    assert (worker.join(start()).sources(), file_id(worker.client)) == (["A"], before)


def test_cells_with_no_ids_are_found_again_after_the_file_has_changed(start, tmp_path, state):
    def write(*sources):
        cells = [{k: v for k, v in code_cell("", source).items() if k != "id"} for source in sources]
        write_notebook(tmp_path / "a.ipynb", cells, nbformat_minor=4)

    worker = Worker(start(), tmp_path, "fake")
    write("A", "B\r\nC")
    worker.client.run_cells(worker.id, "a.ipynb", "all")
    worker.client.server.stop()
    write("new", "A", "B\nC")
    with store(state) as db:
        db.execute("DELETE FROM logs")  # As a week would.
    steps = worker.join(start()).plan()["steps"]
    assert [(step["id"], step["edited"], step["gone"]) for step in steps] == [
        ("cell-1", False, False),
        ("cell-2", False, False),
    ]


def test_a_stored_history_follows_a_rename_that_comes_before_its_first_use(start, tmp_path):
    worker = stopped_after(start, tmp_path, "A")
    client = worker.join(start()).client
    client.json("PATCH", "api/contents/a.ipynb", {"path": "b.ipynb"})
    worker.lose()
    client.json("PATCH", f"api/sessions/{client.json('GET', 'api/sessions')[0]['id']}", {"path": "b.ipynb"})
    assert worker.sources() == ["A"]


def test_two_notebooks_that_swap_names_keep_their_histories(start, tmp_path):
    client = start()
    workers = [Worker(client, tmp_path, "fake", f"{name}.ipynb") for name in "ab"]
    rooms = [RoomClient(client, worker.path) for worker in workers]
    for worker in workers:
        worker.do(worker.path)
        worker.lose()
    for old, new in ("at", "ba", "tb"):
        (tmp_path / f"{old}.ipynb").rename(tmp_path / f"{new}.ipynb")
    for room, path in zip(rooms, ("b.ipynb", "a.ipynb"), strict=True):
        room.until(lambda room=room, path=path: room.state["path"] == path)
    assert [(w.plan()["path"], w.sources()) for w in workers] == [
        ("b.ipynb", ["a.ipynb"]),
        ("a.ipynb", ["b.ipynb"]),
    ]
    client.server.stop()
    assert start().json("GET", "api/restore/b.ipynb")["steps"][0]["source"] == "a.ipynb"
