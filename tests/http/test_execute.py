"""Cells that the server runs, into the notebook."""

import json
from datetime import datetime

import nbclient
import nbformat
import pytest
from pycrdt import Map
from support.client import content_of, eventually
from support.notebooks import RoomClient, cells_in, code_cell, text_of, write_notebook
from support.specs import BARE_KERNEL, install_spec

from ganymede.backends.local import intake
from ganymede.notebooks.outputs import OutputArea
from ganymede.notebooks.plain import PlainOutputs

PRELUDE = """import sys
from IPython.display import HTML, JSON, clear_output, display, update_display
def say(text, file=sys.stdout): print(text, end="", file=file, flush=True)"""

OUTPUT_RULES = {
    "streams": [
        "say('a'); say('é🪐\\n'); say('b'); say('e', sys.stderr); say('f', sys.stderr)",
        "say('a'); 6 * 7",
        "1;",
    ],
    "progress": ["for i in range(12): say(f'\\r{i}é')\nsay('\\ndone')", "say('ab\\r'); say('cde\\n')"],
    "clear": [
        "say('gone'); clear_output(); say('kept')",
        "say('gone'); clear_output(wait=True); display('kept')",
        "say('kept, as nothing follows'); clear_output(wait=True)",
    ],
    "displays": [
        "h = display('first', display_id=True); say('between'); h.display('second')",
        "h.update(HTML('<b>updated</b>'))",
        "display(1, display_id='c'); clear_output(); say('x'); update_display(2, display_id='c')",
        "display(JSON({'a': [1, 2.5, None]}), metadata={'m': 1})",
    ],
    "errors": ["say('before')\n1 / 0"],
    "widgets": [
        "import ipywidgets\nwith (out := ipywidgets.Output()): say('captured')\nsay('free')",
        "out.outputs",
    ],
}


@pytest.mark.parametrize("rule", OUTPUT_RULES)
def test_outputs_are_those_that_nbclient_gives(client, tmp_path, rule):
    path = write_notebook(
        tmp_path / "a.ipynb", {f"c{n}": code for n, code in enumerate([PRELUDE, *OUTPUT_RULES[rule]])}
    )
    expected = nbformat.read(path, 4)
    nbclient.NotebookClient(
        expected, kernel_name="python3", allow_errors=True, coalesce_streams=True
    ).execute()
    client.run_cells(client.start("python3"), "a.ipynb", "all")
    actual = nbformat.read(path, 4)
    nbformat.validate(actual)
    assert [(c.execution_count, c.outputs) for c in actual.cells] == [
        (c.execution_count, c.outputs) for c in expected.cells
    ]


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["abc\r", "x"], "xbc"),
        (["a\r", "\nb"], "a\nb"),
        (["a\n", "\b\rb"], "a\nb"),
        (["é", "é\b", "\b", "x"], "x"),
    ],
)
def test_a_stream_is_a_terminal_however_it_is_cut(pieces, text):
    for cut in (pieces, ["".join(pieces)], list("".join(pieces))):
        area, outputs = OutputArea(), PlainOutputs()
        for piece in cut:
            area.add(outputs, "stream", {"name": "stdout", "text": piece})
        assert [output["text"] for output in outputs.read()] == [text]


def test_outputs_reach_the_file_after_every_client_has_left(client, tmp_path):
    path = write_notebook(
        tmp_path / "a.ipynb", {"a": "import time\nfor i in range(50): print(i, flush=True); time.sleep(0.1)"}
    )
    room, kernel = RoomClient(client, "a.ipynb"), client.kernel("python3")
    client.submit(kernel.id, {"cell_id": "a", "document_id": room.id})
    room.until(lambda: "9" in text_of(room.cell("a").to_py()))
    assert room.states() == ["running"]
    room.go_offline()
    kernel.close()
    eventually(lambda: cells_in(path)["a"]["execution_count"] == 1)
    assert text_of(cells_in(path)["a"]) == "".join(f"{i}\n" for i in range(50))
    assert client.model(kernel.id)["connections"] == 0


