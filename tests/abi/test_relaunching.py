"""A C app that is really frozen, or really killed and launched again."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import httpx
import pytest
from support.client import Client, eventually, result
from support.gateways import TOKEN, CuttableLink
from support.notebooks import RoomClient, cells_in, code_cell, sources_in, write_notebook
from support.phone import App
from support.programs import BIN, run, running
from support.restoring import Worker
from support.specs import BARE_KERNEL, install_spec


@pytest.fixture
def launch(stack, echo_host_program, tmp_path, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    return lambda **config: App(stack, echo_host_program, tmp_path, state, **config)


def sessions(client):
    return {(s["id"], s["path"], s["kernel"]["id"]) for s in client.json("GET", "api/sessions")}


def relaunch(app):
    app.call("suspend")
    app.kill()
    return app.launch()


def test_a_freeze_fails_no_launch_times_out_no_run_and_culls_no_kernel(launch, tmp_path):
    gate = tmp_path / "gate"
    install_spec(
        "slow", ["sh", "-c", f'until [ -e "{gate}" ]; do sleep 0.01; done; exec "$@"', "-", *BARE_KERNEL]
    )
    app = launch(local_kernels=True, startup_timeout_secs=3, cull_idle_secs=3)
    write_notebook(tmp_path / "a.ipynb", {"a": f"count {gate}"})
    client = app.client
    run_id = client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "echo", "timeout": 3})["id"]
    eventually(lambda: "progress" in client.json("GET", f"api/runs/{run_id}"))
    idle, slow = client.start_ready("echo"), client.start("slow")
    with app.frozen(3.5):
        pass
    assert [client.model(kernel)["lifecycle"]["reason"] for kernel in (idle, slow)] == [None, None]
    gate.touch()
    client.wait_for(slow, state="idle", run=1)
    assert eventually(lambda: client.json("GET", f"api/runs/{run_id}")["ended"])
    assert client.json("GET", f"api/runs/{run_id}")["status"] == "ok"


def test_sessions_come_back_after_a_kill_and_launch_when_needed(launch, tmp_path):
    app = launch()
    worker, console = Worker(app.client, tmp_path, "echo"), {"path": "console", "type": "console"}
    worker.do("add 2")
    app.client.json("POST", "api/sessions", console | {"kernel": {"id": worker.id}})
    app.client.delete(f"api/sessions/{app.client.open_session('ended.ipynb', 'echo')['id']}")
    app.client.start_ready("echo")
    before, address = sessions(app.client), app.client.address
    relaunch(app)
    client = worker.client = relaunch(app)
    (kernel,) = client.json("GET", "api/kernels")
    assert (sessions(client), len(before), client.address) == (before, 2, address)
    assert (
        kernel["lifecycle"].items()
        >= {"state": "restarting", "reason": "lost", "waits_for_demand": True}.items()
    )
    assert "starting (run 2)" not in client.log(worker.id)
    assert (worker.restore()["status"], worker.value("add 0")) == ("ok", "2")

    app.stop()
    assert (sessions(app.launch()), worker.join(app.client).plan()["reason"]) == (set(), "stopped")


def test_a_session_follows_a_notebook_that_was_moved_while_no_server_ran(launch, tmp_path):
    app = launch()
    worker = Worker(app.client, tmp_path, "echo")
    worker.do("add 2")
    app.call("suspend")
    app.kill()
    (tmp_path / "sub").mkdir()
    worker.file.rename(tmp_path / "sub/z.ipynb")
    worker.client = app.launch()
    assert [session[1:] for session in sessions(app.client)] == [("sub/z.ipynb", worker.id)]
    assert (worker.restore()["status"], worker.value("add 0")) == ("ok", "2")


def test_a_console_is_restored_after_a_kill_and_a_later_one_of_its_name_is_not(launch):
    app = launch()
    kernel = app.client.attach(app.client.open_session("Console 1", "echo", type="console")["kernel"]["id"])
    kernel.run("add 2")
    assert relaunch(app).restore(kernel.id)["status"] == "ok"
    assert result(app.client.attach(kernel.id).run("add 0")) == "2"
    app.stop()
    assert app.launch().plan(app.client.open_session("Console 1", "echo")["kernel"]["id"])["steps"] == []


def test_a_subprocess_kernel_comes_back_with_its_variables_and_todays_spec(launch, tmp_path):
    spec = install_spec("bare", BARE_KERNEL, env={"AGE": "old"}) / "kernel.json"
    app = launch(local_kernels=True)
    kernel_id = app.client.start("bare", env={"KERNEL_A": "given"})
    app.client.json("POST", "api/sessions", {"path": "a.ipynb", "kernel": {"id": kernel_id}})
    spec.write_text(spec.read_text().replace("old", "new"))
    code = "import os; assert (os.environ['AGE'], os.environ['KERNEL_A']) == ('new', 'given')"
    client = relaunch(app)
    assert client.poll(client.submit(kernel_id, {"code": code}))["status"] == "ok"


def test_only_the_running_cell_says_that_it_was_cut_off_and_only_once(launch, tmp_path):
    app = launch()
    worker = Worker(app.client, tmp_path, "echo", cells={"done": "x", "running": "hang", "queued": "y"})
    job = app.client.submit(worker.id, {"path": "a.ipynb", "cells": "all"})
    eventually(
        lambda: app.client.get(job).json().items() >= {"current": "running", "has_begun": True}.items()
    )
    relaunch(app)
    eventually(lambda: cells_in(worker.file)["running"]["outputs"])
    assert RoomClient(relaunch(app), "a.ipynb").states() == ["idle"] * 3
    errors = [[output.get("ename") for output in cell["outputs"]] for cell in cells_in(worker.file).values()]
    assert errors == [[None], ["KernelLost"], []]


def test_a_second_server_and_a_run_take_nothing_from_a_live_server_or_a_killed_one(launch, tmp_path):
    first = launch()
    first.client.open_session("a.ipynb", "echo")
    first.call("suspend")
    before, address, second = sessions(first.client), first.client.address, launch()
    assert (sessions(second.client), second.client.address == address) == (set(), False)
    second.stop()
    first.kill()
    path = write_notebook(tmp_path / "b.ipynb", {"a": "select 1"})
    run(BIN / "ganymede", "run", path, "-k", "sqlite", "--state-dir", first.config["state_dir"], cwd=tmp_path)
    assert (sessions(first.launch()), first.client.address) == (before, address)


def test_a_last_port_that_is_taken_gives_way_to_another(launch):
    app = launch()
    app.stop()
    with socket.create_server(taken := app.client.address):
        assert app.launch().address != taken


def test_a_login_outlives_a_kill_but_not_a_stop(launch):
    app = launch()
    with httpx.Client(base_url=app.client.base_url, trust_env=False) as page:
        page.get(f"api/status?token={app.client.token}")
        relaunch(app)
        assert page.get("api/kernels").status_code == 200
        app.stop()
        app.launch()
        assert page.get("api/kernels").status_code == 403


# A gateway


@pytest.fixture
def far(kernel_gateway, stack):
    far = stack.enter_context(Client(f"{kernel_gateway}/?token={TOKEN}"))
    far.link = stack.enter_context(CuttableLink(kernel_gateway))
    far.has = lambda remote_id: far.get(f"api/kernels/{remote_id}").status_code == 200
    return far


@pytest.fixture
def app(launch, far):
    return launch(gateway_url=far.link.url, gateway_token=TOKEN)


def remote_id(client, kernel_id):
    return client.log(kernel_id).rpartition("It is kernel ")[2].split()[0]


def test_a_gateways_kernel_is_adopted_with_its_variables_and_no_orphan_is_left(app, far, tmp_path):
    worker = Worker(app.client, tmp_path)
    began, may_end = str(tmp_path / "began"), str(tmp_path / "may end")
    waiting = f"import os\nopen({began!r}, 'w')\nwhile not os.path.exists({may_end!r}): pass"
    worker.start(worker.add(f"{waiting}\nlog = ['before']"))
    eventually(lambda: os.path.exists(began))
    kept, orphan = remote_id(app.client, worker.id), remote_id(app.client, app.client.start_ready("python3"))
    worker.client = relaunch(app)
    Path(may_end).touch()
    worker.do("log.append('after')")
    assert (worker.value("log"), worker.plan()["reason"]) == ("['before', 'after']", None)
    eventually(lambda: not far.has(orphan))
    assert (worker.lose().restore()["status"], worker.value("log")) == ("ok", "['before', 'after']")
    assert remote_id(app.client, worker.id) == kept
    app.stop()
    assert not far.has(kept)


def test_adoption_waits_for_the_gateway_and_for_a_cell_that_can_be_interrupted(app, far, tmp_path):
    worker = Worker(app.client, tmp_path)
    worker.start(worker.add(f"import time; x = 7; open({str(tmp_path / 'began')!r}, 'w'); time.sleep(600)"))
    eventually((tmp_path / "began").exists)
    far.link.cut()
    app.config["startup_timeout_secs"] = 0.01
    client = worker.client = relaunch(app)
    eventually(lambda: "Cannot reach the gateway" in client.log(worker.id))
    far.link.is_cut = False
    client.json("POST", f"api/kernels/{worker.id}/interrupt")
    assert (worker.value("x"), client.model(worker.id)["lifecycle"]["run"]) == ("7", 1)
    client.end_run(worker.id, "lost")
    eventually(lambda: worker.plan()["reason"])
    assert [step["why"] for step in worker.plan()["left_out"]] == ["cut_off"]


@pytest.mark.parametrize(("method", "route"), [("DELETE", ""), ("POST", "/restart")])
def test_a_kernel_that_the_gateway_ended_meanwhile_is_a_loss(app, far, tmp_path, method, route):
    worker = Worker(app.client, tmp_path)
    worker.do("x = 7")
    there = remote_id(app.client, worker.id)
    app.call("suspend")
    app.kill()
    far.json(method, f"api/kernels/{there}{route}")
    worker.client = app.launch()
    worker.client.wait_for(worker.id, state="restarting", reason="lost", waits_for_demand=True)
    assert (worker.restore()["status"], worker.value("x")) == ("ok", "7")
    app.stop()


# A container that moves

WITHOUT_A_HOME = """
import json, pwd, sys, ganymede

