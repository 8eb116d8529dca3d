import json
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from support.client import PATIENCE, Client, answers, content_of, eventually, kind, printed, result
from support.examples import command_for, quickjs_app, virtual_display, webview_app, webview_program
from support.notebooks import RoomClient, cells_in, text_of, write_notebook

APPS = {"quickjs": quickjs_app, "javascript": webview_app}


@pytest.fixture(scope="module", params=APPS)
def app(request, tmp_path_factory):
    """A client of either example, which has `.name` for its kernel."""
    root, state = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("state")
    with APPS[request.param](root, state_dir=state, local_kernels=False) as (_, url), Client(url) as client:
        client.name = request.param
        yield client


@pytest.fixture
def kernel(app):
    kernel = app.kernel(app.name)
    yield kernel
    kernel.close()
    app.json("DELETE", f"api/kernels/{kernel.id}")


def replies_to(kernel, *requests):
    seen = kernel.until("execute_reply", requests[-1])
    return [content_of([m for m in seen if answers(m, request)], "execute_reply") for request in requests]


def interrupt(app, kernel, code):
    """The reply to a cell that is interrupted as it runs."""
    request = kernel.execute(f"console.log('running'); {code}")
    kernel.until("stream", request)
    app.json("POST", f"api/kernels/{kernel.id}/interrupt")
    return content_of(kernel.finish(request), "execute_reply")


def test_declarations_last_and_can_be_run_again(kernel):
    cell = """'use strict'; let a = 1; const {b, c: [d]} = {b: 2, c: [3]}
        class Box { get size() { return '}'.length + a } } function sum() { return a + b + d }
        let unset, other; // a class of its own"""
    for _ in range(2):
        assert content_of(kernel.run(cell), "execute_reply")["status"] == "ok"
        assert result(kernel.run("[sum(), new Box().size, unset]")) == "[6, 2, undefined]"
        kernel.run("unset = 'set'")
    kernel.run("const a = 10")
    assert result(kernel.run("sum()")) == "15"


def test_only_top_level_declarations_are_touched(kernel):
    cell = """const text = 'let x' + `; const ${1} class A {}` + /let y/.source, later = []
        for (let i = 0; i < 2; i++) later.push(() => i)
        { const hidden = 1 }
        [text, later.map(get => get()), typeof hidden]"""
    assert result(kernel.run(cell)) == '["let x; const 1 class A {}let y", [0, 1], "undefined"]'


def test_a_cell_may_take_the_name_of_a_global(kernel):
    kernel.run("const name = 1, location = 2, self = 3, postMessage = 4, params = 5")
    assert result(kernel.run("[name, location, self, postMessage, params]")) == "[1, 2, 3, 4, 5]"


def test_results(kernel):
    for code, text in {
        "6 * 7": "42",
        "{a: 1, 'b c': [2n, null]}": '{a: 1, "b c": [2n, null]}',
        "new Map([[1, new Set('a')]])": 'Map {1 => Set {"a"}}',
        "const loop = {}; loop.self = loop": "{self: [Circular]}",
        "(async () => await 5)()": "5",
    }.items():
        assert result(kernel.run(code)) == text
    assert "execute_result" not in map(kind, kernel.run("let nothing = 1"))


def test_output_comes_in_order(kernel):
    bundle = {"text/html": "<b>b</b>", "application/vnd.example+json": {"a": [1]}}
    seen = kernel.run(f"console.log('hi', [1]); display({json.dumps(bundle)}); console.error('oh')")
    assert [m["content"] for m in seen if kind(m) in ("stream", "display_data")] == [
        {"name": "stdout", "text": "hi [1]\n"},
        {"data": bundle, "metadata": {}},
        {"name": "stderr", "text": "oh\n"},
    ]
    flood = kernel.run("for (let i = 0; i < 20000; i++) console.log(i)")
    assert printed(flood) == "".join(f"{i}\n" for i in range(20000))


def test_a_silent_cell_shows_nothing_and_is_not_counted(kernel):
    seen = kernel.run("console.log(1); 2", silent=True)
    assert set(map(kind, seen)) == {"busy", "execute_reply", "idle"}
    assert content_of(kernel.run("3"), "execute_reply")["execution_count"] == 1


