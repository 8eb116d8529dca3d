"""Starts the servers that are compared. Each peer has an environment of its own."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from support.programs import BIN, PROJECT, build_c, run, running
from support.specs import BARE_KERNEL

from benchmarks.client import Http

BUILD = PROJECT / "build"
PEERS = {"jupyter_server": "jupyter_server", "jupyverse": "jupyverse[jupyterlab,noauth]"}
TOKEN = "bench"


def peer_environment(name, *requirements):
    venv = BUILD / "peers" / name
    if not venv.exists():
        run(BIN / "uv", "venv", "--python", sys.executable, venv)
    run(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, *requirements)
    return venv / "bin"


def version(bin_folder, package):
    return run(
        bin_folder / "python", "-c", f"import importlib.metadata as m; print(m.version('{package}'))"
    ).strip()


def command(name, port):
    folder = BUILD / "peers" / name / "bin"
    ours = ["serve", "--testing", f"--port={port}", f"--token={TOKEN}"]
    return {
        "Ganymede": [BIN / "ganymede", *ours],
        "Ganymede, unrecorded": [sys.executable, "-P", Path(__file__).with_name("unrecorded.py"), *ours],
        "jupyter_server": [
            folder / "jupyter-server",
            f"--port={port}",
            f"--IdentityProvider.token={TOKEN}",
            "--allow-root",
            # Or it would drop most of the output that is being measured.
            "--ZMQChannelsWebsocketConnection.limit_rate=False",
        ],
        "jupyverse": [folder / "jupyverse", f"--port={port}"],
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
        """Of all its threads that are alive, in nanoseconds' resolution."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    @property
    def memory_mb(self):
        return self.process.memory_info().rss / 1e6


@contextmanager
def started(name):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with scratch() as (root, env):
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command(name, port), cwd=root, env=env, **quiet) as process:
            server = Server(f"http://127.0.0.1:{port}/?token={TOKEN}", process, root)
            try:
                while not _answers(server):
                    assert process.poll() is None, f"{name} exited"
                    time.sleep(0.002)
                server.start_secs = time.perf_counter() - began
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