def no_account(_):
    raise KeyError

pwd.getpwuid = no_account
print(ganymede.start(**json.loads(sys.argv[1])).url, flush=True)
input()
"""


@pytest.mark.parametrize("home", [None, "missing", "unwritable"])
def test_all_is_found_after_the_container_has_moved_with_no_home(stack, tmp_path, home):
    (tmp_path / "unwritable").mkdir()
    (tmp_path / "unwritable/.local").touch()
    env = {"HOME": str(tmp_path / home)} if home else {}

    def start(container):
        folders = {name: str(container / name) for name in ("root_dir", "state_dir", "static_dir")}
        command = [sys.executable, "-c", WITHOUT_A_HOME, json.dumps(folders | {"lab": True})]
        process, url = stack.enter_context(running(command, env=env, cwd=tmp_path))
        return process, stack.enter_context(Client(url))

    old, new = tmp_path / "old", tmp_path / "new é"
    for name in ("root_dir/sub", "static_dir"):
        (old / name).mkdir(parents=True)
    process, client = start(old)
    worker = Worker(client, old / "root_dir", path="sub/a.ipynb")
    worker.do("x = 7")
    run_id = client.json("POST", "api/runs", {"path": "sub/a.ipynb"})["id"]
    eventually(lambda: client.json("GET", f"api/runs/{run_id}")["status"] == "ok")
    output = {"output_type": "display_data", "data": {"text/html": "<script></script>"}, "metadata": {}}
    write_notebook(old / "root_dir/shown.ipynb", [code_cell("a", "", outputs=[output])])
    client.json("POST", "api/contents/shown.ipynb/trust")
    client.json("PUT", "lab/api/workspaces/default", {"data": {"layout": 1}})
    unsaved = write_notebook(old / "root_dir/unsaved.ipynb", {"a": ""})
    whole, room = unsaved.read_bytes(), RoomClient(client, "unsaved.ipynb")
    unsaved.write_text("{")
    room.type("a", "typed")
    assert room.save()["status"] == "failed"
    process.kill()
    process.wait()
    unsaved.write_bytes(whole)
    shutil.copytree(old, new)
    shutil.rmtree(old)

    worker.client = client = start(new)[1]
    assert [(r["id"], r["path"]) for r in client.json("GET", "api/runs")["runs"]] == [(run_id, "sub/a.ipynb")]
    assert (worker.restore()["status"], worker.value("x")) == ("ok", "7")
    assert client.json("GET", "api/contents/shown.ipynb")["content"]["cells"][0]["metadata"]["trusted"]
    assert client.json("GET", "lab/api/workspaces/default")["data"] == {"layout": 1}
    eventually(lambda: sources_in(new / "root_dir/unsaved.ipynb") == ["typed"])
    assert not (tmp_path / "~").exists()
