"""JupyterLab in a C app that is frozen, has its sockets shut, and is killed."""

import os

import pytest
from playwright.sync_api import expect
from support.browser import NO_SERVER
from support.client import eventually
from support.gateways import TOKEN
from support.notebooks import cells_in, text_of, write_notebook
from support.phone import App

FREEZE_SECS = float(os.environ.get("GANYMEDE_FREEZE_SECS", 3))
"""Over 600 outlasts the timeouts that cannot be set, too."""

TOLD_OR_NOT = pytest.mark.parametrize("is_told", [True, False], ids=["suspended", "unwarned"])


@pytest.fixture
def app(stack, echo_host_program, tmp_path, tmp_path_factory):
    timeouts = {"startup_timeout_secs": 2.5, "shutdown_grace_secs": 1, "cull_idle_secs": 300}
    return App(stack, echo_host_program, tmp_path, tmp_path_factory.mktemp("state"), lab=True, **timeouts)


def open_notebook(app, new_window, tmp_path, cells, kernel="echo"):
    write_notebook(tmp_path / "a.ipynb", cells, metadata={"kernelspec": {"name": kernel, "display_name": ""}})
    window = new_window().open(app.client, "a.ipynb")
    window.expected_errors += NO_SERVER
    window.page.evaluate(
        """() => {
            window.dialogs = 0;
            new MutationObserver(() => (dialogs += document.querySelectorAll('.jp-Dialog').length))
                .observe(document.body, { childList: true });
        }"""
    )
    return window


@pytest.fixture
def window(app, new_window, tmp_path):
    """It has a variable, a cell that is counting, and new typing."""
    cells = {"add": "add 7", "count": f"count {tmp_path}/enough", "notes": "", "show": "add 0"}
    window = open_notebook(app, new_window, tmp_path, cells)
    window.run(0)
    window.run(1)
    expect(window.output(1)).to_contain_text("3")
    window.type(2, "before")
    return window


def assert_calm(window):
    """A reload would have forgotten the count."""
    assert window.page.evaluate("dialogs") == 0
    expect(window.offline).to_be_hidden()
    expect(window.kernel_gone).to_be_hidden()


def lines_of(cell):
    return [int(line) for line in cell["outputs"][0]["text"].split()]


@TOLD_OR_NOT
def test_after_a_freeze_the_typing_the_kernel_and_every_line_are_there(app, window, tmp_path, is_told):
    before = app.client.json("GET", "api/sessions")[0]["kernel"]["id"]
    if is_told:
        app.call("suspend")
    with app.frozen(FREEZE_SECS):
        window.page.keyboard.insert_text(" during")
        app.tell("cut")
    assert app.answer() > 3
    if is_told:
        app.call("resume")
    window.page.keyboard.insert_text(" after")
    eventually(lambda: cells_in(tmp_path / "a.ipynb")["notes"]["source"] == "before during after")

    (tmp_path / "enough").touch()
    expect(window.output(1)).to_contain_text("lines")
    window.run(3)
    expect(window.output(3)).to_contain_text("7")
    counted = eventually(
        lambda: (cells := cells_in(tmp_path / "a.ipynb"))["show"]["outputs"] and cells["count"]
    )
    assert text_of(counted).endswith(f"{len(lines_of(counted))} lines")
    assert lines_of(counted) == list(range(len(lines_of(counted))))
    assert app.client.model(before)["lifecycle"]["run"] == 1
    assert_calm(window)
    expect(window.notice).to_be_hidden()


@TOLD_OR_NOT
def test_after_a_kill_the_work_is_there_and_restore_brings_back_the_variables(app, window, tmp_path, is_told):
    session, shown = app.client.json("GET", "api/sessions")[0], window.output(1).inner_text().split()
    # Whatever the page had been shown by the time of this save is at least that old.
    eventually(lambda: len(text_of(cells_in(tmp_path / "a.ipynb")["count"]).split()) > len(shown) + 1)
    if is_told:
        app.call("suspend")
    with app.frozen(FREEZE_SECS):
        window.page.keyboard.insert_text(" during")
        app.tell("cut")
    app.kill()
    expect(window.offline).to_contain_text("This page is offline")

    (back,) = app.launch().json("GET", "api/sessions")
    assert (back["id"], back["kernel"]["id"]) == (session["id"], session["kernel"]["id"])
    expect(window.notice).to_contain_text("The system stopped the kernel")
    expect(window.notice).to_contain_text("starts when you need it")
    expect(window.output(1)).to_contain_text("it was cut off")
    assert_calm(window)
    eventually(lambda: cells_in(tmp_path / "a.ipynb")["notes"]["source"] == "before during")
    lines = lines_of(cells_in(tmp_path / "a.ipynb")["count"])
    assert (lines, len(lines) > len(shown)) == (list(range(len(lines))), True)

    window.restore()
    expect(window.notice).to_contain_text("Restored")
    window.run(3)
    expect(window.output(3)).to_contain_text("7")


def test_a_console_reconnects_and_says_what_a_kill_took(app, new_window, tmp_path):
    window = open_notebook(app, new_window, tmp_path, {"a": ""})
    window.command("console:create", kernelPreference={"name": "echo"})
    console = window.page.locator(".jp-ConsolePanel")

    def run(code):
        console.locator(".jp-CodeConsole-promptCell .cm-content").click()
        window.page.keyboard.insert_text(code)
        window.page.keyboard.press("Shift+Enter")

    window.ready()
    run(f"count {tmp_path}/enough")
    expect(console.locator(".jp-OutputArea-output")).to_contain_text("1")
    app.call("suspend")
    app.kill()
    expect(window.page.locator("#ganymede-offline")).to_be_visible()
    run("typed offline")
    app.launch()
    expect(console).to_contain_text("it was cut off")
    expect(console.locator(".jp-OutputArea-output").last).to_have_text("typed offline")
    expect(window.kernel_gone).to_contain_text("Your variables are gone")
    assert window.page.evaluate("dialogs") == 0


def test_a_frozen_server_shows_as_offline_once_it_is_asked_for_something(app, new_window, tmp_path):
    window = open_notebook(app, new_window, tmp_path, {"a": "add 1"})
    with app.frozen(0):
        window.run(0)
        expect(window.page.locator("#ganymede-offline")).to_be_visible()
    expect(window.output(0)).to_contain_text("1")
    expect(window.page.locator("#ganymede-offline")).to_be_hidden()


def test_a_gateways_busy_kernel_is_explained_and_can_be_interrupted(
    app, new_window, kernel_gateway, tmp_path
):
    app.stop()
    app.config |= {"gateway_url": kernel_gateway, "gateway_token": TOKEN, "startup_timeout_secs": 60}
    app.launch()
    cells = {"a": "import time; x = 7; print('began', flush=True); time.sleep(600)", "b": "x"}
    window = open_notebook(app, new_window, tmp_path, cells, "python3")
    window.run(0)
    expect(window.output(0)).to_contain_text("began")
    app.call("suspend")
    app.kill()
    app.launch()
    expect(window.notice).to_contain_text("Waiting for the kernel")
    window.notice.get_by_role("button", name="Interrupt").click()
    expect(window.notice).to_be_hidden()
    window.run(1)
    expect(window.output(1)).to_contain_text("7")
    app.stop()
