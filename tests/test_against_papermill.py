"""The same notebook and command line under `ganymede run` and under papermill."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import scrapbook
from support.notebooks import code_cell, write_notebook
from support.programs import BIN, missing, need

TEXT = 'it\'s "q" $HOME `id` \\n {x} %s ! #'
KERNELS = {"python3": "python", "ir": "R", "bash": "bash"}


def defaults(source):
    return source, "parameters"


def python(*cells, flags=()):
    return "python3", cells, flags


def shows(*flags, names="v"):
    return python(defaults("v = 'default'  # Not v0.\nw: str = ''"), f"print(ascii([{names}]))", flags=flags)


def r(*cells, flags=()):
    return "ir", cells, flags


def bash(*cells, flags=()):
    return "bash", cells, flags


SCALARS = ["False", "True", "None", "true", "null", "007", "1_000", "-2.5e3", "[1, 2]", "", "a=b", "-p", TEXT]
WIDGETS = """
import ipywidgets as w
out, slider, picture = w.Output(), w.IntSlider(3), w.Image(value=b'abc')
display(out)
with out: print('inside')
slider.value = 7
"""

CASES = {
    "values are typed": shows(
        *(word for n, value in enumerate(SCALARS) for word in ("-p", f"v{n}", value)),
        names=", ".join(f"v{n}" for n in range(len(SCALARS))),
    ),
    "raw beats typed, which beats yaml": shows(
        "-r", "v", "1", "-p", "v", "2", "-p", "w", "3", "-y", "{v: 4, w: 5}", names="v, w"
    ),
    "yaml from a file and from base64": shows(
        "-f", "params.yaml", "-b", base64.b64encode("v: 0\nw: [é🪐, no]".encode()).decode(), names="v, w"
    ),
    "no tagged cell": python("print(year + 1)", flags=["-p", "year", "2020"]),
    "two tagged cells": python(defaults("v = 1"), defaults("v += 1"), "v", flags=["-p", "v", "10"]),
    "an earlier run's cells": python(
        ("1 / 0", "papermill-error-cell-tag"),
        defaults("v = 1\nw = 1"),
        ("v = w = 2", "injected-parameters"),
        "v, w",
        flags=["-p", "v", "3"],
    ),
    "a skipped cell": python("v = 1", ("v = 2", "skip-execution"), "", "v"),
    "exit 0": python("print('before')", "import sys; sys.exit(0)", "print('after')"),
    "exit with nothing": python("raise SystemExit", "print('after')"),
    "exit 3": python("import sys; sys.exit(3)", "print('after')"),
    "an error": python("print('before'); 1 / 0", "print('after')"),
    "an error that is only shown": python(
        "try: 1 / 0\nexcept Exception: get_ipython().showtraceback()", "print('after')"
    ),
    "input": python("input()"),
    "scraps": python(
        "import scrapbook as sb, pandas as pd\nsb.glue('region', 'north'); sb.glue('n', 1)",
        "sb.glue('n', {'a': [2, None]}); sb.glue('text', '[1]'); sb.glue('shown', 5, display=True)",
        "sb.glue('parsed', '[1]', encoder='json'); sb.glue('only', 'shown', encoder='display')",
        "sb.glue('frame', pd.DataFrame({'a': [1]}))",
        "display({'application/papermill.record+json': {'old': 1}}, raw=True)",
    ),
    "displays": python(
        "from IPython.display import clear_output\nshown = display('first', display_id=True)",
        "print('gone'); clear_output(wait=True); print('kept'); shown.update('second')",
    ),
    "widgets": python(WIDGETS),
    "the working folder": python("print(open('where').read())"),
    "a working folder that is given": python("print(open('where').read())", flags=["--cwd", "sub"]),
    "R values": r(
        defaults("n <- 0"),
        "dput(list(n, text, flag, none, x, hidden, v))",
        flags=[
            *("-p", "n", "2020", "-p", "text", TEXT, "-p", "flag", "False", "-p", "none", "None"),
            *("-p", "x", "0.5", "-p", "_hidden", "1", "-f", "params.yaml"),
        ],
    ),
    "R with no tagged cell": r("cat(my.year + 1)", "stop('no')", "cat(1)", flags=["-p", "my.year", "2020"]),
    "shell values": bash(
        defaults("n=0"),
        """printf '%s|' "$n" "$text" "$flag" "$none" "${items[1]}" """,
        flags=[
            *("-p", "n", "2020", "-p", "text", TEXT, "-p", "flag", "True", "-p", "none", "None"),
            *("-y", "items: [a, b é]"),
        ],
    ),
    "a shell command fails": bash("echo $year", "false", "echo after", flags=["-p", "year", "2020"]),
}


@pytest.fixture
def kernels():
    commands = {
        "bash": [sys.executable, "-m", "bash_kernel", "-f"],
        "ir": ["R", "--slave", "-e", "IRkernel::main()", "--args"],
    }
    for name, command in commands.items():
        (folder := Path(os.environ["JUPYTER_DATA_DIR"], "kernels", name)).mkdir(parents=True)
        spec = {"argv": [*command, "{connection_file}"], "display_name": name, "language": KERNELS[name]}
        (folder / "kernel.json").write_text(json.dumps(spec))


def write(folder, kernel, cells):
    if kernel == "ir" and subprocess.run([need("Rscript"), "-e", "library(IRkernel)"]).returncode:
        missing("IRkernel")
    (folder / "sub").mkdir()
    (folder / "where").write_text("where the command ran")
    (folder / "sub/where").write_text("beside the notebook")
    (folder / "params.yaml").write_text("v: {day: 2020-01-02, items: [1, 2.5, null, true]}")
    pairs = [(cell,) if isinstance(cell, str) else cell for cell in cells]
    write_notebook(
        folder / "sub/a.ipynb",
        [code_cell(f"c{n}", source, metadata={"tags": tags}) for n, (source, *tags) in enumerate(pairs)],
        metadata={"kernelspec": {"name": kernel, "display_name": "", "language": KERNELS[kernel]}},
    )


def start(folder, *command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([BIN / command[0], *command[1:]], cwd=folder, text=True, **pipes)


def shown(outputs):
    """Streams are joined, since where they break depends on timing."""
    streams = {
        name: "".join(o["text"] for o in outputs if o.get("name") == name) for name in ("stdout", "stderr")
    }
    others = [
        (o["output_type"], o.get("ename"), o.get("evalue"), o.get("data", {}).get("text/plain"))
        for o in outputs
        if o["output_type"] != "stream"
    ]
    return streams, others


def essentials(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    models = next(iter(notebook.metadata.get("widgets", {}).values()), {"state": {}})["state"].values()
    return {
        "cells": [
            (cell.metadata.get("tags", []), cell.execution_count, shown(cell.outputs))
            for cell in notebook.cells
            if cell.cell_type == "code"
        ],
        "parameters": notebook.metadata.papermill.parameters,
        "language": notebook.metadata.language_info,
        "widgets": sorted(
            repr((m.model_name, m.state.get("value"), shown(m.state.get("outputs", [])), m.get("buffers")))
            for m in json.loads(json.dumps(list(models), sort_keys=True), object_hook=nbformat.from_dict)
        ),
    }


@pytest.mark.parametrize("case", CASES)
def test_values_and_outcomes_agree(kernels, tmp_path, case):
    kernel, cells, flags = CASES[case]
    write(tmp_path, kernel, cells)
    with (
        start(tmp_path, "papermill", "sub/a.ipynb", "theirs.ipynb", *flags) as theirs,
        start(tmp_path, "ganymede", "run", "sub/a.ipynb", "ours.ipynb", *flags) as ours,
    ):
        (printed, said), (_, they_said) = ours.communicate(), theirs.communicate()
    assert ours.returncode == theirs.returncode, said + they_said
    assert essentials(tmp_path / "ours.ipynb") == essentials(tmp_path / "theirs.ipynb")
    if kernel == "python3":
        assert said.count("Warning:") == they_said.count("Passed unknown parameter")

    results, books = (
        json.loads(printed),
        [scrapbook.read_notebook(str(tmp_path / f"{n}.ipynb")) for n in ("ours", "theirs")],
    )
    our_scraps, their_scraps = (book.scraps.data_dict for book in books)
    if "frame" in their_scraps:
        assert our_scraps.pop("frame").equals(their_scraps.pop("frame"))
        assert results.pop("frame")["encoder"] == "pandas"
    if case == "scraps":
        assert (
            results.pop("shown") == 5
        )  # scrapbook's reader drops the data of a scrap that is also displayed.
    assert results == our_scraps == their_scraps


@pytest.mark.parametrize(
    ("kernel", "code"),
    [
        ("ir", "cat(utf8ToInt(text))"),
        ("bash", 'printf %s "$text" | python3 -c "print(*map(ord, open(0, encoding=\'utf8\').read()))"'),
    ],
)
def test_text_that_papermill_would_garble_stays_text(kernels, tmp_path, kernel, code):
    text = TEXT + "\té🪐\n\x1b"
    write(tmp_path, kernel, [defaults("text=''"), code])
    with start(tmp_path, "ganymede", "run", "sub/a.ipynb", "ours.ipynb", "-r", "text", text) as ours:
        assert ours.wait() == 0, ours.stderr.read()
    streams, _ = essentials(tmp_path / "ours.ipynb")["cells"][-1][2]
    assert "".join(chr(int(number)) for number in streams["stdout"].split()) == text
