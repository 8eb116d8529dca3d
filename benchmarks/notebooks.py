"""How the cost of notebooks grows, and a large one beside jupyter_server."""

import base64
import json
import random

from support.notebooks import code_cell, notebook, write_notebook

from benchmarks.measuring import Targets, timed
from benchmarks.servers import c_host, install, started


def run_all(server, kernel_id, name):
    url = server.call("POST", f"/api/kernels/{kernel_id}/execute", {"path": name, "cells": "all"})[
        "request_url"
    ]
    assert server.call("GET", f"{url}?wait=300")["status"] == "ok"


def growth(targets):
    notebooks = {
        "warm-up": {"a": "x"},
        "few cells": {f"c{n}": "x" for n in range(200)},
        "many cells": {f"c{n}": "x" for n in range(2000)},
        "few lines": {"a": "flood 10000"},
        "many lines": {"a": "flood 100000"},
    }
    with c_host() as server:
        kernel_id, secs = server.open_session("echo")["kernel"]["id"], {}
        for name, cells in notebooks.items():
            write_notebook(server.root / f"{name}.ipynb", cells)
            secs[name] = timed(run_all, server, kernel_id, f"{name}.ipynb")
    targets.add("2,000 cells, s", None, secs["many cells"])
    targets.add("2,000 cells, as a multiple of 200", 15, secs["many cells"] / secs["few cells"])
    targets.add("100,000 output lines, s", None, secs["many lines"])
    targets.add("100,000 output lines, as a multiple of 10,000", 15, secs["many lines"] / secs["few lines"])


def large_cells():
    def output(n):
        image = base64.b64encode(random.Random(n).randbytes(75_000)).decode()
        return {
            "output_type": "display_data",
            "data": {"image/png": image, "text/plain": "line\n" * 20},
            "metadata": {},
        }

    return [code_cell(f"c{n}", "plot()\n" * 5, outputs=[output(n)]) for n in range(500)]


def open_and_save_secs(name, cells):
    with started(name) as server:
        write_notebook(server.root / "small.ipynb")
        write_notebook(server.root / "large.ipynb", cells)
        server.raw("GET", "/api/contents/small.ipynb")
        body = json.dumps({"type": "notebook", "content": notebook(cells)})
        path = "/api/contents/large.ipynb"
        return timed(server.raw, "GET", path + "?content=1&hash=1"), timed(server.raw, "PUT", path, body)


def run(rounds):
    install("jupyter_server")
    targets, cells = Targets(), large_cells()
    for _ in range(rounds):
        growth(targets)
        ours, theirs = (open_and_save_secs(name, cells) for name in ("Ganymede", "jupyter_server"))
        for what, our_secs, their_secs in zip(("open", "save"), ours, theirs, strict=True):
            targets.add(f"50 MB notebook: {what}, s", None, our_secs)
            targets.add(f"50 MB notebook: {what}, as a share of jupyter_server's", 1, our_secs / their_secs)
    return targets.table(), None
