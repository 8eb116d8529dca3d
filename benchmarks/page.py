"""What a person waits for in the page, beside stock JupyterLab. Both run ipykernel, in one Chromium."""

import time
from statistics import median

from playwright.sync_api import sync_playwright
from support.browser import Window, launch_chromium
from support.notebooks import write_notebook
from support.stock_lab import install_stock_lab

from benchmarks.collaboration import cells_that_ran
from benchmarks.measuring import Comparison
from benchmarks.servers import TOKEN, started, title

CELLS, RUNS = 200, 20
SETTLE_SECS, PAUSE_SECS = 3, 0.3

OPEN = "Opening a notebook of 200 cells, ms"
ONE = "Running one cell, ms"
ALL = "Run All of 200 cells, ms"
TARGETS = {OPEN: 0.9, ONE: 1.0, ALL: 0.5}

# Each is timed in the page, and ends only when both the command has resolved and the outputs are there.
_TIMED = """async ([command, args, holds]) => {
    const began = performance.now();
    await jupyterapp.commands.execute(command, args);
    const isDone = new Function('panel', `return ${holds}`);
    while (!isDone(jupyterapp.shell.currentWidget)) await new Promise(resolve => setTimeout(resolve));
    return performance.now() - began;
}"""
_IS_OPEN = "panel.context.isReady && panel.content.widgets[0]?.outputArea.node.textContent.includes('0')"


def has_run(position, count):
    cell = f"panel.content.widgets[{position}].model"
    return f"{cell}.executionCount === {count} && {cell}.outputs.length === 1"


def measure(server, window):
    def timed_ms(command, holds, **args):
        return window.page.evaluate(_TIMED, [command, args, holds])

    metadata = {"kernelspec": {"name": "python3", "display_name": "python3"}}
    write_notebook(server.root / "first.ipynb", cells_that_ran(1), metadata=metadata)
    unrun = [cell | {"execution_count": None} for cell in cells_that_ran(CELLS)]
    write_notebook(server.root / "long.ipynb", unrun, metadata=metadata)
    window.page.goto(f"http://127.0.0.1:{server.address[1]}/lab/tree/first.ipynb?token={TOKEN}")
    window.ready()
    time.sleep(SETTLE_SECS)
    yield OPEN, timed_ms("docmanager:open", _IS_OPEN, path="long.ipynb")
    window.ready()
    time.sleep(SETTLE_SECS)
    runs = []
    for count in range(1, RUNS + 1):
        runs.append(timed_ms("notebook:run-cell", has_run(0, count)))
        time.sleep(PAUSE_SECS)
    yield ONE, median(runs)
    yield ALL, timed_ms("notebook:run-all-cells", has_run(CELLS - 1, RUNS + CELLS))


def run(rounds):
    stock = title(install_stock_lab("JupyterLab"), "JupyterLab")
    comparison = Comparison("Ganymede with JupyterLab", {"JupyterLab": stock})
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        for _ in range(rounds):
            for name, own in comparison.samples.items():
                with started(name) as server, browser.new_context() as context:
                    for what, ms in measure(server, Window(context.new_page())):
                        own[what].append(ms)
    return comparison.table(TARGETS), None
