"""What a person sees when the server goes away, or a file changes behind the page."""

import re
import time

import pytest
from playwright.sync_api import expect
from pycrdt import Map
from support.browser import NO_SERVER
from support.client import eventually
from support.notebooks import RoomClient, cells_in, code_cell, sources_in, text_of, write_notebook
from support.programs import Daemon, without_packages

MARKUP = "<img src=x onerror=alert(1)>"
SQLITE = {"kernelspec": {"name": "sqlite", "display_name": "SQLite"}}
FAKE = {"kernelspec": {"name": "fake", "display_name": "fake"}}
PYTHON = {"kernelspec": {"name": "python3", "display_name": "Python"}}

# The page asks about a file after each save, by when it may have gone.
NO_FILE = [r"404 .*/api/contents/", "No such file or directory"]
REFUSED = [r"400 .*/api/collaboration/session/"]


@pytest.fixture
def server(stack, tmp_path, tmp_path_factory):
    return Daemon(stack, tmp_path, tmp_path_factory.mktemp("state"), "--lab")


@pytest.fixture
def client(serve):
    return serve(lab=True, base_url="/my/app")


@pytest.fixture
def window(new_window):
    return new_window()


@pytest.fixture
def stranded(window):
    """A window whose server is going to end."""
    window.expected_errors += NO_SERVER
    return window


def save_and_wait(window):
    window.page.evaluate("jupyterapp.shell.currentWidget.context.save()")


def is_dirty(window):
    return window.page.evaluate("jupyterapp.shell.currentWidget.context.model.dirty")


def test_typing_from_before_and_after_a_kill_is_there_once(server, stranded, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "", "b": "other"}, metadata=SQLITE)
    window = stranded.open(server.client, "a.ipynb")
    window.type(0, "saved")
    save_and_wait(window)
    window.page.keyboard.type(" before")
    time.sleep(0.3)  # The room has this long to store an edit.
    server.kill()
    expect(window.offline).to_contain_text("This page is offline. What you type is kept in this browser")
    window.page.keyboard.type(" during")
    server.start()
    expect(window.page.get_by_text("SQLite | Waiting").or_(window.dialog).first).to_be_visible()
    assert window.dialog.all_inner_texts() == []
    expect(window.offline).to_have_count(0)
    window.page.keyboard.type(" after")
    save_and_wait(window)
    assert window.sources() == sources_in(path) == ["saved before during after", "other"]
    window.run(1, "select 6 * 7")
    expect(window.output(1)).to_contain_text("42")


def test_a_renamed_notebook_still_saves_after_a_restart(server, stranded, tmp_path):
    write_notebook(tmp_path / "a.ipynb", {"a": "select 1"}, metadata=SQLITE)
    window = stranded.open(server.client, "a.ipynb")
    window.command("docmanager:rename")
    window.dialog.locator("input").fill("b.ipynb")
    window.dialog.locator(".jp-mod-accept").click()
    eventually(lambda: server.client.json("GET", "api/sessions")[0]["path"] == "b.ipynb")
    server.stop()
    expect(window.offline).to_be_visible()
    server.start()
    window.type(0, "select 6 * 7")
    eventually(lambda: sources_in(tmp_path / "b.ipynb") == ["select 6 * 7"])
    expect(window.offline).to_have_count(0)
    window.run(0)
    eventually(lambda: "42" in text_of(cells_in(tmp_path / "b.ipynb")["a"]))
    assert not (tmp_path / "a.ipynb").exists()


