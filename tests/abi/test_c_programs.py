"""Compiled C hosts, with the library as installed and with it under AddressSanitizer and ThreadSanitizer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import BIN, PROJECT, TESTS, build_c, missing, need, run

PYTHON = f"python3.{sys.version_info.minor}"
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}  # The interpreter is never finalized.
PROGRAMS = ["smoke.c", "c/stop_amid_deliveries.c", "c/calls_amid_a_stop.c", "c/never_waits.c"]


def runtime_of(sanitizer):
    path = run(need("cc"), f"-print-file-name=lib{sanitizer}.so").strip()
    return path if os.path.isabs(path) else missing(f"lib{sanitizer}")


def build_library(prefix, flags):
    """The lib folder of an environment that is this one, but for the library."""
    for folder in ("bin", "lib"):
        (prefix / folder).mkdir()
        (prefix / folder / PYTHON).symlink_to(Path(sys.prefix, folder, PYTHON))
    shutil.copy(Path(sys.prefix, "pyvenv.cfg"), prefix)
    sources = (PROJECT / "src/ganymede/abi/c").glob("*.c")
    usual = ["-g", "-O1", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared"]
    run("cc", *usual, *flags, *sources, "-o", prefix / "lib/libganymede.so")
    return prefix / "lib"


@pytest.fixture(scope="module")
def libasan():
    return runtime_of("asan")


@pytest.fixture(scope="module")
def sanitized_lib(tmp_path_factory, libasan):
    return build_library(tmp_path_factory.mktemp("sanitized"), SANITIZE)


def linking(folder):
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lganymede", "-pthread"]


@pytest.mark.parametrize("source", PROGRAMS)
def test_runs_with_an_empty_environment(source, tmp_path):
    assert run(build_c(source, tmp_path), env={}, cwd=tmp_path) == "ok\n"


@pytest.mark.parametrize("source", PROGRAMS)
def test_runs_under_address_sanitizer(source, sanitized_lib, tmp_path):
    program = build_c(source, tmp_path, *SANITIZE, libs=linking(sanitized_lib))
    assert run(program, env=NO_LEAK_CHECK, cwd=tmp_path) == "ok\n"


@pytest.mark.parametrize("source", [source for source in PROGRAMS if "amid" in source])
def test_runs_under_thread_sanitizer(source, tmp_path):
    runtime_of("tsan")
    flags = ["-fsanitize=thread"]
    program = build_c(source, tmp_path, *flags, libs=linking(build_library(tmp_path, flags)))
    assert run(program, env={"TSAN_OPTIONS": "halt_on_error=1"}, cwd=tmp_path) == "ok\n"


def test_every_clause_holds_under_address_sanitizer(sanitized_lib, libasan):
    env = {"LD_PRELOAD": libasan, "GANYMEDE_TEST_LIBRARY": str(sanitized_lib / "libganymede.so")}
    clauses = [TESTS / "abi/test_embedding.py", TESTS / "abi/test_running_an_app.py"]
    clauses += ["-q", "-k", "through_c", "-p", "no:cacheprovider"]
    assert " passed" in run(BIN / "pytest", *clauses, env=os.environ | env | NO_LEAK_CHECK)


@pytest.mark.parametrize("env", [{}, {"LANG": "C.UTF-8", "PYTHONHOME": "/nowhere", "PYTHONPATH": "/nowhere"}])
def test_is_a_good_guest(env, tmp_path):
    done = subprocess.run([build_c("c/good_guest.c", tmp_path)], env=env, cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_library_moved_out_of_its_environment_says_so(tmp_path):
    shutil.copy(Path(sys.prefix, "lib/libganymede.so"), tmp_path)
    done = subprocess.run(
        [build_c("smoke.c", tmp_path, libs=linking(tmp_path))], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "must stay in the lib folder" in done.stderr


def test_the_header_compiles_as_strict_c_and_ships_with_its_module_map():
    folder = Path(run(BIN / "ganymede", "abi", "--cflags").strip().removeprefix("-I"))
    run(need("cc"), "-std=c99", "-pedantic-errors", "-fsyntax-only", folder / "ganymede.h")
    assert 'header "ganymede.h"' in (folder / "module.modulemap").read_text()