def test_code_alone_runs_with_input(client):
    kernel_id = client.start("python3")
    location = client.submit(kernel_id, {"code": "print('hi', flush=True); input('name? ')"})
    assert client.poll(location, 300)["input_request"] == {"prompt": "name? ", "password": False}
    eventually(lambda: "hi" in client.poll(location, 300)["outputs"])
    assert [request["request_url"] for request in client.json("GET", f"api/kernels/{kernel_id}/execute")] == [
        location
    ]
    for status in (201, 409):
        client.json("POST", f"api/kernels/{kernel_id}/input", {"input": "Io"}, status=status)
    done = client.poll(location)
    assert (done["status"], done["execution_count"], text_of({"outputs": json.loads(done["outputs"])})) == (
        "ok",
        1,
        "hi\n'Io'",
    )


def test_code_with_a_cell_goes_into_that_cell(client, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "old"})
    client.poll(
        client.submit(
            client.start(), {"code": "new", "metadata": {"cell_id": "a", "document_path": "a.ipynb"}}
        )
    )
    assert text_of(cells_in(path)["a"]) == "new"


OLD = {"outputs": [{"output_type": "stream", "name": "stdout", "text": "old"}]}


def old_notebook(folder, **sources):
    cells = [
        code_cell(id, source, execution_count=90 - n, **OLD) for n, (id, source) in enumerate(sources.items())
    ]
    return write_notebook(folder / "a.ipynb", cells)


def test_executed_cells_run_in_the_order_of_their_counts(client, tmp_path):
    old_notebook(tmp_path, a="1", b="2")
    assert client.run_cells(client.start(), "a.ipynb", "executed")["ran"] == ["b", "a"]


@pytest.mark.parametrize(
    ("ending", "status", "shown"),
    [
        ("error", "error", ""),
        ("interrupt", "aborted", ""),
        ("cancel", "aborted", ""),
        ("lost", "error", "KernelLost"),
        ("restart", "error", "KernelDied"),
        ("delete", "error", "KernelDied"),
    ],
)
def test_whatever_ends_a_cell_aborts_the_queue_and_spares_its_outputs(
    client, tmp_path, ending, status, shown
):
    path, kernel_id = old_notebook(tmp_path, a="1", b="hang", c="3", d="4"), client.start()
    room = RoomClient(client, "a.ipynb")
    batch, queued = (
        client.submit(kernel_id, {"path": "a.ipynb", "cells": ids}) for ids in (["a", "b", "c"], ["d"])
    )
    room.until(lambda: room.cell("b")["execution_count"] is None)
    assert room.states() == ["idle", "running", "running", "running"]
    hanging = client.host.received[-1]
    if ending == "error":
        client.host.say(kernel_id, hanging, "execute_reply", {"status": "error"}, "shell")
        client.host.say(kernel_id, hanging, "status", {"execution_state": "idle"})
    elif ending in ("interrupt", "cancel"):  # The cell swallows the interrupt, and ends well.
        client.delete(batch) if ending == "cancel" else client.post(f"api/kernels/{kernel_id}/interrupt")
        client.host.finish(kernel_id, hanging)
    elif ending == "lost":
        client.end_run(kernel_id, "lost")
    else:
        client.post(f"api/kernels/{kernel_id}/restart") if ending == "restart" else client.delete(
            f"api/kernels/{kernel_id}"
        )

    done = client.poll(batch)
    assert (done["status"], done["failed"], client.poll(queued)["status"]) == (
        status,
        "b" if status == "error" else None,
        "aborted",
    )
    assert (room.states(), client.host.codes()) == (["idle"] * 4, ["1", "hang"])
    kept = [(text_of(cell), cell["execution_count"]) for cell in cells_in(path).values()]
    assert (kept[0], kept[1][0], kept[2:]) == (("1", 1), shown, [("old", 88), ("old", 87)])


def test_cancelling_a_queued_request_disturbs_no_other(client):
    kernel_id = client.start()
    running, cancelled, last = (client.submit(kernel_id, {"code": code}) for code in ("hang", "2", "3"))
    eventually(client.host.codes)
    client.json("DELETE", cancelled, status=204)
    client.host.finish(kernel_id, client.host.received[-1])
    assert [client.poll(location)["status"] for location in (running, cancelled, last)] == [
        "ok",
        "aborted",
        "ok",
    ]