@pytest.mark.parametrize("meanwhile", ["nothing", "an edit on disk", "a move"])
def test_what_was_typed_offline_outlives_its_tab(server, stranded, tmp_path, meanwhile):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "A", "b": "B"}, metadata=PYTHON)
    window = stranded.open(server.client, "a.ipynb")
    expect(window.page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    server.stop()
    expect(window.offline).to_be_visible()
    window.type(0, "typed offline")
    kept = """async () => {
        const asked = request => new Promise(resolve => (request.onsuccess = () => resolve(request.result)));
        const database = await asked(indexedDB.open('ganymede-unsent'));
        const records = await asked(database.transaction('documents').objectStore('documents').getAll());
        return records.map(record => new TextDecoder().decode(record).includes('typed offline'));
    }"""
    eventually(lambda: window.page.evaluate(kept) == [True])
    window.page.on("dialog", lambda leaving: leaving.accept())
    window.page.goto("about:blank")
    sources = ["typed offline", "B from disk" if meanwhile == "an edit on disk" else "B"]
    if meanwhile == "a move":
        path = path.rename(tmp_path / "moved.ipynb")
        window.expected_errors += ["404", "a.ipynb"]
    elif meanwhile != "nothing":
        write_notebook(path, {"a": "A", "b": sources[1]}, metadata=PYTHON)
    server.start()
    window.open(server.client, path.name)
    eventually(lambda: window.sources() == sources == [cell["source"] for cell in cells_in(path).values()])
    eventually(lambda: window.page.evaluate(kept) == [])


def test_a_logout_sends_an_open_page_to_log_in(server, window, tmp_path):
    (tmp_path / "a.txt").write_text("private")
    window.open_text(server.client, "a.txt").expected_errors += [*NO_SERVER, "403"]
    window.page.evaluate("void fetch('/logout')")
    expect(window.page.get_by_role("button", name="Log in")).to_be_visible()


def test_a_cell_runs_when_the_server_is_back_before_the_page_has_tried_again(server, stranded, tmp_path):
    write_notebook(tmp_path / "a.ipynb", {"a": "6 * 7"}, metadata=PYTHON)
    window = stranded.open(server.client, "a.ipynb")
    expect(window.page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    # The socket's own next try, which can be 2.5 s away, never comes.
    window.page.evaluate(
        """() => {
            const usual = setTimeout;
            window.setTimeout = (action, wait, link) => link?.maxBackoffTime || usual(action, wait, link);
        }"""
    )
    server.stop()
    expect(window.offline).to_be_visible()
    server.start()
    window.run(0)
    expect(window.output(0)).to_contain_text("42")


def test_offline_nothing_is_saved_or_run_and_afterwards_a_new_kernel_starts(server, stranded, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "input()", "b": ""}, metadata=PYTHON)
    window = stranded.open(server.client, "a.ipynb")
    window.run(0)
    expect(window.prompt).to_be_visible()
    expect(window.offline).to_have_count(0)
    server.stop()
    expect(window.offline).to_be_visible()
    window.page.evaluate("jupyterapp.serviceManager.sessions.refreshRunning().catch(() => {})")
    expect(window.page.locator(".gm-OfflineMark")).to_be_visible()
    window.run(1, "6 * 7")
    expect(window.offline).to_contain_text("Cells cannot run yet.")
    window.page.keyboard.press("ControlOrMeta+s")
    expect(window.offline).to_contain_text("Not saved yet.")
    expect(window.page.locator("#jp-main-statusbar")).to_contain_text("Saving failed")
    assert is_dirty(window)

    server.start()
    expect(window.kernel_gone).to_contain_text("Running a cell starts a new kernel.")
    expect(window.page.locator("#jp-main-statusbar")).not_to_contain_text("Saving failed")
    for sign in (window.offline, window.prompt, window.page.locator(".gm-OfflineMark:visible")):
        expect(sign).to_have_count(0)
    window.run(1)
    eventually(lambda: text_of(cells_in(path)["b"]) == "42")
    expect(window.kernel_gone).to_have_count(0)
    expect(window.dialog).to_have_count(0)


def test_a_save_that_is_cut_off_ends_and_the_text_merges_later(server, stranded, tmp_path):
    (path := tmp_path / "a.txt").write_text("one")
    window = stranded.open_text(server.client, "a.txt")
    # The request is lost on its way, as it is when the server ends just then.
    window.page.evaluate(
        """() => {
            const { send } = WebSocket.prototype;
            WebSocket.prototype.send = function (data) {
                if (data[0] === 2 && !window.lostSave) window.lostSave = true;
                else send.call(this, data);
            };
        }"""
    )
    window.editor.press("ControlOrMeta+s")
    window.page.wait_for_function("window.lostSave")
    server.stop()
    expect(window.offline).to_contain_text("This page is offline. Not saved yet.")
    window.editor.press("End")
    window.editor.press_sequentially(" two")
    assert is_dirty(window)
    server.start()
    expect(window.offline).to_have_count(0)
    window.editor.press("ControlOrMeta+s")
    eventually(lambda: list(tmp_path.glob(".ipynb_checkpoints/*")))
    assert path.read_text() == "one two"


def test_typing_after_a_crlf_lands_where_the_screen_shows_it(opened, tmp_path):
    window = opened("a = 1\r\nb = 2\r\nc = 3", kernel="fake")
    window.cell(0).locator(".cm-content").click()
    window.page.keyboard.press("ControlOrMeta+End")
    window.page.keyboard.type("0")
    save_and_wait(window)
    (saved,) = sources_in(tmp_path / "a.ipynb")
    assert window.sources() == [saved.replace("\r\n", "\n")] == ["a = 1\nb = 2\nc = 30"]


@pytest.mark.parametrize("replace", [True, False])
def test_a_kernels_next_input_has_no_carriage_returns(opened, tmp_path, replace):
    window = opened(rf"get_ipython().set_next_input('a = 1\r\nb = 2\rc = 3', replace={replace})")
    window.run(0)
    editor = window.cell(0 if replace else 1).locator(".cm-content")
    expect(editor.locator(".cm-line")).to_have_count(3)
    editor.click()
    window.page.keyboard.press("ControlOrMeta+End")
    window.page.keyboard.type("0")
    save_and_wait(window)
    assert sources_in(tmp_path / "a.ipynb")[-1] == "a = 1\nb = 2\nc = 30"


def test_a_notebook_with_merge_markers_says_so_and_can_be_mended_as_text(client, window, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "mended"}, metadata={"kernelspec": {"name": "fake"}})
    path.write_text("<<<<<<< HEAD\n" + path.read_text())
    window.expected_errors += REFUSED
    window.page.clock.install()
    window.page.goto(f"{client.base_url}lab/tree/a.ipynb?token={client.token}")
    expect(window.dialog).to_contain_text("a.ipynb has merge conflict markers, at line 1.")
    expect(window.tabs).to_have_text(["Launcher"])
    window.press("Open as Text")
    expect(window.editor).to_contain_text("<<<<<<< HEAD")
    window.page.clock.fast_forward(6000)  # Past the time when "taking some time" would show.
    window.editor.click()
    for key in ("ControlOrMeta+Home", "Shift+ArrowDown", "Delete"):
        window.page.keyboard.press(key)
    save_and_wait(window)
    window.command("docmanager:open", path="a.ipynb", factory="Notebook")
    assert window.ready().sources() == ["mended"]
    expect(window.dialog).to_have_count(0)


