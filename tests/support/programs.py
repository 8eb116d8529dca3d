"""Building and running real programs."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from filelock import FileLock

from support.client import Client

TESTS = Path(__file__).parent.parent
PROJECT = TESTS.parent
BUILD = PROJECT / "build"
BIN = Path(sys.executable).parent


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def need(program):
    return shutil.which(program) or missing(program)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def building(name):
    """Tests run in several processes, and what they build is shared."""
    BUILD.mkdir(exist_ok=True)
    return FileLock(BUILD / f"{name}.lock")


def environment(name, *requirements):
    """The bin folder of an environment apart from ours, with these packages."""
    venv = BUILD / "peers" / name
    with building(name):
        if not venv.exists():
            run(BIN / "uv", "venv", "--python", sys.executable, venv)
        run(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, *requirements)
    return venv / "bin"


def build_c(source, folder, *extra, bin_folder=BIN, libs=None):
    program = folder / Path(source).stem
    flags = shlex.split(run(bin_folder / "ganymede", "abi", "--cflags", *([] if libs else ["--libs"])))
    run(
        need("cc"),
        "-Wall",
        "-Wextra",
        "-Werror",
        "-g",
        *extra,
        "-o",
        program,
        TESTS / source,
        *flags,
        *(libs or []),
    )
    return program


@contextmanager
def running(command, **options):
    """A server program, and the URL that it prints first."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://"), f"{command} printed {url!r}"
            yield process, url
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


def daemon(*flags, **options):
    return running([BIN / "ganymede", "serve", "--port", "0", *flags], **options)


class Daemon:
    """A real process, which comes back with the same port, token, root and state."""

    def __init__(self, stack, root, state, *flags):
        self._flags = [*flags, "--testing", "--token", "secret", "--root-dir", root, "--state-dir", state]
        self._life = stack.enter_context(ExitStack())
        self.start()

    def start(self):
        self.process, url = self._life.enter_context(daemon(*self._flags))
        self.client = self._life.enter_context(Client(url))
        self._flags += ["--port", str(self.client.address[1])]

    def stop(self):
        self._life.close()

    def kill(self):
        self.process.kill()
        self.stop()


def node_modules():
    need("node")
    folder = TESTS / "node"
    installed = folder / "node_modules/.package-lock.json"
    with building("node_modules"):
        if (
            not installed.exists()
            or installed.stat().st_mtime < (folder / "package-lock.json").stat().st_mtime
        ):
            run(need("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
    return folder


def without_packages(monkeypatch, folder, *names):
    """For the Python programs that are started from now on, these packages are not installed."""
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({names!r}))")
    monkeypatch.setenv("PYTHONPATH", str(folder))
