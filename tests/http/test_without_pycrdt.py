"""A phone's Python has neither pycrdt nor what nbformat needs."""

import pytest
from support.client import eventually
from support.notebooks import cells_in, sources_in, text_of, write_notebook
from support.programs import Daemon, without_packages


@pytest.fixture
def server(stack, tmp_path, tmp_path_factory, monkeypatch):
    without_packages(monkeypatch, tmp_path_factory.mktemp("site"), "pycrdt", "nbformat", "rpds")
    write_notebook(tmp_path / "a.ipynb", {"a": "create table t (n)", "b": "insert into t values (42)"})
    return Daemon(stack, tmp_path, tmp_path_factory.mktemp("state"))


def test_contents_cells_execution_restore_and_runs_work(server, tmp_path):
    client = server.client
    kernel_id = client.open_session("a.ipynb", "sqlite")["kernel"]["id"]
    added = client.json("POST", "api/cells/a.ipynb", {"source": "select n from t"})["id"]
    client.run_cells(kernel_id, "a.ipynb", ["a", "b"])
    client.end_run(kernel_id, "lost")
    eventually(lambda: client.plan(kernel_id)["cells"])
    assert client.restore(kernel_id)["ran"] == ["a", "b"]
    client.run_cells(kernel_id, "a.ipynb", [added])
    assert "42" in text_of(cells_in(tmp_path / "a.ipynb")[added])

    model = client.json("GET", "api/contents/a.ipynb")
    assert model["content"]["cells"][2]["metadata"]["trusted"]
    model["content"]["cells"][1]["source"] = "insert into t values (43)"
    client.json("PUT", "api/contents/a.ipynb", model)
    run_id = client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "sqlite"})["id"]
    eventually(lambda: "43</td>" in client.get(f"api/runs/{run_id}/notebook").text)
    session = {"format": "json", "type": "notebook"}
    assert "pycrdt" in client.json("PUT", "api/collaboration/session/a.ipynb", session, status=404)["message"]


def test_an_unsaved_edit_survives_a_restart(server, tmp_path):
    path = tmp_path / "a.ipynb"
    kernel_id, before = server.client.start("sqlite"), path.read_bytes()
    endless = "with recursive r(n) as (select 1 union all select n from r) select count(*) from r"
    server.client.submit(kernel_id, {"path": "a.ipynb", "cells": ["a"], "sources": {"a": endless}})
    path.write_text("{")
    assert server.client.json("POST", "api/cells/a.ipynb", {"source": "unsaved"})["save_error"]
    server.stop()
    path.write_bytes(before)
    server.start()
    eventually(lambda: sources_in(path)[2:] == ["unsaved"])