def test_a_request_made_during_a_slow_restart_runs_on_the_new_run(client):
    kernel = client.kernel()
    client.host.ignores = {"shutdown_request"}
    running = client.submit(kernel.id, {"code": "hang"})
    kernel.until("execute_input")
    kernel.send("shutdown_request", {"restart": True}, channel="control")
    client.wait_for(kernel.id, state="restarting")
    meanwhile = client.submit(kernel.id, {"code": "1"})
    client.host.finish(kernel.id, client.host.received[-1], "control")
    client.host.ignores = set()
    assert [client.poll(location)["status"] for location in (running, meanwhile)] == ["error", "ok"]


def test_a_kernel_that_never_starts_costs_a_cell_nothing(client, tmp_path):
    client.host.start_results = [1] * 3
    path = old_notebook(tmp_path, a="1")
    before = path.read_bytes()
    assert client.run_cells(client.start(), "a.ipynb", "all")["error"]["ename"] == "KernelDied"
    assert path.read_bytes() == before


def test_a_stop_in_mid_cell_saves_what_was_printed(client, tmp_path):
    path, kernel_id = old_notebook(tmp_path, a="hang"), client.start()
    client.submit(kernel_id, {"path": "a.ipynb", "cells": "all"})
    eventually(client.host.codes)
    client.host.print(kernel_id, client.host.received[-1], "last words ")
    client.server.stop()
    assert text_of(cells_in(path)["a"]) == "last words KernelDied"


def test_every_request_ends_across_a_restart_and_none_runs_twice(client, tmp_path):
    slow = "import time; open('ran', 'a').write('{}'); time.sleep(0.3)"
    write_notebook(tmp_path / "a.ipynb", {letter: slow.format(letter) for letter in "abcdefghij"})
    kernel_id = client.start("python3")
    first = [client.submit(kernel_id, {"path": "a.ipynb", "cells": [letter]}) for letter in "abcde"]
    client.poll(first[0])
    client.json("POST", f"api/kernels/{kernel_id}/restart")
    second = [client.submit(kernel_id, {"path": "a.ipynb", "cells": [letter]}) for letter in "fghij"]
    assert {client.poll(location)["status"] for location in first} <= {"ok", "error", "aborted"}
    assert [client.poll(location)["status"] for location in second] == ["ok"] * 5
    assert "abcde".startswith((tmp_path / "ran").read_text().removesuffix("fghij"))


def test_odd_values_leave_the_room_and_its_saves_working(client, tmp_path):
    install_spec("bare", BARE_KERNEL)
    odd = b'{"data": {"application/json": [NaN, 1e999, 99999999999999999999999], "text/plain": "\\ud800"}}'
    path = write_notebook(
        tmp_path / "a.ipynb",
        {"a": f"publish('display_data', {odd!r}); say('\\udc00'); publish('error', {{}})"},
    )
    assert client.run_cells(client.start("bare"), "a.ipynb", "all")["status"] == "ok"
    nbformat.validate(nbformat.read(path, 4))
    assert cells_in(path)["a"]["outputs"][0]["data"] == {
        "application/json": [None, None, 1e23],
        "text/plain": "\ufffd",
    }


