"""Bundles, other Pythons, Swift, and a machine with nothing on it."""

import os
import re
import shutil
from pathlib import Path

from support.programs import BIN, BUILD, PROJECT, building, missing, need, run

SYSTEM_LIBRARIES = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libutil.so.1", "librt.so.1")


def manual(page, language):
    """The page's blocks of code in that language."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text())


def made_once(tmp_path_factory, name, make):
    """A path that `make` has filled, once for all of this session's processes."""
    base = tmp_path_factory.getbasetemp()
    path = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / name
    with building(name):
        if not (done := path.with_suffix(".done")).exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
    return path


def bundle(out, *flags, bin_folder=BIN):
    run(bin_folder / "ganymede", "bundle", out, *flags)
    return out


def mebibytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 2**20


def conda_python(package):
    """The newest that conda-forge has of `python`, or of a version such as `python=3.14`."""
    prefix = BUILD / "conda" / package.replace("=", "-")
    with building(prefix.name):
        if not (prefix / "bin/python").exists():
            channel = ["--override-channels", "-c", "conda-forge"]
            run(need("micromamba"), "create", "--yes", "--quiet", "--prefix", prefix, *channel, package)
    return prefix / "bin/python"


def install(venv, python, *flags):
    """The bin folder of a new environment that has the project, with its lab extra."""
    run(BIN / "uv", "venv", "--python", python, venv, cwd=venv.parent)
    requirement = ["--reinstall-package", "ganymede", f"{PROJECT}[lab]"]
    run(BIN / "uv", "pip", "install", "--python", venv, *flags, *requirement, cwd=venv.parent)
    return venv / "bin"


def with_swift(*command):
    """A command that needs Swift, or was built with it."""
    if runner := os.environ.get("GANYMEDE_SWIFT_RUNNER"):
        return [runner, *command]
    return list(command) if shutil.which("swift") else missing("swift")


def on_a_bare_machine(app, at, writable, *libraries):
    """The start of a command that sees `app` read-only `at` a path, and else only glibc and one folder."""
    known = dict(re.findall(r"(\S+) \(.*\) => (\S+)", run("/sbin/ldconfig", "--print-cache")))
    loader = re.search(r"(/\S+/ld-linux\S+)", run("ldd", "/bin/sh"))[1]
    files = [loader, *(known[name] for name in (*SYSTEM_LIBRARIES, "libgcc_s.so.1", *libraries))]
    shown = [word for file in files for word in ("--ro-bind", Path(file).resolve(), file)]
    return [
        *(need("bwrap"), "--die-with-parent", "--clearenv", "--dev", "/dev", "--ro-bind", "/proc", "/proc"),
        *(*shown, "--ro-bind", app, at, "--bind", writable, writable, "--remount-ro", "/", "--chdir", "/"),
    ]
