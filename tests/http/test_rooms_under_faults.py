"""Rooms, when other programs, careless clients and the disk get in their way."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbformat.sign import NotebookNotary
from pycrdt import Array, Map, Text, create_sync_message, create_update_message, handle_sync_message
from support.client import Client, eventually
from support.notebooks import RoomClient, cells_in, code_cell, notebook, sources_in, text_of, write_notebook
from support.programs import daemon
from websockets.exceptions import ConnectionClosed

from ganymede.notebooks import ywire
from ganymede.notebooks.crdt.shared_cell import new_cell
from ganymede.storage import trees
from ganymede.storage.os_disk import OsDisk

WIDGET = {
    "output_type": "display_data",
    "data": {"application/vnd.jupyter.widget-view+json": {}},
    "metadata": {},
}


@pytest.fixture
def path(tmp_path):
    return write_notebook(tmp_path / "a.ipynb", {"a": "A", "b": "B"})


def start_hanging_cell(client, path):
    """Returns a function that makes it print."""
    write_notebook(path, {"a": "hang", "b": "B"})
    kernel_id = client.start()
    client.submit(kernel_id, {"path": path.name, "cells": ["a"]})
    eventually(client.host.codes)
    return lambda text: client.host.print(kernel_id, client.host.received[-1], text)


def printed(client, name="a.ipynb"):
    return text_of(client.json("GET", f"api/cells/{name}?id=a")["cells"][0])


def names(folder):
    return sorted(os.listdir(folder))


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_a_revert_holds_while_a_progress_bar_goes_on(client, path, tmp_path):
    say = start_hanging_cell(client, path)
    say("█ old ██")
    eventually(lambda: printed(client) == "█ old ██")
    client.json("POST", "api/contents/a.ipynb/checkpoints")
    room = RoomClient(client, "a.ipynb")
    room.type("b", " typed")
    say("\r█ 1234567 █")
    eventually(lambda: "1234567" in printed(client))
    client.json("POST", "api/contents/a.ipynb/checkpoints/checkpoint")
    say("\r██ next")
    say("\r███ last")
    eventually(lambda: text_of(cells_in(path)["a"]) == "█ old █████ last")
    assert room.sources() == ["hang", "B"]
    client.server.stop()  # The last save may still have its draft.
    assert names(tmp_path) == [".ipynb_checkpoints", "a.ipynb"]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("moment", ["fsync", "swap", "fsync, with no swapping"])
def test_a_write_from_outside_during_a_save_is_kept(client, path, monkeypatch, manual_sync, moment, in_place):
    room, theirs = RoomClient(client, "a.ipynb"), [json.dumps(notebook({"a": "A", "b": "B outside"}))]
    room.type("a", " typed")

    def write_once():
        if theirs:
            (path if in_place else path.with_name(".new")).write_text(theirs.pop())
            in_place or path.with_name(".new").replace(path)

    fsync, rename = os.fsync, OsDisk.rename
    if moment == "swap":
        monkeypatch.setattr(OsDisk, "rename", lambda *a: (a[2] == path and write_once(), rename(*a))[1])
    else:
        is_draft = lambda descriptor: os.readlink(f"/proc/self/fd/{descriptor}").endswith(".tmp")  # noqa: E731
        monkeypatch.setattr(os, "fsync", lambda fd: (is_draft(fd) and write_once(), fsync(fd)))
    if "no swapping" in moment:
        monkeypatch.setattr("ganymede.storage.os_disk._flagged_rename", lambda: None)
    assert room.save()["status"] == "success"
    assert (theirs, names(path.parent)) == ([], ["a.ipynb"])
    assert room.sources() == sources_in(path) == ["A typed", "B outside"]


def test_typing_through_two_servers_on_one_root_is_all_kept(serve, path, tmp_path):
    first, second = (RoomClient(serve(), "a.ipynb") for _ in range(2))

    def type_and_save(room, cell_id):
        for number in range(20):
            room.type(cell_id, f" {cell_id}{number}.")
            room.save()

    with ThreadPoolExecutor() as pool:
        list(pool.map(type_and_save, (first, second), "ab"))
    eventually(lambda: first.sources() == second.sources() == sources_in(path))
    everything = " ".join(source for file in tmp_path.glob("*.ipynb") for source in sources_in(file))
    assert [n for n in range(20) for cell_id in "ab" if f" {cell_id}{n}." not in everything] == []


def test_a_markdown_cell_with_outputs_is_an_ordinary_cell(serve, tmp_path):
    odd = {"id": "m", "cell_type": "markdown", "source": "M", "metadata": {}, "outputs": []}
    (path := tmp_path / "a.ipynb").write_text(json.dumps(notebook([odd, code_cell("a", "A")])))
    for expected in ("M!", "M!!"):
        client = serve()
        room = RoomClient(client, "a.ipynb")
        room.type("m", "!")
        client.server.stop()
        assert json.loads(path.read_text())["cells"][0] == odd | {"source": [expected]}


def test_a_room_never_shares_a_carriage_return(client, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "a = 1\r\nb = 2\r\nc = 3", "b": "1\r\n2"})
    (tmp_path / "mixed.txt").write_bytes(b"1\r\n2\r\n3\n4\r5")
    room, other = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
    seen = []
    subscription = other.cells.observe_deep(lambda events: seen.extend(str(e.delta) for e in events))
    room.type("a", "0\r\nd = 4")
    room.save()
    assert room.sources() == other.sources() == ["a = 1\nb = 2\nc = 30\nd = 4", "1\n2"]
    assert sources_in(path) == ["a = 1\nb = 2\nc = 30\nd = 4", "1\r\n2"]
    assert seen and "\\r" not in str(seen)
    other.cells.unobserve(subscription)
    assert str(RoomClient(client, "mixed.txt", "text:file").text) == "1\n2\n3\n4\n5"


def set_key(owner, key, value):
    owner[key] = value


CARELESS = {
    "an output that is not one": lambda room: room.cell("a")["outputs"].append({"a": 1}),
    "a number as an output": lambda room: room.cell("a")["outputs"].append(1),
    "deep metadata": lambda room: set_key(room.cell("a")["metadata"], "deep", nested(250)),
    "deep notebook metadata": lambda room: set_key(
        room.doc.get("meta", type=Map)["metadata"], "d", nested(250)
    ),
    "no notebook metadata": lambda room: set_key(room.doc.get("meta", type=Map), "metadata", 7),
    "another nbformat": lambda room: set_key(room.doc.get("meta", type=Map), "nbformat", 9),
    "a plain source": lambda room: set_key(room.cell("a"), "source", "A"),
    "no type": lambda room: room.cell("a").pop("cell_type"),
    "no outputs": lambda room: set_key(room.cell("a"), "outputs", Text("x")),
    "odd attachments": lambda room: set_key(room.cell("a"), "attachments", {"a": 1}),
    "a number as a cell": lambda room: room.cells.insert(0, 1),
}


@pytest.mark.parametrize("mistake", CARELESS)
def test_a_careless_client_stops_no_one_saving(client, path, mistake):
    room, careless = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
    with careless.editing():
        CARELESS[mistake](careless)
    room.sync().type("b", " typed")
    assert room.save()["status"] == "success"
    cells = client.json("GET", "api/contents/a.ipynb")["content"]["cells"]
    assert [cell["source"] for cell in cells] == careless.sources() == ["A", "B typed"]
    assert [cell.get("outputs", []) for cell in cells] == [[], []]


def test_an_output_nested_to_the_limit_leaves_the_file_readable(client, path):
    start_hanging_cell(client, path)
    content = {"data": {"application/json": nested(197)}, "metadata": {}}
    client.host.say(
        client.json("GET", "api/kernels")[0]["id"], client.host.received[-1], "display_data", content
    )
    eventually(lambda: client.json("GET", "api/contents/a.ipynb")["content"]["cells"][0]["outputs"])


def deep_values(depth):
    return [ywire.pack(1, 1, 7, 0, 8, 1, b"cells", 1) + b"\x75\x01" * depth + b"\x7e\x00"]


def deep_shared_types(depth, each):
    def item(clock):
        return (ywire.pack(7, 0, 7, clock - 1) if clock else ywire.pack(7, 1, b"other")) + b"\0"

    starts = range(0, depth, each)
    return [ywire.pack(1, each, 7, at) + b"".join(map(item, range(at, at + each))) + b"\0" for at in starts]


@pytest.mark.parametrize(
    "updates",
    [deep_values(30_000), deep_shared_types(30_000, 30_000), deep_shared_types(100, 1)],
    ids=["values", "shared types", "a level at a time"],
)
def test_deep_nesting_is_refused_and_the_process_lives(path, updates):
    with daemon(cwd=path.parent) as (_, url), Client(url) as client:
        room, rude = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
        with pytest.raises(ConnectionClosed) as closed:
            for update in updates:
                rude.socket.send(ywire.pack(ywire.SYNC, ywire.UPDATE, update))
            rude.until(lambda: False)
        assert (closed.value.rcvd.code, "nested more than" in closed.value.rcvd.reason) == (1007, True)
        room.type("a", "!")
        assert (room.save()["status"], sources_in(path)) == ("success", ["A!", "B"])


@pytest.mark.parametrize("new", ["b.ipynb", "deep/down/a.ipynb"])
def test_a_running_cell_follows_its_file_and_leaves_a_new_one_alone(client, path, tmp_path, new):
    say = start_hanging_cell(client, path)
    (tmp_path / "deep/down").mkdir(parents=True)
    path.rename(tmp_path / new)
    fresh = write_notebook(path, {"a": "the same id, in a new file"}).read_bytes()
    say("output")
    eventually(lambda: text_of(cells_in(tmp_path / new)["a"]) == "output")
    assert RoomClient(client, "a.ipynb").sources() == ["the same id, in a new file"]
    client.server.stop()
    assert (path.read_bytes(), list(tmp_path.rglob("*conflict*"))) == (fresh, [])


def test_a_file_replaced_by_another_notebook_gets_none_of_its_cells(client, path, tmp_path, manual_sync):
    say = start_hanging_cell(client, path)
    offline = RoomClient(client, "a.ipynb")
    offline.go_offline()
    with offline.editing():
        offline.cells.append(Map(code_cell("c", Text("offline"), outputs=Array(), metadata=Map())))
    say("output")
    eventually(lambda: printed(client))
    path.unlink()
    fresh = write_notebook(path, {"z": "Z"}).read_bytes()
    assert RoomClient(client, "a.ipynb").sources() == ["Z"]
    say("more")
    offline.connect(client)
    assert offline.sources() == ["Z"]
    client.server.stop()
    assert path.read_bytes() == fresh
    assert text_of(cells_in(tmp_path / "a-conflict.ipynb")["a"]) == "output"
    assert sources_in(tmp_path / "a-conflict1.ipynb") == ["hang", "B", "offline"]


def test_a_cell_added_just_before_a_client_sees_the_new_notebook_stays_out_of_it(client, path, tmp_path):
    late = RoomClient(client, "a.ipynb")
    late.go_offline()
    fresh = write_notebook(path, {"z": "Z"}).read_bytes()
    assert RoomClient(client, "a.ipynb").sources() == ["Z"]
    late.socket = client.websocket(f"api/collaboration/room/{late.id}")
    late.socket.send(create_sync_message(late.doc))
    late.receive()
    while not (unread := late.socket.recv(10)).startswith(b"\0\1"):
        pass
    before = late.doc.get_state()
    late.cells.append(Map(code_cell("c", Text("late"), outputs=Array(), metadata=Map())))
    late.socket.send(create_update_message(late.doc.get_update(before)))
    handle_sync_message(unread[1:], late.doc)
    eventually(lambda: late.sources() == ["Z"])
    late.type("z", "!")
    client.server.stop()
    assert path.read_bytes() == fresh.replace(b'"Z"', b'"Z!"')
    assert sorted(sources_in(tmp_path / "a-conflict.ipynb")) == ["Z", "late"]


def test_an_editors_backup_is_not_taken_for_a_move(client, path):
    room = RoomClient(client, "a.ipynb")
    path.rename(path.with_name("a.ipynb.bak"))
    write_notebook(path, {"a": "A", "b": "from the editor"})
    room.until(lambda: str(room.cell("b")["source"]) == "from the editor")
    assert room.state["path"] == "a.ipynb"


def test_typing_into_a_cell_that_was_moved_meanwhile_is_kept(client, path, tmp_path):
    room, colleague = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
    room.go_offline()
    room.type("a", " first")
    room.type("b", " second")
    make_anew(colleague, "b", 0)
    room.connect(client)
    room.until(lambda: room.state["conflict_copies"] == ["a-conflict.ipynb"])
    room.save()
    assert sources_in(path) + sources_in(tmp_path / "a-conflict.ipynb") == ["B", "A first", " second"]


def test_a_cell_does_not_wait_for_a_long_copy(client, path, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    copying, resume, copy_tree = threading.Event(), threading.Event(), trees.copy
    monkeypatch.setattr(trees, "copy", lambda *a: (copying.set(), resume.wait(), copy_tree(*a))[-1])
    with ThreadPoolExecutor() as pool:
        copy = pool.submit(client.json, "POST", "api/contents", {"copy_from": "data"})
        try:
            assert copying.wait(30)
            assert client.run_cells(client.start(), "a.ipynb", ["a"])["status"] == "ok"
            assert text_of(cells_in(path)["a"]) == "A"
        finally:
            resume.set()
        assert copy.result()["path"] == "data-Copy1"


def test_a_change_that_cannot_be_saved_succeeds_and_says_so(client, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(OsDisk, "is_writable", lambda *_: False)
        added = client.json("POST", "api/cells/a.ipynb", {"source": "C"}, status=201)
        named = (
            f"api/cells/a.ipynb?id=b&version={client.json('GET', 'api/cells/a.ipynb')['cells'][1]['version']}"
        )
        deleted = client.json("DELETE", named, status=200)
        assert added["save_error"] == deleted["save_error"] == "Cannot save a.ipynb: the file is read-only"
        assert sources_in(path) == ["A", "B"]
    assert "save_error" not in client.json("POST", "api/cells/a.ipynb", {"source": "D"})
    assert sources_in(path) == ["A", "C", "D"]


@pytest.mark.parametrize("is_running", [True, False])
def test_widget_state_from_outside_is_never_signed(serve, tmp_path, is_running):
    def is_signed():
        with NotebookNotary(data_dir=os.environ["JUPYTER_DATA_DIR"]) as notary:
            return notary.check_signature(nbformat.read(path, 4))

    cells = [code_cell("a", "A", outputs=[WIDGET]), code_cell("b", "B")]
    path, client = write_notebook(tmp_path / "a.ipynb", cells), serve()
    client.json("POST", "api/contents/a.ipynb/trust")
    room = RoomClient(client, "a.ipynb")
    assert is_signed() and room.cell("a")["metadata"]["trusted"]
    if not is_running:
        client.server.stop()
    write_notebook(path, cells, metadata={"widgets": {"state": "<img onerror=alert(1)>"}})
    room = RoomClient(client if is_running else serve(), "a.ipynb")
    room.type("b", " typed")
    room.save()
    assert (is_signed(), room.cell("a")["metadata"]["trusted"], sources_in(path)[1]) == (
        False,
        False,
        "B typed",
    )
    with room.editing():  # As JupyterLab's Trust Notebook does.
        for cell in room.cells:
            cell["metadata"]["trusted"] = True
    room.save()
    assert is_signed()


def make_anew(room, cell_id, position, **keys):
    """As a page moves a cell, changes its type, or undoes either."""
    with room.editing(), room.doc.transaction():
        cell = room.cell(cell_id).to_py() | keys
        del room.cells[[cell["id"] for cell in room.cells].index(cell_id)]
        room.cells.insert(position, new_cell(cell, False))


def test_cells_moved_and_deleted_offline_keep_what_was_changed_on_disk(serve, tmp_path):
    path, client = write_notebook(tmp_path / "a.ipynb", {"x": "x = 1", "y": "y = 1", "z": "z = 1"}), serve()
    room = RoomClient(client, "a.ipynb")
    room.go_offline()
    client.server.stop()
    make_anew(room, "x", 1)
    del room.cells[2]
    write_notebook(path, {"x": "x = 2", "y": "y = 2", "z": "z = 2"})
    room.connect(serve())
    room.save()
    assert sorted(room.sources()) == ["x = 2", "y = 2", "z = 2"]
    assert (sources_in(path), room.sources()[0], names(tmp_path)) == (room.sources(), "y = 2", ["a.ipynb"])


def test_a_line_edited_both_offline_and_on_disk_is_not_spliced(client, tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", {"a": "x = 1", "b": "1\n2\n3"})
    room = RoomClient(client, "a.ipynb")
    room.go_offline()
    room.cell("a")["source"][4:] = "25"
    room.type("b", " offline")
    write_notebook(path, {"a": "x = 70", "b": "1 on disk\n2\n3"})
    room.connect(client)
    room.save()
    assert room.sources() == sources_in(path) == ["x = 25", "1 on disk\n2\n3 offline"]
    assert sources_in(tmp_path / "a-conflict.ipynb")[0] == "x = 70"


@pytest.mark.parametrize("act", ["move", "delete"])
def test_what_a_colleague_typed_outlasts_an_offline_move_or_delete(client, path, tmp_path, act):
    away, colleague = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
    away.go_offline()
    make_anew(away, "a", 1) if act == "move" else away.cells.pop(0)
    colleague.type("a", " colleague")
    away.connect(client)
    away.save()
    assert sources_in(tmp_path / "a-conflict.ipynb") == ["A colleague", "B"]
    assert away.sources() == colleague.sources() == (["B", "A"] if act == "move" else ["B"])


def test_a_move_or_its_undoing_keeps_what_a_colleague_has_typed(client, path, tmp_path):
    mover, colleague = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
    colleague.type("a", " unseen")
    make_anew(mover, "a", 1)
    assert colleague.sources() == ["B", "A unseen"]
    colleague.type("a", " later")
    make_anew(mover.sync(), "a", 0, source="A unseen")
    assert mover.sources() == ["A unseen later", "B"]
    make_anew(mover, "a", 0, source="replaced on purpose")
    mover.save()
    assert (sources_in(path), names(tmp_path)) == (["replaced on purpose", "B"], ["a.ipynb"])


def test_a_key_that_the_cells_api_would_ignore_is_refused(client, path):
    refused = client.json("POST", "api/cells/a.ipynb", {"source": "C", "after": "a"}, status=400)
    assert ('"after"' in refused["message"], sources_in(path)) == (True, ["A", "B"])
