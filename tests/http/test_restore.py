import pytest
from support.client import eventually
from support.notebooks import RoomClient, cells_in, code_cell, text_of, write_notebook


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


def test_restore_runs_current_sources_in_the_order_they_ran(c_client, lost):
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
        c_client.restore(kernel_id).items()
        >= {"status": "ok", "ran": ["b", "c", "a"], "failed": None}.items()
    )
    after = [(text_of(cell), cell["execution_count"]) for cell in cells_in(path).values()]
    assert after == [("A", 7), ("B edited", 5), ("C", 6), ("", None)]
    assert c_client.plan(kernel_id)["cells"] == []


@pytest.mark.parametrize("mishap", ["fail-once", "lose-once"])
def test_a_mishap_halfway_leaves_the_whole_plan(c_client, lost, mishap):
    kernel_id, path = lost
    edit(c_client, "c", mishap)
    assert c_client.restore(kernel_id).items() >= {"status": "error", "ran": ["b"], "failed": "c"}.items()
    assert (text_of(cells_in(path)["a"]), cells_in(path)["a"]["execution_count"]) == ("A", 4)
    plan = c_client.plan(kernel_id)
    assert (ids(plan), plan["cut_off"]) == ("bca", "c" if mishap == "lose-once" else None)
    assert c_client.restore(kernel_id)["ran"] == ["b", "c", "a"]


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
