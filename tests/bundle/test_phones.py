"""A phone's Python, imitated on Linux."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect
from support.client import Client, eventually
from support.notebooks import cells_in, sources_in, text_of, write_notebook
from support.programs import BIN, PROJECT, TESTS, need, run, running
from support.shipping import bundle
from support.specs import install_spec

# What CPython's list for mobile platforms leaves out, of what a server might use.
PHONE = """
import os, sys
sys.modules.update(dict.fromkeys("_multiprocessing _posixshmem pwd grp resource".split()))
del os.link, os.fork, os.forkpty, os.posix_spawn
import subprocess
subprocess._can_fork_exec = False
"""


@pytest.mark.parametrize("platform", ["arm64-apple-ios", "aarch64-linux-android"])
def test_the_dependencies_resolve_with_pure_wheels_only(platform, tmp_path):
    options = ["--python-platform", platform, "--python-version", "3.13", "--only-binary", ":all:"]
    requirements = ["--requirements", PROJECT / "pyproject.toml", "--extra", "lab"]
    run(BIN / "uv", "pip", "install", "--target", tmp_path, *options, *requirements, cwd=tmp_path)
    wheels = {info.parent.name.split("-")[0]: info.read_text() for info in tmp_path.glob("*.dist-info/WHEEL")}
    assert {"trio", "hypercorn", "jupyterlab_js"} <= wheels.keys()
    assert [name for name, wheel in wheels.items() if "py3-none-any" not in wheel] == []


@pytest.fixture(scope="module")
def phone_app(recent_bin, tmp_path_factory):
    """As the manual has it: a bundle added to a Python's own files, and its C compiled into the app."""
    folder = tmp_path_factory.mktemp("phone")
    out = bundle(folder / "out", "--lab", "--platform", "ios_16_0_arm64_iphoneos", bin_folder=recent_bin)
    assert list(out.rglob("*.so*")) == []
    (packages,) = out.glob("lib/python3.*")
    libraries = (recent_bin / "python").resolve().parents[1] / "lib"
    for entry in (libraries / packages.name).iterdir():
        if entry.name != "site-packages":
            (packages / entry.name).symlink_to(entry)
    (packages / "site-packages/sitecustomize.py").write_text(PHONE)

    # Its modules find the libraries that they link by a path from their own.
    for library in libraries.glob("*.so.*"):
        (out / "lib" / library.name).symlink_to(library)
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-Wl,--no-as-needed", f"-l{packages.name}"]
    sources = [*out.glob("src/*.c"), TESTS / "c/located_host.c"]
    run(need("cc"), f"-I{out}/include/ganymede", *sources, "-o", folder / "app", *linking)
    return [folder / "app", out, "-"]


@pytest.fixture
def phone(phone_app, stack, tmp_path, tmp_path_factory):
    install_spec("python3")
    config = {
        "root_dir": tmp_path,
        "state_dir": tmp_path_factory.mktemp("state"),
        "lab": True,
        "testing": True,
    }
    env = {"JUPYTER_PATH": os.environ["JUPYTER_DATA_DIR"]}
    _, url = stack.enter_context(running([*phone_app, json.dumps(config, default=str)], env=env))
    return stack.enter_context(Client(url))


def test_jupyterlab_edits_runs_saves_loses_and_restores(phone, new_window, tmp_path):
    path, metadata = tmp_path / "a.ipynb", {"kernelspec": {"name": "echo", "display_name": "echo"}}
    write_notebook(path, {"a": "", "b": "add 2", "c": "add 0"}, metadata=metadata)
    window = new_window().open(phone, "a.ipynb")
    window.run(0, "add 40")
    window.run(1)
    expect(window.output(1)).to_contain_text("42")
    window.command("docmanager:save")
    eventually(lambda: text_of(cells_in(path)["b"]) == "42")
    assert sources_in(path)[0] == "add 40"

    (kernel,) = phone.json("GET", "api/kernels")
    phone.end_run(kernel["id"], "lost")
    expect(window.notice).to_contain_text("The system stopped the kernel")
    window.restore()
    eventually(lambda: phone.plan(kernel["id"])["last"])
    window.run(2)
    expect(window.output(2)).to_contain_text("42")

    # The page still has the notebook as its own: no dialog says that the file has changed.
    window.command("docmanager:save")
    eventually(lambda: text_of(cells_in(path)["c"]) == "42")
    assert text_of(cells_in(path)["b"]) == "42"


def test_a_feature_that_lacks_its_package_names_it(phone, tmp_path):
    (tmp_path / "old.ipynb").write_text(
        '{"nbformat": 3, "nbformat_minor": 0, "metadata": {}, "worksheets": []}'
    )
    shutil.copy(PROJECT / "docs/orbit.ipynb", tmp_path)
    room = {"format": "json", "type": "notebook"}
    assert "package nbformat" in phone.json("GET", "api/contents/old.ipynb", status=400)["message"]
    assert "pycrdt" in phone.json("PUT", "api/collaboration/session/orbit.ipynb", room, status=404)["message"]
    assert "package pyzmq" in phone.json("POST", "api/kernels", {"name": "python3"}, status=400)["message"]
    assert phone.json("GET", "api/kernelspecs")["default"] == "echo"


def test_files_are_copied_moved_and_deleted(phone, tmp_path):
    phone.json("PUT", "api/contents/a.txt", {"type": "file", "format": "text", "content": "é"})
    phone.json("POST", "api/contents", {"copy_from": "a.txt"})
    phone.json("POST", "api/contents/a.txt/checkpoints")
    phone.json("PATCH", "api/contents/a.txt", {"path": "b.txt"})
    phone.json("DELETE", "api/contents/a-Copy1.txt")
    assert {path.name: path.read_text() for path in tmp_path.glob("*.txt")} == {"b.txt": "é"}
