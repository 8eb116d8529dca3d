"""`ganymede run` beside papermill, and how listing the ledger grows."""

import sqlite3
from contextlib import closing
from functools import partial

from support.notebooks import write_notebook
from support.programs import BIN
from support.programs import run as run_program

from benchmarks.measuring import Targets, median_ms, timed
from benchmarks.servers import c_host, scratch


def commands(targets):
    with scratch() as (root, env):
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
        write_notebook(root / "a.ipynb", {f"c{n}": f"print({n})" for n in range(200)}, metadata=metadata)
        secs = partial(timed, partial(run_program, cwd=root, env=env))
        ours, theirs = (
            secs(BIN / "ganymede", "run", "a.ipynb"),
            secs(BIN / "papermill", "a.ipynb", "out.ipynb"),
        )
    targets.add("200 cells under `ganymede run`, s", None, ours)
    targets.add("The same, as a share of papermill's time", 1, ours / theirs)


def page_ms(count):
    with c_host() as server:
        server.call("GET", "/api/runs")
        ledger = server.root.parent / "data/ganymede/runs/ledger.sqlite3"
        with closing(sqlite3.connect(ledger)) as db, db:
            db.executemany(
                "INSERT INTO runs (id, location, source_sha256, kernel, status, params, created)"
                " VALUES (?, ?, '', 'echo', 'ok', '{}', 1)",
                [(str(n), str(server.root / "a.ipynb")) for n in range(count)],
            )
        pages = ("/api/runs", f"/api/runs?before={count // 2}")
        assert all(len(server.call("GET", page)["runs"]) == 50 for page in pages)
        return max(median_ms(partial(server.raw, "GET", page), 50) for page in pages)


def run(rounds):
    targets = Targets()
    for _ in range(rounds):
        commands(targets)
        few, many = page_ms(1000), page_ms(100_000)
        targets.add("A page of 100,000 runs, ms", None, many)
        targets.add("The same, as a multiple of a page of 1,000", 2, many / few)
    return targets.table(), None