def test_text_that_is_not_utf8_says_so_and_opens_once_it_is(opened, tmp_path):
    (path := tmp_path / f"{MARKUP}.txt").write_bytes("café".encode("latin-1"))
    window = opened("", kernel="fake")
    window.expected_errors += REFUSED
    window.command("docmanager:open", path=path.name)
    expect(window.dialog).to_contain_text(f"{path.name} is not UTF-8 text.")
    expect(window.dialog.locator(".jp-Dialog-button")).to_have_text(["Close"])
    expect(window.tabs.filter(has_text=".txt")).to_have_count(0)
    window.dialog.locator(".jp-Dialog-button").click()
    path.write_bytes("café".encode())
    window.command("docmanager:open", path=path.name)
    expect(window.editor).to_have_text("café")


def test_a_cell_changed_on_disk_while_typing_names_the_conflict_copy(client, window, tmp_path):
    metadata = {"kernelspec": {"name": "fake", "display_name": "fake"}}
    path = write_notebook(tmp_path / "a.ipynb", {"a": "base"}, metadata=metadata)
    window.open(client, "a.ipynb")
    room = RoomClient(client, "a.ipynb")
    path.write_text("{")  # The room cannot save over this, so the typing is still unsaved at the change.
    window.type(0, "typed")
    room.until(lambda: str(room.cell("a")["source"]) == "typed")
    write_notebook(path, {"a": "from disk"}, metadata=metadata)
    eventually((tmp_path / "a-conflict.ipynb").exists)
    expect(window.conflict).to_contain_text("a-conflict.ipynb")
    window.press("Open Copy")
    expect(window.cell(0).locator(".cm-content")).to_have_text("from disk")
    eventually(lambda: sources_in(path) == ["typed"])