def test_any_text_crosses_as_data(kernel):
    text = "\"'`${x}\\ </script>\u2028\0\U0001f600\ud800"
    assert printed(kernel.run(f"console.log({json.dumps(text, ensure_ascii=False)})"))[:-2] == text[:-1]


def test_errors(kernel):
    for code, ename in {
        "throw new Error('x')": "Error",
        "throw null": "Error",
        "nowhere": "ReferenceError",
        "const a": "SyntaxError",
        "Promise.reject(new RangeError('x'))": "RangeError",
        "({get a() { throw new TypeError('x') }})": "TypeError",
    }.items():
        seen = kernel.run(code)
        assert content_of(seen, "error")["ename"] == content_of(seen, "execute_reply")["ename"] == ename
        assert "missing_capability" not in content_of(seen, "error")
    assert content_of(kernel.run("const f = () => 1 + f(); f()"), "execute_reply")["status"] == "error"


@pytest.mark.parametrize(("stop_on_error", "status"), [(True, "aborted"), (False, "ok")])
def test_stop_on_error(app, kernel, stop_on_error, status):
    failing = kernel.execute("new Promise(() => {})", stop_on_error=stop_on_error)
    behind = kernel.execute("1")
    kernel.send("interrupt_request", channel="control")
    assert [reply["status"] for reply in replies_to(kernel, failing, behind)] == ["error", status]
    assert result(kernel.run("2")) == "2"


def test_an_error_aborts_what_was_sent_while_the_cell_kept_the_engine_busy(kernel):
    failing = kernel.execute("for (const end = Date.now() + 500; Date.now() < end; ) console.log(); throw 1")
    behind = kernel.execute("1")
    assert [reply["status"] for reply in replies_to(kernel, failing, behind)] == ["error", "aborted"]


def test_missing_capabilities(app, kernel):
    for code, capability in {
        "require('fs')": "fs",
        "import { readFile } from 'node:fs/promises'": "fs",
        "await import('node:os')": "node",
        "require('node:path')": "node",
    }.items():
        seen = kernel.run(code)
        for message in ("error", "execute_reply"):
            assert content_of(seen, message)["missing_capability"] == capability
    assert result(kernel.run("`import('node:os')`.length // import 'fs'")) == "17"

    declared = app.json("GET", "api/kernelspecs")["kernelspecs"][app.name]["spec"]["metadata"]["capabilities"]
    assert declared == kernel.ask("kernel_info_request")["capabilities"]
    assert (declared["fs"], declared["node"]) == (False, False)


def test_completion(kernel):
    kernel.run("const planet = {moons: 1, mass: 2, name: 3}")
    reply = kernel.ask("complete_request", {"code": "'\U0001f600'; planet.m + 1", "cursor_pos": 13})
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (["mass", "moons"], 12, 13)
    assert kernel.ask("complete_request", {"code": "plan", "cursor_pos": 4})["matches"] == ["planet"]
    assert kernel.ask("complete_request", {"code": "no.such.", "cursor_pos": 8})["matches"] == []


def test_is_complete(kernel):
    expected = {
        "complete": ["1", "", "if (a) {}", "{a: 1, b: 2}"],
        "incomplete": ["if (a) {", "f(1,", "[1", "1 +", "`a", "/* a", "f(() => { g(`${"],
        "invalid": ["1 1", "a)", "const = 2"],
    }
    expected = {code: status for status, codes in expected.items() for code in codes}
    assert {
        code: kernel.ask("is_complete_request", {"code": code})["status"] for code in expected
    } == expected


def test_every_request_is_answered(kernel):
    for name in ("inspect", "history", "comm_info"):
        assert kernel.ask(f"{name}_request")["status"] == "ok"
    assert kernel.ask("debug_request", channel="control")["ename"] == "NotSupported"
    assert kernel.ask("complete_request", {"code": 5})["status"] == "error"


def test_cells_see_the_launch(app, kernel):
    assert result(kernel.run("params")) == "{}"
    given = app.attach(app.start_ready(app.name, env={"KERNEL_A": "b", "KERNEL_GANYMEDE_PARAMS": '{"n": 2}'}))
    assert result(given.run("[env.KERNEL_A, params]")) == '["b", {n: 2}]'


def test_an_interrupt_of_a_waiting_cell_keeps_variables(app, kernel):
    kernel.run("let kept = 1")
    assert interrupt(app, kernel, "new Promise(() => {})")["ename"] == "KeyboardInterrupt"
    assert result(kernel.run("kept")) == "1"


