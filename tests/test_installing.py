"""The package, installed outside the checkout, gives a C host all that it needs."""

import shutil
import sys

import pytest
from support.programs import BIN, PROJECT, build_c, need, run


@pytest.fixture
def source(tmp_path):
    """A git repository of the project as it is now, uncommitted changes too."""
    copy = tmp_path / "source"
    for name in run(
        need("git"), "ls-files", "--cached", "--others", "--exclude-standard", cwd=PROJECT
    ).splitlines():
        if (PROJECT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-verify", "-m", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


def smoke_test(requirement, source, tmp_path):
    venv = tmp_path / "my envé"
    run(BIN / "uv", "venv", "--python", sys.executable, venv, cwd=tmp_path)
    run(BIN / "uv", "pip", "install", "--python", venv, requirement, cwd=tmp_path)
    shutil.rmtree(source)
    return run(build_c("smoke.c", tmp_path, bin_folder=venv / "bin"), env={}, cwd=tmp_path)


def test_from_a_wheel(source, tmp_path):
    run(BIN / "uv", "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", cwd=source)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert smoke_test(wheel, source, tmp_path) == "ok\n"


def test_from_a_git_url(source, tmp_path):
    assert smoke_test(f"git+{source.as_uri()}", source, tmp_path) == "ok\n"
