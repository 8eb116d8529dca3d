"""Notebooks as programs, and their ledger."""

import hashlib
import json
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import nbformat
import pytest
from support.client import Client, eventually
from support.examples import quickjs_app
from support.gateways import TOKEN
from support.notebooks import RoomClient, code_cell, sources_in, text_of, write_notebook
from support.programs import BIN, TESTS, daemon, run

from ganymede.actors.execution import output_writer
from ganymede.storage import ledger

RESULT = "application/vnd.ganymede.result+json"
AWKWARD = {
    "text": "\"'; import os; os._exit(9) #\n%%bash\n!ls ${HOME} {x} \\ \0 é🪐 \u2028",
    "nested": [1, 2.5, None, True, {"k": "'''"}],
}
PYTHON = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
GIVE = f"def give(name, value): display({{{RESULT!r}: dict(name=name, value=value)}}, raw=True)"


def submit(client, path="a.ipynb", **body):
    return client.json("POST", "api/runs", {"path": path, **body}, status=202)["id"]


def record(client, run_id):
    return client.json("GET", f"api/runs/{run_id}")


def finished(client, run_id):
    return eventually(
        lambda: (seen := record(client, run_id))["status"] not in ("queued", "running") and seen
    )


def tagged(cell_id, source, *tags):
    return code_cell(cell_id, source, metadata={"tags": list(tags)})


@pytest.mark.parametrize("where", ["ipykernel", "quickjs", "gateway"])
def test_parameters_arrive_as_data_on_every_kind_of_kernel(request, serve, stack, tmp_path, where):
    if where == "quickjs":
        client, kernel = stack.enter_context(Client(stack.enter_context(quickjs_app(tmp_path))[1])), "quickjs"
        cells = {"a": f"display({{{RESULT!r}: {{name: 'seen', value: params}}}})"}
    else:
        config = (
            {"gateway_url": request.getfixturevalue("kernel_gateway"), "gateway_token": TOKEN}
            if where == "gateway"
            else {}
        )
        client, kernel = serve(**config), "python3"
        variable = "KERNEL_GANYMEDE_PARAMS" if where == "gateway" else "GANYMEDE_PARAMS"
        cells = {"a": GIVE, "b": f"import json, os; give('seen', json.loads(os.environ[{variable!r}]))"}
    source = write_notebook(tmp_path / "a.ipynb", cells).read_bytes()
    done = finished(client, submit(client, params=AWKWARD, kernel=kernel))
    assert (
        done.items()
        >= {"status": "ok", "params": AWKWARD, "results": {"seen": AWKWARD}, "kernel": kernel}.items()
    )
    assert done["created"] <= done["started"] <= done["ended"]
    assert ((tmp_path / "a.ipynb").read_bytes(), done["source_sha256"]) == (
        source,
        hashlib.sha256(source).hexdigest(),
    )
    eventually(lambda: client.json("GET", "api/kernels") == [])


def test_a_papermill_notebook_gives_papermills_values(client, tmp_path):
    scrap = "scrap = dict(name='n', data=nested, encoder='json')\n"
    scrap += "display({'application/scrapbook.scrap.json+json': scrap}, raw=True)"
    cells = [
        tagged("a", "text, nested, kept = '', [], 'default'", "parameters"),
        tagged("b", "import os", "other"),
        tagged("c", "kept = 'changed'", "skip-execution"),
        code_cell("d", "print(ascii([text, nested, kept]))"),
        code_cell("e", scrap),
    ]
    write_notebook(tmp_path / "a.ipynb", cells, metadata=PYTHON)
    run(
        BIN / "papermill",
        "a.ipynb",
        "theirs.ipynb",
        "-y",
        json.dumps(AWKWARD, ensure_ascii=False).replace("\u2028", "\\u2028"),
        cwd=tmp_path,
    )
    done = finished(client, submit(client, params=AWKWARD))
    ours = nbformat.reads(client.get(f"api/runs/{done['id']}/notebook").text, 4)
    nbformat.validate(ours)
    theirs = nbformat.read(tmp_path / "theirs.ipynb", 4)
    assert [cell.metadata.get("tags", []) for cell in ours.cells] == [
        cell.metadata.tags for cell in theirs.cells
    ]
    assert text_of(ours.cells[4]) == text_of(theirs.cells[4]) == ascii([*AWKWARD.values(), "default"]) + "\n"
    assert done["results"] == {"n": AWKWARD["nested"]}


def test_a_cell_may_be_tagged_as_one_that_fails(c_client, tmp_path):
    write_notebook(tmp_path / "a.ipynb", [tagged("a", "fail", "raises-exception"), code_cell("b", "B")])
    assert finished(c_client, submit(c_client, kernel="echo"))["status"] == "ok"


