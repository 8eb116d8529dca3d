"""The manual's examples work, and its lists are complete."""

import json
import re
import sys

import attrs
from support.client import Client, printed
from support.programs import BIN, PROJECT, run, running

from ganymede.config import Config

DOCS = PROJECT / "docs"


def test_the_python_host_in_the_manual_shouts(tmp_path):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (DOCS / "embedding.md").read_text())
    with running([sys.executable, "-c", example], cwd=tmp_path) as (_, url), Client(url) as client:
        assert printed(client.kernel("shout").run("hello")) == "HELLO"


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
