"""Ganymede beside jupyter_server and jupyverse, on a subprocess kernel that costs almost nothing."""

import json
import os
import signal
import time

from benchmarks.client import Socket
from benchmarks.measuring import Comparison, median_ms
from benchmarks.servers import install, started

MESSAGES = 20_000
LARGE_OUTPUTS = 10
RESTART_PATIENCE_SECS = 15
RESTART_POLL_SECS = 3
"""jupyter_server looks for dead kernels this often, so the rounds spread their kills over that time."""
PEERS = ("jupyter_server", "jupyverse")
FLOOR = "hypercorn echo"

START = "Start to first answer, ms"
MEMORY = "Memory at rest, MB"
SESSION = "Session to first result, ms"
ROUND_TRIP = "Cell round trip, ms"
CPU = "Server CPU per output message, µs"
LARGE = "Server CPU to relay an 8 MB output, ms"
DEATH = "Kernel death to next result, ms"
TARGETS = {START: 0.35, MEMORY: 0.65, SESSION: 0.4, ROUND_TRIP: 0.55, CPU: 0.2, LARGE: 0.5, DEATH: 0.05}


def measure_server(server, can_restart, phase):
    began = time.perf_counter()
    session = server.open_session("bare")
    kernel = server.attach(session)
    (line,) = kernel.run("import os; say(str(os.getpid()))")
    yield SESSION, (time.perf_counter() - began) * 1e3
    yield ROUND_TRIP, median_ms(lambda: kernel.run("say('x')"), 100)

    cpu_before = server.cpu_secs
    assert len(kernel.run(f"flood({MESSAGES})")) == MESSAGES
    yield CPU, (server.cpu_secs - cpu_before) / MESSAGES * 1e6

    cpu_before = server.cpu_secs
    for _ in range(LARGE_OUTPUTS):
        kernel.run("publish('display_data', {'data': {'image/png': 'QUJD' * 2_000_000}, 'metadata': {}})")
    yield LARGE, (server.cpu_secs - cpu_before) / LARGE_OUTPUTS * 1e3

    if can_restart:
        time.sleep((phase * RESTART_POLL_SECS - (time.perf_counter() - began)) % RESTART_POLL_SECS)
        kernel.socket.settimeout(RESTART_PATIENCE_SECS)
        began = time.perf_counter()
        os.kill(int(json.loads(line)["content"]["text"]), signal.SIGKILL)
        try:
            kernel.wait_for(b'"restarting"')
        except TimeoutError:
            return
        kernel.close()  # As JupyterLab does.
        assert server.attach(session).run("say('x')")
        yield DEATH, (time.perf_counter() - began) * 1e3


def measure_floor(server):
    echo = Socket(server.address, "/")
    yield ROUND_TRIP, median_ms(lambda: (echo.send(b"x" * 300), echo.receive()), 100)
    cpu_before = server.cpu_secs
    echo.send(b"%d" % MESSAGES)
    for _ in range(MESSAGES):
        echo.receive()
    yield CPU, (server.cpu_secs - cpu_before) / MESSAGES * 1e6


def run(rounds):
    comparison = Comparison("Ganymede", {name: install(name) for name in PEERS}, FLOOR)
    for round_ in range(rounds):
        for name, own in comparison.samples.items():
            with started(name) as server:
                own[START].append(server.start_secs * 1e3)
                time.sleep(1)
                own[MEMORY].append(server.memory_mb)
                figures = (
                    measure_floor(server)
                    if name == FLOOR
                    else measure_server(server, not round_ or own[DEATH], (round_ + 0.5) / rounds)
                )
                for what, value in figures:
                    own[what].append(value)

    return comparison.table(TARGETS), chart({what: comparison.share(what) for what in TARGETS})


def chart(shares):
    left, width, row = 220, 400, 30
    height = row * (len(shares) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left + width + 50} {height}" '
        f'width="{left + width + 50}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="20">Ganymede as a share of the better peer. Black: the target.</text>',
    ]
    for number, (what, share) in enumerate(shares.items(), 1):
        top, target = number * row + 8, left + TARGETS[what] * width
        parts += [
            f'<text x="{left - 8}" y="{top + 14}" text-anchor="end">{what.partition(",")[0]}</text>',
            f'<rect x="{left}" y="{top}" width="{width}" height="20" fill="#e4e4e4"/>',
            f'<rect x="{left}" y="{top}" width="{min(share, 1) * width:.0f}" height="20" fill="#2a6fb0"/>',
            f'<rect x="{target:.0f}" y="{top - 2}" width="2" height="24"/>',
            f'<text x="{left + width + 6}" y="{top + 14}">{share:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