@pytest.mark.parametrize(
    ("code", "body", "status", "name"),
    [
        ("fail", {}, "error", "Failed"),
        ("crash", {}, "error", "KernelDied"),
        ("lose", {}, "lost", "KernelLost"),
        ("hang", {"timeout": 1}, "error", "Timeout"),
    ],
)
def test_a_run_that_ends_badly_says_how_and_is_not_repeated(c_client, tmp_path, code, body, status, name):
    write_notebook(tmp_path / "a.ipynb", {"a": "one", "b": code, "c": "never"})
    done = finished(c_client, submit(c_client, kernel="echo", **body))
    assert (done["status"], done["error"]["ename"], done["error"]["cell"]) == (status, name, "b")
    copy = c_client.json("GET", f"api/runs/{done['id']}/notebook")
    assert [cell["execution_count"] for cell in copy["cells"]] == [1, 2, None]
    assert c_client.plan(c_client.open_session("a.ipynb", "echo")["kernel"]["id"])["reason"] is None


def test_runs_queue_and_can_be_cancelled_and_a_stop_interrupts_them(serve, tmp_path):
    client = serve(max_concurrent_runs=1)
    write_notebook(tmp_path / "a.ipynb", {"a": "han"})
    RoomClient(client, "a.ipynb").type("a", "g")
    ids = [submit(client, kernel="fake") for _ in range(4)]
    write_notebook(tmp_path / "a.ipynb", {"a": "too late to count"})
    eventually(client.host.codes)
    assert [record(client, run_id)["status"] for run_id in ids] == ["running", "queued", "queued", "queued"]
    for run_id in (ids[1], ids[0]):
        client.json("DELETE", f"api/runs/{run_id}", status=204)
    eventually(lambda: client.host.codes() == ["hang", "hang"])
    client.server.stop()
    client = serve()
    first = client.json("GET", "api/runs?limit=3")
    second = client.json("GET", f"api/runs?limit=3&before={first['next']}")
    listed = [(run["id"], run["status"]) for run in first["runs"] + second["runs"]]
    assert (listed[::-1], second["next"]) == (
        list(zip(ids, ["cancelled"] * 2 + ["interrupted"] * 2, strict=True)),
        None,
    )


def test_a_server_sees_only_the_runs_under_its_root(serve, tmp_path):
    for name in ("a", "ab"):
        (tmp_path / name).mkdir()
    write_notebook(tmp_path / "ab/a.ipynb")
    client, other = serve(root_dir=tmp_path / "ab"), serve(root_dir=tmp_path / "a")
    run_id = submit(client, kernel="fake")
    assert (other.json("GET", "api/runs")["runs"], other.get(f"api/runs/{run_id}/notebook").status_code) == (
        [],
        404,
    )
    assert record(serve(), run_id)["path"] == "ab/a.ipynb"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"path": "none.ipynb"}, 404),
        ({"kernel": "none"}, 404),
        ({"params": []}, 400),
        ({"params": {"x = 1; y": 1}}, 400),
        ({"params": {"x": "x" * 200_000}}, 413),
        ({"timeout": -1}, 400),
        ({"parameters": {}}, 400),
    ],
    ids=range(7),
)
def test_a_bad_run_is_refused_and_not_recorded(client, tmp_path, body, status):
    write_notebook(tmp_path / "a.ipynb", [tagged("a", "", "parameters")])
    client.json("POST", "api/runs", {"path": "a.ipynb"} | body, status=status)
    assert client.json("GET", "api/runs")["runs"] == []


def listed(*flags):
    return json.loads(run(BIN / "ganymede", "runs", "--json", *flags))["runs"]


def test_after_a_kill_the_ledger_has_every_acknowledged_run(tmp_path):
    write_notebook(tmp_path / "quick.ipynb", {"a": "select 1"})
    write_notebook(
        tmp_path / "a.ipynb",
        {"a": "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"},
    )
    with daemon("--max-concurrent-runs", "1", cwd=tmp_path) as (process, url), Client(url) as client:
        ids = [submit(client, path, kernel="sqlite") for path in ("quick.ipynb", "a.ipynb")]
        eventually(lambda: record(client, ids[1])["status"] == "running")
        assert [run["status"] for run in listed()] == ["running", "ok"]
        ids.append(submit(client, kernel="sqlite"))
        process.kill()
    assert [(run["id"], run["status"]) for run in listed()][::-1] == list(
        zip(ids, ["ok", "interrupted", "interrupted"], strict=True)
    )


@pytest.fixture
def format_1(tmp_path):
    (tmp_path / "state/runs").mkdir(parents=True)
    return shutil.copy(TESTS / "fixtures/ledger-format-1.sqlite3", tmp_path / "state/runs/ledger.sqlite3")