def test_a_missing_capability_is_passed_on(client):
    kernel = client.kernel()
    location = client.submit(kernel.id, {"code": "hang"})
    kernel.until("execute_input")
    error = {"ename": "E", "evalue": "", "traceback": [], "missing_capability": "fs"}
    client.host.say(kernel.id, request := client.host.received[-1], "error", error)
    client.host.say(kernel.id, request, "execute_reply", error | {"status": "error"}, "shell")
    client.host.say(kernel.id, request, "status", {"execution_state": "idle"})
    assert content_of(kernel.until("error"), "error") == client.poll(location)["error"] == error


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({}, 400),
        ({"code": 1}, 400),
        ({"path": "a.ipynb", "cells": "some"}, 400),
        ({"path": "a.ipynb", "cells": ["a", "nothing"]}, 404),
        ({"path": "nothing.ipynb", "cells": "all"}, 404),
        ({"cell_id": "a", "document_id": "nonsense"}, 400),
    ],
)
def test_a_bad_request_runs_nothing(client, tmp_path, body, status):
    write_notebook(tmp_path / "a.ipynb", {"a": "1"})
    client.json("POST", f"api/kernels/{client.start_ready()}/execute", body, status=status)
    assert client.host.codes() == []


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_cell_that_is_cut_as_it_runs_comes_back_with_every_line(client, tmp_path, ends_meanwhile):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "hang", "b": "B"})
    room, kernel_id = RoomClient(client, "a.ipynb"), client.start()
    job = client.submit(kernel_id, {"path": "a.ipynb", "cells": ["a"]})
    eventually(client.host.codes)
    request = client.host.received[-1]

    def finish():
        client.host.finish(kernel_id, request)
        client.poll(job)

    client.host.print(kernel_id, request, "one\n")
    room.until(lambda: len(room.cell("a")["outputs"]))
    clipboard = room.cell("a").to_py()
    with room.editing():
        del room.cells[0]
    client.host.print(kernel_id, request, "two\n")
    if ends_meanwhile:
        finish()
        client.run_cells(kernel_id, "a.ipynb", ["b"] * 20)
    with room.editing():
        room.cells.append(Map(clipboard))
    room.until(lambda: "two" in text_of(room.cell("a").to_py()))
    assert room.states() == ["idle", "idle" if ends_meanwhile else "running"]
    client.host.print(kernel_id, request, "three\n")
    if not ends_meanwhile:
        finish()
    eventually(lambda: "three" in text_of(cells_in(path).get("a", {"outputs": []})))
    assert (text_of(cells_in(path)["a"]), cells_in(path)["a"]["execution_count"]) == ("one\ntwo\nthree\n", 1)


def test_outputs_that_were_cleared_do_not_come_back_when_their_cell_moves(client, tmp_path):
    write_notebook(tmp_path / "a.ipynb", {"a": "A", "b": "B"})
    room = RoomClient(client, "a.ipynb")
    client.run_cells(client.start(), "a.ipynb", ["a"])
    with room.sync().editing():
        room.cell("a")["outputs"].clear()
        room.cell("a")["execution_count"] = None
    with room.editing():
        room.cells.append(Map(room.cells.pop(0)))
    assert text_of(room.sync().cell("a").to_py()) == ""


@pytest.fixture
def run_bare(serve, tmp_path):
    """Runs one cell, and gives the job and what it printed."""

    def run_bare(code):
        install_spec("bare", BARE_KERNEL)
        client, path = serve(), write_notebook(tmp_path / "a.ipynb", {"a": code})
        location = client.submit(client.start("bare"), {"path": "a.ipynb", "cells": "all"})
        return client.json("GET", f"{location}?wait=150", timeout=None), text_of(cells_in(path)["a"])

    return run_bare


