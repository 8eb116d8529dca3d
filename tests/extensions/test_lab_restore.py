"""What a person sees of a loss and of Restore."""

import time

import pytest
from playwright.sync_api import expect
from support.browser import NO_SERVER
from support.client import Client, eventually
from support.examples import quickjs_app
from support.notebooks import write_notebook
from support.programs import Daemon
from support.restoring import Worker

from ganymede.kernels.sqlite import SPEC, SqliteKernel

MARKUP = "<img src=x onerror=alert(1)>"
PYTHON = {"kernelspec": {"name": "python3", "display_name": ""}}


@pytest.fixture
def client(serve):
    client = serve(lab=True, base_url="/my/app")
    client.server.register(SPEC, SqliteKernel)
    return client


def only_kernel(client):
    (kernel,) = client.json("GET", "api/kernels")
    return kernel["id"]


def test_a_loss_during_input_then_a_restore_that_stops_and_goes_on(opened, client, new_window):
    window = opened("x = 6", f"y = x  # {MARKUP}", "input()", "print('rebuilt', x * y)")
    window.command("notebook:run-all-cells")
    expect(window.prompt).to_be_visible()
    card = window.show_kernels()
    window.press("Lose Kernel")
    expect(window.notice).to_contain_text("The system stopped the kernel. Your outputs are safe.")
    expect(card).to_contain_text("Run 2 · 0 crashes · 1 loss")
    expect(window.prompt).to_have_count(0)
    expect(window.dialog).to_have_count(0)

    later = new_window().open(client, "a.ipynb")
    later.type(1, f"y = 1 / 0  # {MARKUP}")
    eventually(lambda: client.plan(only_kernel(client))["steps"][1]["edited"])
    later.press("Restore…")
    expect(later.dialog.locator("li")).to_have_text(
        ["1. Cell 1x = 6", f"2. Cell 2editedy = 1 / 0  # {MARKUP}"]
    )
    expect(later.dialog).to_contain_text("Left out: cell 3 was cut off.")
    expect(later.dialog.get_by_role("radio")).to_have_count(0)
    later.dialog.locator(".jp-mod-accept").click()
    expect(later.notice).to_contain_text("Restore stopped at cell 2. ZeroDivisionError")
    later.type(1, "y = int(input())")
    eventually(lambda: "input" in client.plan(only_kernel(client))["steps"][1]["source"])
    later.reload().press("Try Again")
    expect(later.notice).to_contain_text("cell 2 is waiting for your answer")
    later.answer("7")
    expect(window.notice).to_contain_text("Restored. Every output came back the same. Left out: cell 3")
    window.run(3)
    expect(window.output(3)).to_have_text("rebuilt 42")


def test_steps_can_be_unticked_and_the_notice_leads_to_what_differs(client, new_window, tmp_path):
    worker = Worker(client, tmp_path, "sqlite")
    worker.do("create table t (n)")
    worker.change(worker.do("insert into t values (100)"), None)
    client.run_cells(worker.id, "a.ipynb", [worker.add("insert into t values (1)")] * 600)
    worker.do("select sum(n) from t")
    window = new_window().open(worker.lose().client, "a.ipynb")
    window.press("Restore…")
    summary, rows = window.dialog.locator(".gm-Restore-summary"), window.dialog.locator("li")
    expect(rows.first).to_have_text("2. Code outside the notebookinsert into t values (100)")
    expect(summary).to_contain_text("603 steps")
    window.dialog.get_by_label("Each cell once").check()
    expect(rows).to_have_count(3)
    window.dialog.get_by_label("Everything, as it ran").check()
    window.press("Show More")
    expect(rows).to_have_count(603)
    rows.first.get_by_role("checkbox").uncheck()
    expect(summary).to_contain_text("602 steps")
    window.dialog.locator(".jp-mod-accept").click()
    expect(window.notice).to_contain_text("Restored. Cell 3 gave different output")
    window.reload().press("Show Differences…")
    expect(window.dialog.locator("td")).to_have_text("600")
    window.press("Go to Cell")
    expect(window.cell(2)).to_contain_class("jp-mod-active")
    expect(window.output(2).locator("td")).to_have_text("700")


def test_two_windows_that_accept_restore_it_once(client, new_window, tmp_path):
    worker = Worker(client, tmp_path, "fake")
    worker.change(worker.do("A"), "hang")
    windows = [new_window().open(worker.client, "a.ipynb") for _ in range(3)]
    worker.lose()
    for window in windows:
        window.expected_errors.append("409")
        window.page.get_by_role("button", name="Restore…").evaluate(
            "button => { button.click(); button.click(); }"
        )
        expect(window.dialog).to_have_count(1)
    first, second, late = windows
    for window in (first, second):
        with window.page.expect_response(lambda response: response.status == 202):
            window.dialog.locator(".jp-mod-accept").click()
    eventually(lambda: "hang" in client.host.codes())
    (request,) = (m for m in client.host.received if m["content"].get("code") == "hang")
    client.host.finish(worker.id, request)
    expect(first.notice).to_contain_text("Restored.")
    with late.page.expect_response(lambda response: response.status == 409):
        late.dialog.locator(".jp-mod-accept").click()
    for window in windows:
        expect(window.notice).to_contain_text("Restored.")
        expect(window.dialog).to_have_count(0)
    assert client.host.codes().count("hang") == 1