def test_a_ledger_of_format_1_opens_whole(format_1):
    flags = ["--state-dir", format_1.parent.parent]
    assert [(run["id"], run["status"]) for run in listed(*flags)] == [
        ("second", "interrupted"),
        ("first", "ok"),
    ]
    first = json.loads(run(BIN / "ganymede", "runs", "first", *flags))
    assert (
        first.items()
        >= {
            "path": "/notes/a.ipynb",
            "params": {"n": 6},
            "results": {"answer": 42},
            "kernel": "python3",
        }.items()
    )
    assert json.loads(run(BIN / "ganymede", "runs", "first", "--notebook", *flags))["nbformat"] == 4
    assert "/notes/a.ipynb" in run(BIN / "ganymede", "runs", *flags)
    assert [run(BIN / "ganymede", "runs", "--prune", days, *flags) for days in ("99999", "0")] == [
        "Runs deleted: 0\n",
        "Runs deleted: 2\n",
    ]


def test_a_ledger_of_a_newer_format_is_refused_untouched(format_1, serve, tmp_path):
    with closing(sqlite3.connect(format_1)) as db:
        db.execute("PRAGMA user_version = 2")
    before, client = format_1.read_bytes(), serve(state_dir=tmp_path / "state")
    write_notebook(tmp_path / "a.ipynb")
    assert "format 2" in client.json("POST", "api/runs", {"path": "a.ipynb"}, status=409)["message"]
    assert (format_1.read_bytes(), os.listdir(format_1.parent)) == (before, [format_1.name])


def test_the_command_prints_results_and_draws_progress_on_a_terminal(tmp_path):
    cells = [code_cell("a", GIVE), tagged("b", "", "parameters"), code_cell("c", "give('all', [n, s, nan])")]
    path = write_notebook(tmp_path / "[b]a.ipynb", cells, metadata=PYTHON)
    ours, terminal = pty.openpty()
    command = [BIN / "ganymede", "run", path, "-p", "n=6", "-p", "s=a=b", "-r", "nan", "NaN"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError), open(ours, "rb", 0) as screen:
            while chunk := screen.read(4096):
                drawn += chunk
        assert (json.loads(process.stdout.read()), process.wait()) == ({"all": [6, "a=b", "NaN"]}, 0)
    assert all(text in drawn.decode() for text in ("[b]a.ipynb", "━", ": ok"))
    assert len(sources_in(path)) == 3


@pytest.mark.parametrize(
    ("code", "said"), [("1 / 0", "ZeroDivisionError"), ("open('began', 'w')\nwhile True: pass", "cancelled")]
)
def test_the_command_fails_unless_the_run_is_ok(tmp_path, code, said):
    write_notebook(tmp_path / "a.ipynb", {"a": code})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "ganymede", "run", "a.ipynb"], cwd=tmp_path, **pipes) as process:
        if said == "cancelled":
            eventually((tmp_path / "began").exists)
            process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out, said in err) == (1, "{}\n", True)


def test_a_pair_is_json_or_else_typed_as_papermill_types_it(tmp_path):
    write_notebook(tmp_path / "a.ipynb", {"a": "select 1"})
    pairs = {"False": False, '"False"': "False", "false": False, "None": None, "007": 7, "[1]": [1], "x": "x"}
    flags = [word for n, text in enumerate(pairs) for word in ("-p", f"v{n}={text}")]
    run(BIN / "ganymede", "run", "a.ipynb", "-k", "sqlite", *flags, cwd=tmp_path)
    assert repr(list(listed()[0]["params"].values())) == repr(list(pairs.values()))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["-p", "v", "inf"], "JSON cannot hold"),
        (["-y", "v: {1: 2}"], "JSON cannot hold"),
        (["-y", "[1]"], "map names to values"),
        (["none/out.ipynb"], "a folder that exists"),
        (["-p", "v=1", "-k", "sqlite"], "cannot write parameters in the kernel's language, 'sql'"),
        (["--default-kernel", "pyhton"], "the setting default_kernel names it"),
    ],
)
def test_the_command_refuses_what_it_cannot_do_as_papermill_would(tmp_path, flags, said):
    write_notebook(tmp_path / "a.ipynb", [tagged("a", "", "parameters")])
    done = subprocess.run([BIN / "ganymede", "run", "a.ipynb", *flags], cwd=tmp_path, capture_output=True)
    assert (done.returncode != 0, said in done.stderr.decode(), listed()) == (True, True, []), done.stderr