def test_each_conflict_copy_is_named_once_even_if_its_name_is_used_again(client, window, tmp_path):
    (tmp_path / "a.txt").write_text("ours")
    (tmp_path / (odd := f"{MARKUP}.txt")).write_text("theirs")
    window.open_text(client, "a.txt")
    room = RoomClient(client, "a.txt", "text:file")

    def report(*copies):
        with room.editing():
            room.state["conflict_copies"] = list(copies)

    report("first.txt", "second.txt")
    expect(window.conflict).to_contain_text("“second.txt”. Dismiss this to see 1 earlier copy.")
    window.press("Dismiss")
    expect(window.conflict).to_contain_text("“first.txt”.")
    window.press("Dismiss")
    expect(window.conflict).to_have_count(0)
    report("first.txt", "second.txt", "first.txt")
    expect(window.conflict).to_contain_text(re.compile("“first.txt”.Open"))
    window.press("Dismiss")
    report("second.txt", "first.txt", odd)
    expect(window.conflict).to_contain_text(f"“{odd}”.Open")
    window.press("Open Copy")
    expect(window.editor).to_have_text("theirs")


@pytest.mark.parametrize("moves", ["at ba tb", "bc ab"], ids=["swap", "chain"])
def test_tabs_keep_their_own_files_and_kernels_when_one_takes_the_others_name(
    client, window, tmp_path, moves
):
    def sessions():
        return {each["path"]: each["kernel"]["id"] for each in client.json("GET", "api/sessions")}

    for name in "ab":
        write_notebook(tmp_path / f"{name}.ipynb", {name: name}, metadata=FAKE)
    window.open(client, "a.ipynb").command("docmanager:open", path="b.ipynb")
    expect(window.cell(0)).to_contain_text("b")
    window.ready()
    eventually(lambda: sessions().keys() == {"a.ipynb", "b.ipynb"})
    kernels = sessions()
    window.expected_errors += NO_FILE
    for old, new in moves.split():
        (tmp_path / f"{old}.ipynb").rename(tmp_path / f"{new}.ipynb")
    other = "a.ipynb" if "t" in moves else "c.ipynb"
    expect(window.tabs.filter(has_text=".ipynb")).to_have_text(["b.ipynb", other])
    eventually(lambda: sessions() == {"b.ipynb": kernels["a.ipynb"], other: kernels["b.ipynb"]})
    for name, cell in (("b.ipynb", "a"), (other, "b")):
        window.tabs.filter(has_text=name).click()
        expect(window.cell(0).locator(".cm-content")).to_have_text(cell)
        window.type(0, f"typed in {cell}")
        save_and_wait(window)
        assert cells_in(tmp_path / name).keys() == {cell}
        assert sources_in(tmp_path / name) == [f"typed in {cell}"]


@pytest.mark.parametrize("change", ["moved in another window", "reordered on disk", "given new ids"])
def test_typing_goes_on_in_a_cell_that_is_made_anew(client, new_window, tmp_path, change):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "one", "b": "two", "c": "three"}, metadata=FAKE)
    other = new_window().open(client, "a.ipynb") if change == "moved in another window" else None
    window = new_window().open(client, "a.ipynb")
    window.cell(2).locator(".cm-content").click()
    window.page.keyboard.press("End")
    window.page.keyboard.press("ArrowLeft")
    old = window.page.evaluate_handle("jupyterapp.shell.currentWidget.content.activeCell")
    position = 2 if change == "given new ids" else 0
    if other:
        other.page.evaluate("jupyterapp.shell.currentWidget.content.moveCell(2, 0)")
    elif change == "reordered on disk":
        write_notebook(path, {"c": "three", "a": "one", "b": "two"}, metadata=FAKE)
    else:
        write_notebook(path, {"x": "1", "y": "2", "z": "three"}, metadata=FAKE)
    window.page.wait_for_function("cell => cell.isDisposed", arg=old)
    expect(window.cell(position).locator(".cm-content")).to_be_focused()
    window.page.keyboard.type("XY")
    eventually(lambda: sources_in(path)[position] == "threXYe")


