"""Building and running real programs."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
PROJECT = TESTS.parent
BIN = Path(sys.executable).parent


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def need(program):
    return shutil.which(program) or missing(program)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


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


def node_modules():
    need("node")
    folder = TESTS / "node"
    installed = folder / "node_modules/.package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (folder / "package-lock.json").stat().st_mtime:
        run(need("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
    return folder