def test_a_notebook_that_reads_the_variable_gets_no_cell(client, tmp_path):
    code = "import json, os; give('seen', list(json.loads(os.environ['GANYMEDE_PARAMS'])))"
    write_notebook(tmp_path / "a.ipynb", {"a": GIVE, "b": code})
    accepted = client.json(
        "POST", "api/runs", {"path": "a.ipynb", "params": {"list": 1, "a-b": 2}}, status=202
    )
    assert (finished(client, accepted["id"])["results"], accepted["warnings"]) == (
        {"seen": ["list", "a-b"]},
        [],
    )


def test_a_result_is_kept_past_the_output_limit_or_fails_the_run(client, tmp_path, monkeypatch):
    monkeypatch.setattr(output_writer, "CELL_OUTPUT_LIMIT", 1000)
    write_notebook(tmp_path / "a.ipynb", {"a": GIVE, "b": "give('n', 1); print('x' * 2000); give('n', n)"})
    small, large = (submit(client, params={"n": n}) for n in (2, "x" * 2000))
    assert finished(client, small).items() >= {"status": "ok", "results": {"n": 2}}.items()
    assert finished(client, large)["error"]["ename"] == "ResultsTooLarge"


def test_after_a_kill_the_copy_has_the_cells_that_had_run(tmp_path):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"
    write_notebook(tmp_path / "a.ipynb", {"a": "select 6 * 7 as n", "b": endless, "c": "select 1"})
    with daemon(cwd=tmp_path) as (process, url), Client(url) as client:
        run_id = submit(client, kernel="sqlite")
        eventually(
            lambda: (
                '"running"' in client.get(f"api/runs/{run_id}/notebook").text
                and "42" in str(client.json("GET", f"api/runs/{run_id}/notebook")["cells"][0]["outputs"])
            )
        )
        process.kill()
    cells = nbformat.reads(run(BIN / "ganymede", "runs", run_id, "--notebook"), 4).cells
    assert (text_of(cells[0]).split(), cells[2]["metadata"]["papermill"]["status"]) == (
        ["n", "--", "42"],
        "pending",
    )


def test_odd_results_and_damaged_records_are_listed(serve, tmp_path, monkeypatch):
    client = serve(state_dir=tmp_path / "state")
    content = f'{{"data": {{"{RESULT}": {{"name": "\\ud800", "value": [1e999, 1]}}}}, "metadata": {{}}}}'
    code = "k = get_ipython().kernel\n"
    code += f"k.session.send(k.iopub_socket, 'display_data', {content.encode()!r}, k.get_parent())"
    write_notebook(tmp_path / "a\x1b.ipynb", {"a": code + "; None"})
    write_notebook(tmp_path / "b.ipynb")
    ids = [finished(client, submit(client, "a\x1b.ipynb"))["id"]]
    ids += [finished(client, submit(client, "b.ipynb", kernel="fake"))["id"] for _ in range(3)]
    with closing(sqlite3.connect(tmp_path / "state/runs/ledger.sqlite3")) as db, db:
        for run_id, text in zip(ids[1:], ['{"n": NaN}', "{", "[" * 10**5], strict=True):
            db.execute("UPDATE runs SET results = ? WHERE id = ?", (text, run_id))
    runs = client.json("GET", "api/runs")["runs"]
    assert [run["results"] for run in runs] == [{}, {}, {"n": None}, {"\ud800": [None, 1]}]
    assert runs[0]["error"]["ename"] == "DamagedRecord"
    assert listed("--state-dir", tmp_path / "state")[3]["results"] == runs[3]["results"]
    assert "a\\x1b.ipynb" in run(BIN / "ganymede", "runs", "--state-dir", tmp_path / "state")
    monkeypatch.setattr(ledger, "PAGE_BYTES", 1000)
    assert client.json("GET", "api/runs") == {"runs": runs[:1], "next": ids[3]}


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_output_file_has_what_had_run_however_the_command_ends(tmp_path, number):
    write_notebook(tmp_path / "a.ipynb", {"a": "print(n * 7)", "b": "import time; time.sleep(600)"})
    command = [BIN / "ganymede", "run", "a.ipynb", "out_{n}.ipynb", "-p", "n", "6", "-k", "python"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        eventually(lambda: (out := tmp_path / "out_6.ipynb").exists() and '"42\\n"' in out.read_text())
        process.send_signal(number)
    assert listed()[0]["status"] == ("cancelled" if number == signal.SIGHUP else "interrupted")


def test_the_output_file_is_replaced_whole_and_keeps_its_mode(tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "select 6 * 7"})
    path.chmod(0o640)
    before = path.read_bytes()
    with path.open("rb") as earlier:
        run(BIN / "ganymede", "run", "a.ipynb", "a.ipynb", "-k", "sqlite", cwd=tmp_path)
        assert earlier.read() == before  # It was never cut, so no kill could have left it short.
    assert ("42" in text_of(nbformat.read(path, 4).cells[0]), path.stat().st_mode & 0o777) == (True, 0o640)