def test_a_flood_that_is_far_larger_than_the_intake_is_all_kept(run_bare, monkeypatch):
    """A million lines and the real limits, all divided by eight."""
    monkeypatch.setattr(intake, "INTAKE_LIMIT", intake.INTAKE_LIMIT // 8)
    monkeypatch.setattr(intake, "PACK_AFTER_BYTES", intake.PACK_AFTER_BYTES // 8)
    job, printed = run_bare("flood(125_000)")
    assert (job["status"], job["incomplete"]) == ("ok", [])
    assert printed.split() == list(map(str, range(125_000)))


@pytest.mark.parametrize(
    "limit", ["backends.local.intake.INTAKE_LIMIT", "actors.execution.output_writer.CELL_OUTPUT_LIMIT"]
)
def test_past_a_limit_there_is_one_notice_and_the_job_says_so(run_bare, monkeypatch, limit):
    monkeypatch.setattr(f"ganymede.{limit}", 50_000)
    monkeypatch.setattr("ganymede.backends.local.zeromq.BATCH_MESSAGES", 1)
    job, printed = run_bare("flood(20_000)")
    assert (job["incomplete"], printed.count("dropped")) == (["a"], 1)


def test_timings_are_recorded_only_when_asked_for_and_never_left_stale(client, tmp_path):
    path, kernel_id = write_notebook(tmp_path / "a.ipynb", {"a": "1"}), client.start("python3")
    client.poll(client.submit(kernel_id, {"path": "a.ipynb", "cells": "all", "record_timing": True}))
    timing = cells_in(path)["a"]["metadata"]["execution"]
    in_order = ["iopub.status.busy", "iopub.execute_input", "shell.execute_reply", "iopub.status.idle"]
    assert timing.keys() == {*in_order, "shell.execute_reply.started"}
    assert sorted(in_order, key=lambda key: datetime.fromisoformat(timing[key])) == in_order
    client.run_cells(kernel_id, "a.ipynb", "all")
    assert cells_in(path)["a"]["metadata"] == {}


def test_a_burst_of_more_than_a_clients_backlog_is_all_kept(run_bare):
    job, printed = run_bare("flood(90, width=1_000_000)")
    assert (job["incomplete"], printed.split()) == ([], list(map(str, range(90))))


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_a_cell_that_may_fail_has_not_succeeded_if_it_was_cut_short(client, tmp_path, how):
    source = "import time; print('begun', flush=True); time.sleep(100)"
    write_notebook(tmp_path / "a.ipynb", [code_cell("a", source, metadata={"tags": ["raises-exception"]})])
    location = client.submit(kernel_id := client.start("python3"), {"path": "a.ipynb", "cells": "all"})
    eventually(lambda: client.json("GET", "api/cells/a.ipynb")["cells"][0]["outputs"])
    client.json(
        *(("DELETE", location) if how == "cancel" else ("POST", f"api/kernels/{kernel_id}/interrupt"))
    )
    assert {"status": "error", "ran": [], "failed": "a"}.items() <= client.poll(location).items()


def test_a_notebook_that_is_read_and_saved_back_amid_a_cell_loses_no_line(client, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "for n in range(3): print(n, flush=True); input()"})
    location = client.submit(kernel_id := client.start("python3"), {"path": "a.ipynb", "cells": "all"})

    def answer_after(line):
        eventually(lambda: line in text_of(client.json("GET", "api/cells/a.ipynb")["cells"][0]))
        client.poll(location, 300)
        client.json("POST", f"api/kernels/{kernel_id}/input", {"input": ""})

    answer_after("0")
    content = client.json("GET", "api/contents/a.ipynb")["content"]
    answer_after("1")
    eventually(lambda: "2" in text_of(client.json("GET", "api/cells/a.ipynb")["cells"][0]))
    client.json(
        "PUT", "api/contents/a.ipynb", {"type": "notebook", "content": content | {"metadata": {"new": 1}}}
    )
    answer_after("2")
    client.poll(location)
    assert (text_of(cells_in(path)["a"]).split(), json.loads(path.read_text())["metadata"]) == (
        ["0", "1", "2"],
        {"new": 1},
    )


def test_what_a_kernel_appends_to_an_output_widget_adds_to_what_was_captured(client, tmp_path):
    cells = {
        "a": "import ipywidgets\nwith (out := ipywidgets.Output()): print('one')\nout.append_stdout('two')"
    }
    path = write_notebook(tmp_path / "a.ipynb", cells | {"b": "print(*(it['text'] for it in out.outputs))"})
    client.run_cells(client.start("python3"), "a.ipynb", "all")
    assert text_of(cells_in(path)["b"]).split() == ["one", "two"]


def test_a_restart_does_not_wait_out_the_grace_for_a_running_cell(serve):
    client = serve(shutdown_grace_secs=3600)
    kernel = client.kernel("python3")
    kernel.execute("import time; print('begun', flush=True); time.sleep(3600)")
    kernel.until("stream")
    assert client.json("POST", f"api/kernels/{kernel.id}/restart")["lifecycle"]["run"] == 2