@pytest.mark.parametrize(
    ("end", "title"),
    [(Daemon.stop, "when the server was stopped"), (Daemon.kill, "The system stopped the kernel")],
)
def test_restore_is_offered_after_the_server_has_ended(
    stack, new_window, tmp_path, tmp_path_factory, end, title
):
    server = Daemon(stack, tmp_path, tmp_path_factory.mktemp("state"), "--lab")
    worker = Worker(server.client, tmp_path, "sqlite")
    worker.do("create table t as select 42")
    worker.add("select * from t")
    window = new_window().open(server.client, "a.ipynb")
    window.expected_errors += NO_SERVER
    time.sleep(0.2)  # The server has this long to store a step.
    end(server)
    expect(window.offline).to_be_visible()
    server.start()
    expect(window.notice).to_contain_text(title)
    expect(window.kernel_gone).to_have_count(0)
    window.restore()
    expect(window.notice).to_contain_text("Restored.")
    window.run(1)
    expect(window.output(1)).to_contain_text("42")


def test_a_dismissed_notice_leaves_restore_in_the_kernel_menu(client, new_window, tmp_path):
    worker = Worker(client, tmp_path, "sqlite")
    worker.do("create table t as select 42")
    window = new_window().open(worker.lose().client, "a.ipynb")
    window.press("Dismiss")
    expect(window.notice).to_have_count(0)
    window.reload().page.wait_for_function("jupyterapp.commands.isEnabled('ganymede:restore')")
    expect(window.notice).to_have_count(0)
    window.page.get_by_role("menuitem", name="Kernel", exact=True).click()
    window.page.get_by_text("Restore Kernel State…").click()
    window.dialog.locator(".jp-mod-accept").click()
    expect(window.notice).to_contain_text("Restored.")
    assert worker.value("select * from t").endswith("42")

    worker.lose()
    window.press("Restore…")
    window.press("Discard Plan")
    window.dialog.get_by_role("button", name="Discard", exact=True).click()
    expect(window.notice).to_have_count(0)
    assert worker.plan()["reason"] is None


def test_on_a_phone_the_notice_and_the_dialog_can_be_read_and_tapped(serve, new_window, tmp_path):
    client = serve(lab=True, restart_after_loss="on_demand")
    worker = Worker(client, tmp_path, "fake")
    worker.do("long" * 100)
    window = new_window()
    window.page.set_viewport_size({"width": 390, "height": 800})
    window.open(client, "a.ipynb")
    client.end_run(worker.id, "lost")
    expect(window.notice).to_contain_text("The kernel is waiting")
    expect(window.page.locator("#jp-main-statusbar")).to_contain_text("fake | Waiting")
    eventually(lambda: window.notice.locator(".gm-Banner-text").bounding_box()["width"] > 260)

    def assert_tappable(buttons):
        boxes = [button.bounding_box() for button in buttons.all()]
        assert len(boxes) > 1
        assert [
            b for b in boxes if min(b["width"], b["height"]) < 44 or not 0 < b["x"] < 390 - b["width"]
        ] == []

    assert_tappable(window.notice.get_by_role("button"))
    window.press("Restore…")
    expect(window.dialog).to_be_visible()
    assert_tappable(window.dialog.locator(".jp-Dialog-footer button"))
    window.dialog.locator(".jp-mod-accept").click()
    expect(window.page.locator("#jp-main-statusbar")).to_contain_text("fake | Idle")


def test_a_widget_works_after_a_restore_that_had_to_restart(opened, client):
    window = opened(
        "import ipywidgets as w; s = w.IntSlider(5); s", "w2 = __import__('ipywidgets').IntSlider(); w2"
    )
    window.run(0)
    expect(window.output(0).locator(".widget-readout")).to_have_text("5")
    client.end_run(kernel_id := only_kernel(client), "lost")
    expect(window.notice).to_be_visible()
    window.run(1)
    expect(window.output(1).locator(".widget-readout")).to_have_text("0")
    window.restore()
    expect(window.notice).to_contain_text("Every output came back the same.")
    window.output(0).locator(".noUi-handle").press("ArrowRight")
    kernel = client.attach(kernel_id)
    eventually(lambda: "'6'" in str(kernel.run("s.value")))


def test_a_crash_gives_its_cause_and_a_kernel_that_was_given_up_can_be_restored(serve, new_window, tmp_path):
    client = serve(lab=True, restart_limit=0)
    crash = (
        f"import os, sys, time; print('{MARKUP}', file=sys.stderr, flush=True); time.sleep(0.2); os._exit(3)"
    )
    write_notebook(tmp_path / "a.ipynb", {"a": "x = 42", "b": crash, "c": "x"}, metadata=PYTHON)
    window = new_window().open(client, "a.ipynb")
    window.run(0)
    expect(window.cell(0).locator(".jp-InputPrompt")).to_have_text("[1]:")
    window.run(1)
    expect(window.notice).to_contain_text(
        "The kernel crashed. The kernel exited with code 3. The server has given up restarting it."
    )
    expect(window.notice.locator("pre")).to_have_text(MARKUP)
    window.press("Show Log")
    expect(window.dialog.locator(".gm-Log")).to_contain_text(MARKUP)
    window.dialog.locator(".jp-mod-accept").click()
    window.restore()
    expect(window.notice).to_contain_text("Restored.")
    window.run(2)
    expect(window.output(2)).to_contain_text("42")


def test_no_kernel_of_another_language_is_offered_for_a_missing_capability(stack, new_window, tmp_path):
    _, url = stack.enter_context(quickjs_app(tmp_path, lab=True, testing=True))
    client = stack.enter_context(Client(url))
    assert "python3" in client.json("GET", "api/kernelspecs")["kernelspecs"]
    metadata = {"kernelspec": {"name": "quickjs", "display_name": ""}}
    write_notebook(tmp_path / "a.ipynb", {"a": 'require("fs")'}, metadata=metadata)
    window = new_window().open(client, "a.ipynb")
    window.run(0)
    notice = window.page.locator(".gm-CapabilityNotice")
    expect(notice).to_contain_text("No other javascript kernel here has it.")
    expect(notice.get_by_role("button")).to_have_text(["Dismiss"])
