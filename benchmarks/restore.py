"""What recording costs each cell, and how listing and running a plan grow with its length."""

from statistics import mean

from support.notebooks import write_notebook

from benchmarks.measuring import Targets, median_ms, timed
from benchmarks.servers import started

BLOCKS, CELLS_PER_BLOCK = 10, 40


def finish(server, job):
    assert server.call("GET", f"{job['request_url']}?wait=300")["status"] == "ok"


def cell_runner(server):
    write_notebook(server.root / "a.ipynb", {"a": "select 1"})
    route = f"/api/kernels/{server.open_session('sqlite', 'a.ipynb')['kernel']['id']}/execute"
    return lambda: finish(server, server.call("POST", route, {"path": "a.ipynb", "cells": ["a"]}))


def recording(targets):
    """The mean, because the median would hide the cells during which steps are stored."""
    with started("Ganymede") as recorded, started("Ganymede, unrecorded") as unrecorded:
        samples = {cell_runner(server): [] for server in (recorded, unrecorded)}
        for run_cell in samples:
            run_cell()
        for _ in range(BLOCKS):
            for run_cell, own in samples.items():
                own += [timed(run_cell) for _ in range(CELLS_PER_BLOCK)]
    with_it, without = map(mean, samples.values())
    targets.add("A cell through the execute endpoint, ms", None, with_it * 1e3)
    targets.add("The same, as a multiple of its time with recording off", 1.1, with_it / without)


def plan_costs(steps):
    with started("Ganymede") as server:
        write_notebook(server.root / "a.ipynb", {f"c{n}": f"select {n}" for n in range(steps // 5)})
        kernel = f"/api/kernels/{server.open_session('sqlite', 'a.ipynb')['kernel']['id']}"
        cells = [f"c{n % (steps // 5)}" for n in range(steps)]
        finish(server, server.call("POST", f"{kernel}/execute", {"path": "a.ipynb", "cells": cells}))
        server.call("POST", kernel.replace("api", "api/testing") + "/end", {"reason": "lost"})
        while len(server.call("GET", f"{kernel}/restore")["steps"]) < steps:
            pass
        listing_ms = median_ms(lambda: server.raw("GET", f"{kernel}/restore"), 9)
        return listing_ms, timed(lambda: finish(server, server.call("POST", f"{kernel}/restore")))


def run(rounds):
    targets = Targets()
    for _ in range(rounds):
        recording(targets)
        short, long = plan_costs(1000), plan_costs(10_000)
        for what, unit, few, many in zip(("Listing", "Running"), ("ms", "s"), short, long, strict=True):
            targets.add(f"{what} a plan of 10,000 steps, {unit}", None, many)
            targets.add(f"{what} it, as a multiple of one of 1,000", 15, many / few)
    return targets.table(), None
