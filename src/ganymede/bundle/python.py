"""Copies the running Python's library and standard library, and the system's libraries that they link."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from ganymede.bundle.target import PYTHON
from ganymede.errors import BadInput

_UNUSED_MODULES = """
    __pycache__ __phello__ site-packages dist-packages sitecustomize.py EXTERNALLY-MANAGED config-3* *.orig
    test tests _test* *_test.* xx* _xx* ensurepip venv distutils lib2to3 idlelib tkinter _tkinter.* turtle*
    pydoc_data curses _curses* readline.* _pyrepl dbm _dbm.* _gdbm.* _crypt.* nis.* ossaudiodev.* audioop.*
"""
_ON_EVERY_LINUX = re.compile(r"(lib(c|m|dl|pthread|rt|util|resolv|gcc_s)\.so|ld-linux|libpython)")


def copy(out: Path) -> list[Path]:
    """Returns where the system's libraries came from."""
    libpython, standard = _libpython(), Path(sysconfig.get_path("stdlib"))
    folder, own_libpython = out / "lib" / PYTHON, out / "lib" / libpython.name
    unused = shutil.ignore_patterns(*_UNUSED_MODULES.split())
    shutil.copytree(standard, folder, ignore=unused, copy_function=shutil.copyfile, dirs_exist_ok=True)
    shutil.copyfile(libpython, own_libpython)
    if sys.platlibdir != "lib":
        (out / sys.platlibdir).symlink_to("lib")

    modules = list(folder.glob("lib-dynload/*.so"))
    linked = _linked_by(libpython, *(standard / module.relative_to(folder) for module in modules))
    (folder / "native").mkdir()
    # The library loads them in this order. Each links more than any that it links.
    for number, name in enumerate(sorted(linked, key=lambda name: (len(_linked_by(linked[name])), name))):
        shutil.copyfile(linked[name], folder / "native" / f"{number:02}-{name}")
    _run("strip", "--strip-unneeded", own_libpython, *modules, *folder.glob("native/*"))
    return list(linked.values())


def _libpython() -> Path:
    """A Python whose program is static may have one all the same, so the disk is asked."""
    name = f"lib{PYTHON}.so.1.0"
    for place in ("lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}"):
        if (path := Path(sys.base_prefix, place, name)).is_file():
            return path
    raise BadInput(
        f"The Python in {sys.base_prefix} has no shared library. On Debian and Ubuntu, install lib{PYTHON}, "
        "and with conda, libpython. Elsewhere use a Python built with --enable-shared."
    )


def _linked_by(*files: Path) -> dict[str, Path]:
    found = re.findall(r"(?m)^\s+(\S+) => (/.+) \(0x", _run("ldd", *files))
    return {name: Path(path).resolve() for name, path in found if not _ON_EVERY_LINUX.match(name)}


def _run(program: str, *arguments: str | Path) -> str:
    if not shutil.which(program):
        raise BadInput(f"Making a bundle needs the program {program}, which comes with a C compiler.")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BadInput(f"{program} failed: {done.stderr.strip()}")
    return done.stdout
