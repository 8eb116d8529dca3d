"""A real server's resident memory comes back down."""

import os
import sys

import psutil
import pytest
from support.client import Client, eventually
from support.notebooks import RoomClient, code_cell, write_notebook
from support.programs import running

MIB = 2**20
# Rooms and outcomes are kept for a minute, which is cut short here.
SERVER = """
from ganymede.actors.execution import actor as execution
from ganymede.actors.rooms import actor as room
from ganymede.cli import main
room.AWAKE_FOR_SECS = execution.LARGE_JOB_KEPT_SECS = 0.1
main(["serve", "--port", "0"])
"""


def refused_bodies(client, folder):
    for _ in range(2):
        assert client.put("api/contents/a.txt", content=(bytes(MIB) for _ in range(513))).status_code == 413
    assert client.put("api/contents/a.txt", content=b"[" + b'{"a": "bb"},' * MIB).status_code == 400


def finished_runs(client, folder):
    cells = [{"id": f"m{n}", "cell_type": "raw", "metadata": {}, "source": "x" * 10**4} for n in range(1000)]
    write_notebook(folder / "a.ipynb", [code_cell("a", "select 1"), *cells])
    for _ in range(16):
        client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "sqlite"}, status=202)
    eventually(lambda: {run["status"] for run in client.json("GET", "api/runs")["runs"]} == {"ok"})


def outcomes_that_were_read(client, folder):
    kernel_id = client.start_ready("python3")
    for wait in (0, 600) * 5:
        client.poll(client.submit(kernel_id, {"code": "print('x' * 10**7)"}) + f"?wait={wait}")


def a_closed_room(client, folder):
    image = {"output_type": "display_data", "metadata": {}, "data": {"image/png": os.urandom(50_000).hex()}}
    write_notebook(folder / "a.ipynb", [code_cell(f"c{n}", "", outputs=[image]) for n in range(600)])
    room = RoomClient(client, "a.ipynb")
    room.type("c1", "x")
    room.go_offline()
    assert client.get("api/contents/a.ipynb").status_code == 200


@pytest.mark.parametrize("work", [refused_bodies, finished_runs, outcomes_that_were_read, a_closed_room])
def test_memory_returns_after(work, tmp_path):
    with running([sys.executable, "-c", SERVER], cwd=tmp_path) as (process, url), Client(url) as client:
        resident = psutil.Process(process.pid).memory_info
        before = resident().rss
        work(client, tmp_path)
        eventually(lambda: resident().rss < before + 50 * MIB)