@pytest.mark.parametrize(
    "loop",
    [
        "while (true) try { while (true) {} } catch {}",
        "(async () => { for (;;) try { await (async () => { for (;;); })() } catch {} })(); 0",
        "while (true) console.log('flood')",
    ],
)
def test_an_interrupt_ends_a_loop_and_is_a_loss_if_it_takes_the_variables(app, kernel, loop):
    kernel.run("let kept = 1")
    is_worker = app.name == "javascript"
    assert interrupt(app, kernel, loop)["ename"] == ("KernelLost" if is_worker else "KeyboardInterrupt")
    assert result(kernel.run("typeof kept")) == ('"undefined"' if is_worker else '"number"')
    assert app.model(kernel.id)["lifecycle"]["losses"] == is_worker


def test_a_worker_outlives_a_timers_error_but_not_close(tmp_path):
    with webview_app(tmp_path) as (_, url), Client(url) as client:
        kernel = client.kernel("javascript")
        seen = kernel.run("setTimeout(() => { throw new Error('late') }); new Promise(go => setTimeout(go))")
        assert printed(seen) == "Uncaught Error: late\n"
        kernel.execute("close()")
        client.wait_for(kernel.id, run=2, state="idle", reason="exited", crashes=1)


@pytest.mark.parametrize(("name", "number"), [("quickjs", signal.SIGINT), ("javascript", signal.SIGTERM)])
def test_a_signal_stops_the_app_with_a_cell_running(tmp_path, name, number):
    with APPS[name](tmp_path, shutdown_grace_secs=4 * PATIENCE) as (process, url), Client(url) as client:
        kernel = client.kernel(name)
        kernel.until("stream", kernel.execute("console.log('running'); while (true) {}"))
        process.send_signal(number)
        assert process.wait(PATIENCE) == 0


def test_a_bad_setting_is_named(tmp_path):
    command = command_for(webview_program(), tmp_path, colour=1)
    with virtual_display() as env:
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "colour" in done.stderr) == (1, "", True)


def test_a_worker_that_fails_to_load_has_exited(tmp_path):
    bundle = shutil.copytree(webview_program().parent, tmp_path / "bundle")
    (bundle / "resources/worker.js").unlink()
    with webview_app(tmp_path, program=bundle / "app") as (_, url), Client(url) as client:
        kernel_id = client.start("javascript")
        eventually(lambda: "dead (launch_failed)" in client.log(kernel_id))
        assert client.log(kernel_id).count("exited unexpectedly") == 3


def test_notebooks_are_restored_after_the_web_process_is_killed(tmp_path):
    with webview_app(tmp_path) as (process, url), Client(url) as client:
        kernels = {}
        for name, number in {"a.ipynb": 6, "b.ipynb": 7}.items():
            cells = {"set": f"const n = {number}", "use": "let square = n * n", "ask": "square"}
            write_notebook(tmp_path / name, cells)
            kernels[name] = client.open_session(name, "javascript")["kernel"]["id"]
            assert client.run_cells(kernels[name], name, ["set", "use"])["status"] == "ok"

        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.name().startswith("WebKitWebProc"):
                    child.kill()

        for (name, kernel_id), square in zip(kernels.items(), ["36", "49"], strict=True):
            client.wait_for(kernel_id, run=2, state="idle", reason="lost", losses=1, crashes=0)
            assert result(client.attach(kernel_id).run("typeof square")) == '"undefined"'
            assert client.restore(kernel_id)["ran"] == ["set", "use"]
            client.run_cells(kernel_id, name, ["ask"])
            assert text_of(cells_in(tmp_path / name)["ask"]) == square


def test_the_web_view_app_saves_before_it_is_frozen_and_goes_on_after(tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": ""})
    with webview_app(tmp_path) as (process, url), Client(url) as client:
        kernel = client.kernel("javascript")
        kernel.run("const n = 7")
        RoomClient(client, "a.ipynb").type("a", "typed")
        process.send_signal(signal.SIGTSTP)
        try:
            assert process.stdout.readline() == "Suspended. All is saved.\n"
            eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
            assert cells_in(path)["a"]["source"] == "typed"
        finally:
            process.send_signal(signal.SIGCONT)
        assert (process.stdout.readline(), result(kernel.run("n"))) == ("Resumed.\n", "7")
