"""What a person sees."""

import json
import os
import re
import sys

import httpx
import pytest
from playwright.sync_api import expect
from pycrdt import Map, Text
from support.client import Client, eventually
from support.hosts import FakeHost
from support.notebooks import RoomClient, cells_in, code_cell, sources_in, text_of, write_notebook
from support.programs import BIN, running

from ganymede.kernels.sqlite import SPEC, SqliteKernel

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def client(serve):
    client = serve(lab=True, base_url="/my/app")
    client.server.register(SPEC, SqliteKernel)
    return client


def stdout(text):
    return {"output_type": "stream", "name": "stdout", "text": text}


def only_kernel(client):
    (kernel,) = client.json("GET", "api/kernels")
    return kernel["id"]


@pytest.mark.parametrize(("kernel", "code"), [("python3", "6 * 7"), ("sqlite", "select 6 * 7")])
def test_open_run_save_rename_and_reload(opened, client, tmp_path, kernel, code):
    window = opened("", kernel=kernel)
    assert "token" not in window.page.url
    window.run(0, code)
    expect(window.output(0)).to_contain_text("42")
    window.page.keyboard.press("ControlOrMeta+s")
    eventually(lambda: list(tmp_path.glob(".ipynb_checkpoints/*")))
    window.page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")
    window.reload()
    window.command("docmanager:rename")
    window.dialog.locator("input").fill("é b.ipynb")
    window.dialog.locator(".jp-mod-accept").click()
    window.page.wait_for_url(re.compile("b.ipynb"))
    eventually(lambda: client.json("GET", "api/sessions")[0]["path"] == "é b.ipynb")
    # On any server, the page's recents and layout keep the old name, and it would log a 404 for it.
    window.command("docmanager:clear-recents")
    window.command("application:toggle-left-area")
    eventually(lambda: "a.ipynb" not in str(client.json("GET", "lab/api/workspaces/default")["data"]))
    window.reload().run(0, code + " + 1")
    expect(window.cell(0).locator(".jp-InputPrompt")).to_have_text("[2]:")
    eventually(lambda: "43" in text_of(cells_in(tmp_path / "é b.ipynb")["c0"]))
    assert not (tmp_path / "a.ipynb").exists()
    assert window.errors == []  # With none of the allowances that other tests get.


