"""Starts the servers that are compared. Each peer has an environment of its own."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from support.programs import BIN, BUILD, build_c, environment, run, running
from support.specs import BARE_KERNEL
from support.stock_lab import stock_lab_command

from benchmarks.client import Http

PEERS = {
    "jupyter_server": ["jupyter_server"],
    "jupyverse": ["jupyverse[jupyterlab,noauth]"],
    "jupyter-server-ydoc": ["jupyter_server", "jupyter-server-ydoc"],
    "fps-yjs": ["jupyverse[jupyterlab,noauth,collaboration]"],
}
"""By the package whose version is reported."""
TOKEN = "bench"


def install(name):
    return title(environment(name, *PEERS[name]), name)


def title(bin_folder, name):
    python = bin_folder / "python"
    return (
        f"{name} " + run(python, "-c", f"import importlib.metadata as m; print(m.version('{name}'))").strip()
    )


def command(name, port):
    folder = BUILD / "peers" / name / "bin"
    ours = ["serve", "--testing", f"--port={port}", f"--token={TOKEN}"]
    jupyter = [f"--port={port}", f"--IdentityProvider.token={TOKEN}", "--allow-root"]
    # Or it would drop most of the output that is being measured.
    jupyter.append("--ZMQChannelsWebsocketConnection.limit_rate=False")
    return {
        "Ganymede": [BIN / "ganymede", *ours],
        "Ganymede with JupyterLab": [BIN / "ganymede", *ours, "--lab"],
        "Ganymede, unrecorded": [sys.executable, "-P", Path(__file__).with_name("unrecorded.py"), *ours],
        "jupyter_server": [folder / "jupyter-server", *jupyter],
        "jupyter-server-ydoc": [folder / "jupyter-server", *jupyter],
        "JupyterLab": [*stock_lab_command(folder), *jupyter],
        "jupyverse": [folder / "jupyverse", f"--port={port}"],
        "fps-yjs": [folder / "jupyverse", f"--port={port}", "--set=frontend.collaborative=true"],
        "hypercorn echo": [sys.executable, Path(__file__).with_name("hypercorn_echo.py"), str(port)],
    }[name]


@contextmanager
def scratch():
    """A folder to serve, and an environment in which the kernel `bare` is installed."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "root").mkdir()
        (home / "data/kernels/bare").mkdir(parents=True)
        spec = {"argv": BARE_KERNEL, "display_name": "bare", "language": "python"}
        (home / "data/kernels/bare/kernel.json").write_text(json.dumps(spec))
        places = {"DATA_DIR": "data", "PATH": "data", "RUNTIME_DIR": "runtime", "CONFIG_DIR": "config"}
        yield home / "root", os.environ | {f"JUPYTER_{key}": str(home / path) for key, path in places.items()}


class Server(Http):
    def __init__(self, url, process, root):
        super().__init__(url)
        self.url = url
        self.popen = process
        self.process = psutil.Process(process.pid)
        self.root = root

    @property
    def cpu_secs(self):
        """Of all its threads, by the clock that Linux's clock_getcpuclockid gives."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    @property
    def written_mb(self):
        return self.process.io_counters().write_bytes / 1e6

    @property
    def peak_memory_mb(self):
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 976.6
        )

    @property
    def memory_mb(self):
        return self.process.memory_info().rss / 1e6


@contextmanager
def started(name, prepare=lambda root: None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with scratch() as (root, env):
        prepare(root)
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command(name, port), cwd=root, env=env, **quiet) as process:
            server = Server(f"http://127.0.0.1:{port}/?token={TOKEN}", process, root)
            try:
                while not _answers(server):
                    assert process.poll() is None, f"{name} exited"
                    time.sleep(0.002)
                server.began, server.start_secs = began, time.perf_counter() - began
                yield server
            finally:
                for member in (*server.process.children(recursive=True), server.process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def _answers(server):
    try:
        return bool(server.raw("GET", "/api/kernels"))
    except ConnectionError:
        return False


@cache
def c_program(source):
    BUILD.mkdir(exist_ok=True)
    return build_c(source, BUILD, "-O2")


@contextmanager
def c_host(**config):
    """A C app with the in-app kernel `echo`, and the subprocess kernel `bare` beside it."""
    program = c_program("c/echo_host.c")
    with (
        scratch() as (root, env),
        running([program, json.dumps(config)], cwd=root, env=env) as (process, url),
    ):
        server = Server(url, process, root)
        server.runtime_dir = Path(env["JUPYTER_RUNTIME_DIR"])
        server.lose = lambda *ids: os.write(
            process.stdin.fileno(), "".join(f"lose {id}\n" for id in ids).encode()
        )
        yield server
