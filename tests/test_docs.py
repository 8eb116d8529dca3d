"""The manual's examples work, and its lists are complete."""

import json
import re
import sys

import attrs
import pytest
from support.client import Client, printed, result
from support.programs import BIN, PROJECT, run, running
from support.shipping import manual

from ganymede.config import Config

DOCS = PROJECT / "docs"


def test_the_python_host_in_the_manual_shouts(tmp_path):
    (example,) = manual("embedding.md", "python")
    with running([sys.executable, "-c", example], cwd=tmp_path) as (_, url), Client(url) as client:
        kernel = client.kernel("shout")
        assert printed(kernel.run("hello")) == "HELLO"
        found = kernel.ask("inspect_request", {"code": "say hello", "cursor_pos": 6})
        assert found["data"] == {"text/plain": "hello has 5 letters."}


def test_the_python_kernel_in_the_manual_calculates(tmp_path):
    command = [sys.executable, "-c", manual("kernels.md", "python")[0]]
    with running(command, cwd=tmp_path) as (_, url), Client(url) as client:
        kernel = client.kernel("calculator")
        assert [result(kernel.run(code)) for code in ("(r := 9)", "sqrt(r)")] == ["9", "3.0"]
        assert client.get("lab").status_code == 200


@pytest.mark.parametrize(("language", "most"), [("python", 10), ("swift", 15), ("c", 40)])
def test_a_whole_app_is_short(language, most):
    (example,) = manual("kernels.md", language)
    assert len([line for line in example.splitlines() if line]) <= most


def test_the_run_in_the_manual_prints_what_it_says():
    command, said = re.search(r"ganymede (run .*?) +# prints (.*)", (DOCS / "runs.md").read_text()).groups()
    assert json.loads(run(BIN / "ganymede", *command.split(), cwd=PROJECT)) == json.loads(said)


def test_every_setting_is_documented():
    page = (DOCS / "configuration.md").read_text()
    assert [key.name for key in attrs.fields(Config) if f"`{key.name}`" not in page] == []


def test_links_lead_somewhere():
    for page in (PROJECT / "README.md", *DOCS.glob("*.md"), *PROJECT.glob("design/*.md")):
        prose = re.sub(r"`+[^`]*`+", "", page.read_text())
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), (page, target)
