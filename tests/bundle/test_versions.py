"""The newest Python, and the oldest packages that pyproject.toml allows."""

import sys

import pytest
from support.client import Client
from support.notebooks import cells_in, text_of, write_notebook
from support.programs import PROJECT, build_c, run, running
from support.shipping import conda_python, install

pytestmark = pytest.mark.timeout(600)


def check_a_notebook(bin_folder, root):
    write_notebook(path := root / "a.ipynb", {"a": "x = 6", "b": "x * 7"})
    command = [bin_folder / "ganymede", "serve", "--port", "0", "--lab", "--root-dir", root]
    with running(command) as (_, url), Client(url) as client:
        assert "jupyter-config-data" in client.get("lab").text
        client.json("PUT", "api/collaboration/session/a.ipynb", {"format": "json", "type": "notebook"})
        client.run_cells(client.open_session("a.ipynb", "python3")["kernel"]["id"], "a.ipynb", "all")
        assert text_of(cells_in(path)["b"]) == "42"
        assert client.kernel("sqlite").ask("is_complete_request", {"code": ""}) == {"status": "complete"}
    run(bin_folder / "ganymede", "run", path, root / "out.ipynb", "--kernel", "python3", cwd=root)
    assert text_of(list(cells_in(root / "out.ipynb").values())[-1]) == "42"


def test_the_newest_python(tmp_path):
    """It may come with no shared library, so the smoke test runs inside its program."""
    bin_folder = install(tmp_path / "venv", conda_python("python"))
    smoke = build_c("c/in_pythons_program.c", tmp_path, "-shared", "-fPIC", bin_folder=bin_folder)
    assert run(bin_folder / "python", env={"LD_PRELOAD": str(smoke)}, cwd=tmp_path) == "ok\n"
    check_a_notebook(bin_folder, tmp_path)


def test_a_recent_python_with_a_shared_library(recent_bin, tmp_path):
    assert run(build_c("smoke.c", tmp_path, bin_folder=recent_bin), env={}, cwd=tmp_path) == "ok\n"
    check_a_notebook(recent_bin, tmp_path)


def test_the_lowest_versions(tmp_path):
    lowest = ["--resolution", "lowest-direct", "--requirements", PROJECT / "pyproject.toml", "--extra", "lab"]
    bin_folder = install(tmp_path / "venv", sys.executable, *lowest)
    assert run(bin_folder / "python", "-c", "import trio; print(trio.__version__)") == "0.32.0\n"
    assert run(build_c("smoke.c", tmp_path, bin_folder=bin_folder), env={}, cwd=tmp_path) == "ok\n"
    check_a_notebook(bin_folder, tmp_path)