def test_a_new_notebook_and_a_text_file(client, new_window, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\r\n")
    window = new_window()
    window.page.goto(client.url)
    window.page.locator(".jp-LauncherCard[data-category=Notebook]", has_text="SQLite").click()
    window.ready().run(0, "select 6 * 7")
    expect(window.output(0)).to_contain_text("42")
    eventually(lambda: sources_in(tmp_path / "Untitled.ipynb") == ["select 6 * 7"])
    window.command("docmanager:open", path="a.txt")
    editor = window.page.locator(".jp-FileEditor .cm-content")
    expect(editor).to_have_text("one")
    editor.press("ControlOrMeta+End")
    editor.press_sequentially("two\n")
    eventually(lambda: (tmp_path / "a.txt").read_bytes() == b"one\r\ntwo\r\n")


def test_widgets_run_all_and_interrupt(opened, client):
    window = opened(
        "import ipywidgets as w; s = w.IntSlider(5); display(s)",
        "@w.interact(n=3)\ndef show(n): print('twice', n * 2)",
        "len?",
        "print('looping', flush=True)\nwhile True: pass",
        "print('value', s.value)",
    )
    window.command("notebook:run-all-cells")
    expect(window.output(3)).to_contain_text("looping")
    expect(window.cell(4).locator(".jp-InputPrompt")).to_have_text("[*]:")
    window.command("notebook:interrupt-kernel")
    expect(window.output(3)).to_contain_text("KeyboardInterrupt")
    expect(window.cell(4).locator(".jp-InputPrompt")).to_have_text("[ ]:")
    expect(window.output(2)).to_contain_text("Return the number of items")
    expect(window.output(1).locator(".widget-output")).to_contain_text("twice 6")
    window.output(0).locator(".noUi-handle").press("ArrowRight")
    expect(window.output(0).locator(".widget-readout")).to_have_text("6")
    kernel = client.attach(only_kernel(client))
    eventually(lambda: "'6'" in str(kernel.run("s.value")))


def test_a_closed_tab_loses_no_output_and_two_windows_agree(opened, client, new_window, tmp_path):
    code = """import os, time
for i in range(20):
    print(i, flush=True)
    while i == 9 and not os.path.exists('go'): time.sleep(0.01)"""
    window = opened(code)
    window.run(0)
    expect(window.output(0)).to_contain_text("9")
    window.page.close()
    eventually(lambda: client.model(only_kernel(client))["connections"] == 0)
    (tmp_path / "go").touch()
    client.wait_for(only_kernel(client), state="idle")
    first, second = (new_window().open(client, "a.ipynb") for _ in range(2))
    expect(first.output(0)).to_have_text(" ".join(map(str, range(20))))
    first.run(0, "print('again')")
    expect(second.output(0)).to_have_text("again")


def test_a_traceback_links_to_the_file_that_raised(opened, tmp_path):
    (tmp_path / "tool.py").write_text("raise ValueError('from the tool')")
    window = opened("import tool")
    window.run(0)
    window.output(0).get_by_role("link", name="tool.py").click()
    expect(window.page.locator(".jp-FileEditor .cm-content")).to_contain_text("from the tool")


def test_trusting_a_cell_does_not_cut_its_stream_short(opened, client):
    window, room = opened("work()"), RoomClient(client, "a.ipynb")
    with room.editing():  # As when a cell's start and its first output come in one update.
        room.cell("c0")["metadata"]["trusted"] = True
        room.cell("c0")["outputs"].append(Map(stdout(stream := Text("one\n"))))
    expect(window.output(0)).to_have_text("one")
    with room.editing():
        stream += "two\n"
    expect(window.output(0)).to_have_text("one two")


def test_a_page_does_not_write_back_the_streams_that_it_joins(opened, client, tmp_path):
    window, room = opened("work()"), RoomClient(client, "a.ipynb")
    outputs = [stdout("one\n"), stdout("two\n")]  # As nbconvert leaves them.
    write_notebook(tmp_path / "a.ipynb", [code_cell("c0", "work()", outputs=outputs)])
    expect(window.output(0)).to_have_text("one two")
    window.type(0, "rest()")
    room.until(lambda: str(room.cell("c0")["source"]) == "rest()")
    assert room.cell("c0")["outputs"].to_py() == outputs


def test_input_survives_a_reload(opened):
    window = opened("print('hello', input('name?'))")
    window.run(0)
    expect(window.prompt).to_be_focused()
    window.reload().answer("Io")
    expect(window.output(0)).to_contain_text("hello Io")
    expect(window.prompt).to_have_count(0)


def test_choosing_a_kernel_by_its_capabilities(opened, client):
    spec = {
        "name": "camera",
        "display_name": MARKUP,
        "metadata": {"capabilities": {"device": True, "fs": False}},
    }
    client.server.register(spec, FakeHost(client.server))
    window = opened("hang", kernel="fake")
    window.run(0)
    eventually(client.host.codes)
    error = {"ename": "E", "evalue": "", "traceback": [], "missing_capability": "device"}
    client.host.say(only_kernel(client), client.host.received[-1], "error", error)
    window.press(f"Use {MARKUP}")
    expect(window.show_kernels().locator("strong")).to_have_text(MARKUP)

    window.command("notebook:change-kernel")
    rows = ["Python 3 (ipykernel)On this machinefsdebugger", "fakeIn this app", "SQLiteIn this appfssql"]
    expect(window.dialog.locator("li")).to_have_text([*rows, f"{MARKUP}In this appdevice", "No Kernel"])
    window.dialog.get_by_text("SQLite").click()
    window.dialog.locator(".jp-mod-accept").click()
    expect(window.page.locator(".gm-Kernel strong")).to_have_text(["SQLite"])


def test_login_themes_settings_and_workspaces(client, new_window, tmp_path):
    write_notebook(tmp_path / "a.ipynb", metadata={"kernelspec": {"name": "sqlite", "display_name": ""}})
    window = new_window()
    window.page.goto(f"{client.base_url}lab/tree/a.ipynb")
    window.page.get_by_label("Enter the token").fill(client.token)
    window.press("Log in")
    window.ready().command("apputils:change-theme", theme="JupyterLab Dark")
    eventually(lambda: "a.ipynb" in client.get("lab/api/workspaces/default").text)
    expect(window.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    window.page.goto(str(client.base_url))
    expect(window.ready().page.locator("body")).to_have_attribute("data-jp-theme-light", "false")


@pytest.mark.parametrize(
    "wanted", ["//example.org", "https://example.org", "/\\example.org", "/\t/example.org"]
)
def test_login_leads_only_to_this_server(serve, wanted):
    client = serve()
    login = f"{client.base_url}login"
    assert httpx.post(login, data={"token": "wrong"}).status_code == 403
    response = httpx.post(login, params={"next": wanted}, data={"token": client.token})
    assert re.fullmatch(r"/(%.*)?", response.headers["location"])


def test_the_page_keeps_its_address_as_text_and_its_files_within(client):
    page = client.get("lab/tree/%3C/script%3E").text
    assert (page.count("</script>"), client.token in page) == (3, False)
    for path in ("static/lab/..%2F..%2F..%2F..%2Fpyvenv.cfg", "lab/extensions/@ganymede/lab/..%2Fpage.py"):
        assert client.get(path).status_code == 400
    settings = "lab/api/settings/@jupyterlab/apputils-extension:themes"
    client.json("PUT", settings, {"raw": "{"}, status=400)
    client.json("PUT", settings, {"raw": "// mine\n{theme: 'x'}"}, status=204)
    assert client.json("GET", settings)["settings"] == {"theme": "x"}


def test_the_command_opens_a_browser_and_loads_no_other_server(tmp_path):
    (tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    (tmp_path / "browser").chmod(0o755)
    env = os.environ | {"BROWSER": str(tmp_path / "browser")}
    command = [sys.executable, "-X", "importtime", BIN / "ganymede", "lab", "--port", "0"]
    with (
        (tmp_path / "imports").open("w") as imports,
        running(command, env=env, cwd=tmp_path, stderr=imports) as (_, url),
    ):
        with Client(url) as client:
            assert "jupyter-config-data" in client.get("", follow_redirects=True).text
            assert json.dumps(client.json("GET", "lab/api/settings"))
        opener = eventually(
            lambda: (tmp_path / "opened").exists() and (tmp_path / "opened").read_text().strip()
        )
        assert client.token not in opener
        with open(opener.removeprefix("file://")) as page:
            assert url in page.read()
    assert not re.search(r"\| +(tornado|jupyter_server)\b", (tmp_path / "imports").read_text())


@pytest.mark.parametrize(
    ("away", "back"),
    [
        ("move-cell-down", "move-cell-up"),
        ("delete-cell", "undo-cell-action"),
        ("cut-cell", "paste-cell-above"),
    ],
)
def test_a_cell_keeps_every_line_while_it_is_moved_or_deleted(opened, client, tmp_path, away, back):
    window = opened("hang", "other", kernel="fake")
    window.run(0)
    eventually(client.host.codes)
    kernel_id, request = only_kernel(client), client.host.received[-1]
    client.host.print(kernel_id, request, "one\n")
    expect(window.output(0)).to_have_text("one")
    window.command(f"notebook:{away}")
    eventually(lambda: sources_in(tmp_path / "a.ipynb")[0] == "other")
    client.host.print(kernel_id, request, "two\n")
    client.host.finish(kernel_id, request)
    eventually(lambda: not client.json("GET", f"api/kernels/{kernel_id}/execute"))
    window.command(f"notebook:{back}")
    expect(window.output(0)).to_have_text("one two")
    expect(window.cell(0).locator(".jp-InputPrompt")).to_have_text("[1]:")
    eventually(lambda: [text_of(c) for c in cells_in(tmp_path / "a.ipynb").values()] == ["one\ntwo\n", ""])


def test_an_output_widget_shows_lines_as_they_come_and_they_add_up(opened, client, new_window, tmp_path):
    window = opened(
        """import ipywidgets as w, os, threading, time
out, button = w.Output(), w.Button(description='Press')
button.on_click(out.capture()(lambda _: print('pressed')))
def say(word):
    with out:
        print(word, 1, flush=True)
        while not os.path.exists(word): time.sleep(0.01)
        print(word, 2, flush=True)
w.VBox([button, out])""",
        "say('loop')",
        "threading.Thread(target=say, args=['thread']).start()",
    )
    shown, wanted = window.output(0).locator(".widget-output"), "pressed"
    window.run(0)
    window.press("Press")
    expect(shown).to_have_text(wanted)
    for position, word in enumerate(("loop", "thread"), 1):
        window.run(position)
        expect(shown).to_have_text(wanted := f"{wanted} {word} 1")
        (tmp_path / word).touch()
        expect(shown).to_have_text(wanted := f"{wanted} {word} 2")
    window.press("Press")
    expect(shown).to_have_text(wanted := f"{wanted} pressed")
    expect(window.reload().output(0).locator(".widget-output")).to_have_text(wanted)


def test_a_notebook_of_several_slices_is_edited_and_run_with_no_polling(opened, tmp_path):
    window, requests = opened("import time; time.sleep(1); 6 * 7", *["1"] * 1000), []
    window.page.on("request", lambda request: requests.append(request))
    window.run(0)
    window.page.evaluate(
        "jupyterapp.shell.currentWidget.model.sharedModel.getCell(1000).updateSource(1, 1, '🪐')"
    )
    expect(window.output(0)).to_have_text(re.compile("42"))
    eventually(lambda: sources_in(tmp_path / "a.ipynb")[1:] == [*["1"] * 999, "1🪐"])
    assert [it.method for it in requests if re.search("/execute|/requests/", it.url)] == ["POST"]


def test_widget_state_is_saved_as_it_changes_and_with_no_page(opened, client, tmp_path):
    def saved():
        widgets = json.loads((tmp_path / "a.ipynb").read_text())["metadata"].get("widgets", {})
        return {
            model["model_name"]: model["state"]
            for kind in widgets.values()
            for model in kind["state"].values()
        }

    client.json(
        "PUT", "lab/api/settings/@jupyter-widgets/jupyterlab-manager:plugin", {"raw": '{"saveState": true}'}
    )
    window = opened(
        "import ipywidgets as w, os, time; w.IntSlider(7)",
        """print('begun', flush=True)
while not os.path.exists('go'): time.sleep(0.01)
with w.Output(): print('in')""",
    )
    window.run(0)
    window.output(0).locator(".noUi-handle").press("ArrowRight")
    eventually(lambda: saved().get("IntSliderModel", {}).get("value") == 8)
    window.run(1)
    expect(window.output(1)).to_contain_text("begun")
    window.page.close()
    (tmp_path / "go").touch()
    assert eventually(lambda: saved().get("OutputModel"))["outputs"] == [stdout("in\n")]
    assert saved()["IntSliderModel"]["value"] == 8