def test_a_deleted_file_says_so_and_its_tab_can_be_kept(opened, client, tmp_path):
    window = opened("old", kernel="fake")
    (tmp_path / "a-kept.ipynb").write_text("in the way")
    window.expected_errors += NO_FILE
    client.delete("api/contents/a.ipynb")
    expect(window.deleted).to_contain_text("This file was deleted. This tab is no longer saved.")
    expect(window.deleted.get_by_role("button")).to_have_text(["Save a Copy", "Download"])
    expect(window.offline).to_have_count(0)
    window.type(0, "typed since")
    with window.page.expect_download() as download:
        window.press("Download")
    assert sources_in(download.value.path()) == ["typed since"]
    window.press("Save a Copy")
    expect(window.tabs.filter(has_text=".ipynb")).to_have_text(["a-kept-2.ipynb"])
    assert window.ready().sources() == sources_in(tmp_path / "a-kept-2.ipynb") == ["typed since"]


def test_a_replaced_file_can_be_opened_in_its_tabs_place(opened, client, tmp_path):
    window = opened("old", kernel="fake")
    window.expected_errors += NO_FILE
    client.delete("api/contents/a.ipynb")
    path = write_notebook(tmp_path / "a.ipynb", {"new": "new"}, metadata=FAKE)
    expect(window.deleted).to_contain_text("This file was replaced.")
    window.press("Open the New File")
    window.press("Close and Open")
    expect(window.cell(0).locator(".cm-content")).to_have_text("new")
    window.ready().type(0, "newer")
    save_and_wait(window)
    assert sources_in(path) == ["newer"]
    expect(window.deleted).to_have_count(0)


def test_a_save_that_fails_gives_the_cause(opened, tmp_path):
    window = opened("", kernel="fake")
    window.expected_errors += ["merge conflict markers"]
    (tmp_path / "a.ipynb").write_text("<<<<<<< HEAD\n")
    window.type(0, "typed")
    window.page.keyboard.press("ControlOrMeta+s")
    expect(window.dialog).to_contain_text("a.ipynb has merge conflict markers")


def widget_state(html):
    def model(name, module, **state):
        return {"model_name": name, "model_module": module, "model_module_version": "2.0.0", "state": state}

    models = {
        "layout": model("LayoutModel", "@jupyter-widgets/base"),
        "shown": model("HTMLModel", "@jupyter-widgets/controls", value=html, layout="IPY_MODEL_layout"),
    }
    state = {"version_major": 2, "version_minor": 0, "state": models}
    return {"application/vnd.jupyter.widget-state+json": state}


def test_widget_state_added_on_disk_is_not_trusted_after_a_restart(server, new_window, tmp_path):
    view = {"version_major": 2, "version_minor": 0, "model_id": "shown"}
    data = {"application/vnd.jupyter.widget-view+json": view, "text/plain": "a widget as text"}
    cell = code_cell("a", "", outputs=[{"output_type": "display_data", "data": data, "metadata": {}}])
    path = write_notebook(tmp_path / "a.ipynb", [cell], metadata=PYTHON)
    server.client.json("POST", "api/contents/a.ipynb/trust")
    room = RoomClient(server.client, "a.ipynb")
    assert room.cell("a")["metadata"]["trusted"]

    script = '<img src="data:," onerror="window.hasRun = true; this.replaceWith(`the script ran`)">'
    write_notebook(path, [cell], metadata=PYTHON | {"widgets": widget_state(script)})
    meta = room.doc.get("meta", type=Map)
    room.until(lambda: "widgets" in meta["metadata"])
    room.type("a", "an edit, so that the room saves")
    assert room.save()["status"] == "success"
    server.stop()
    server.start()

    window = new_window().open(server.client, "a.ipynb")
    expect(window.output(0)).to_contain_text(re.compile("a widget as text|the script ran"))
    assert not window.page.evaluate("window.hasRun")
    (stored,) = server.client.json("GET", "api/contents/a.ipynb")["content"]["cells"]
    assert not stored["metadata"]["trusted"]


def test_without_pycrdt_the_page_saves_and_runs_cells_itself(
    stack, window, tmp_path, tmp_path_factory, monkeypatch
):
    without_packages(monkeypatch, tmp_path_factory.mktemp("site"), "pycrdt")
    path = write_notebook(tmp_path / "a.ipynb", {"a": ""}, metadata=SQLITE)
    window.open(Daemon(stack, tmp_path, tmp_path_factory.mktemp("state"), "--lab").client, "a.ipynb")
    window.run(0, "select 6 * 7")
    expect(window.output(0)).to_contain_text("42")
    window.page.keyboard.press("ControlOrMeta+s")
    eventually(lambda: "42" in text_of(cells_in(path)["a"]))
