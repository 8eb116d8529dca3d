import json

import pytest
from support.client import eventually
from support.notebooks import (
    RoomClient,
    cells_in,
    code_cell,
    notebook,
    open_documents,
    sources_in,
    write_notebook,
)
from support.programs import node_modules, run
from websockets.exceptions import ConnectionClosed

from ganymede.actors.rooms import actor


@pytest.fixture
def path(tmp_path):
    return write_notebook(tmp_path / "a.ipynb", {"a": "A", "b": "B"})


def test_two_yjs_clients_converge_while_the_server_writes_outputs(client, tmp_path):
    write_notebook(
        tmp_path / "a.ipynb",
        {
            "run": "import time\nfor i in range(300): print('é', i, flush=True); time.sleep(0.003)",
            "typed": "",
        },
    )
    kernel_id = client.open_session("a.ipynb", "python3")["kernel"]["id"]
    first, second = json.loads(run("node", node_modules() / "rooms.js", client.url, kernel_id, timeout=90))
    assert first == second
    assert first["printed"] == "".join(f"é {i}\n" for i in range(300))
    assert min(first["typed"].count("🪐"), first["typed"].count("x")) > 3
    assert first["others"] == 1
    client.server.stop()
    assert cells_in(tmp_path / "a.ipynb")["typed"]["source"] == first["typed"]


def test_edits_are_saved_by_themselves_and_seen_by_reads(client, path):
    room = RoomClient(client, "a.ipynb")
    room.type("a", "1")
    assert client.json("GET", "api/contents/a.ipynb")["content"]["cells"][0]["source"] == "A1"
    room.type("a", "2")
    eventually(lambda: sources_in(path) == ["A12", "B"])
    room.until(
        lambda: room.state["hash"] == client.json("GET", "api/contents/a.ipynb?content=0&hash=1")["hash"]
    )


def test_a_save_over_http_is_in_the_room_when_it_is_answered(client, path):
    room = RoomClient(client, "a.ipynb")
    room.type("a", " typed")
    client.json(
        "PUT",
        "api/contents/a.ipynb",
        {"type": "notebook", "content": notebook({"b": "B", "c": "C", "a": "é"})},
    )
    assert room.sources() == ["B", "C", "é"]


def test_a_room_follows_a_rename_and_never_brings_back_a_deleted_file(client, path, tmp_path):
    room = RoomClient(client, "a.ipynb")
    client.json("PATCH", "api/contents/a.ipynb", {"path": "b.ipynb"})
    write_notebook(path, {"z": "new at the old path"})
    room.type("a", "1")
    room.save()
    assert (room.state["path"], RoomClient(client, "b.ipynb").id) == ("b.ipynb", room.id)
    assert (sources_in(tmp_path / "b.ipynb"), RoomClient(client, "a.ipynb").sources()) == (
        ["A1", "B"],
        ["new at the old path"],
    )
    client.json("DELETE", "api/contents/b.ipynb")
    client.server.stop()
    assert not (tmp_path / "b.ipynb").exists()


@pytest.mark.parametrize("how", ["the room expires", "the server restarts"])
def test_what_was_typed_offline_is_merged_once(serve, path, how, monkeypatch):
    monkeypatch.setattr(actor, "AWAKE_FOR_SECS", 0)
    client = serve(state_dir=path.parent / ".state")
    room = RoomClient(client, "a.ipynb")
    room.type("a", " online")
    room.go_offline()
    room.type("a", " offline")
    if how == "the server restarts":
        client.server.stop()
        client = serve(state_dir=path.parent / ".state")
    eventually(lambda: sources_in(path)[0] == "A online" and not open_documents())
    write_notebook(path, {"a": "A online", "b": "B", "c": "added on disk"})
    room.connect(client)
    room.save()
    assert room.sources() == sources_in(path) == ["A online offline", "B", "added on disk"]


@pytest.mark.parametrize("minor", [4, 5])
def test_edits_in_the_room_and_on_disk_both_stay_and_a_loser_is_kept(client, tmp_path, minor, manual_sync):
    def write(*sources):
        cells = [code_cell(source[0], source) for source in sources]
        without_ids = [{key: cell[key] for key in cell if key != "id"} for cell in cells]
        return write_notebook(
            tmp_path / "a.ipynb", cells if minor == 5 else without_ids, nbformat_minor=minor
        )

    path = write("A", "B", "C")
    room = RoomClient(client, "a.ipynb")
    first = room.cells[0]["id"]
    room.type(first, " room")
    write("A", "B disk", "C", "D")
    room.save()
    assert room.sources() == sources_in(path) == ["A room", "B disk", "C", "D"]
    assert (len(list(tmp_path.iterdir())), '"id"' in path.read_text()) == (1, minor == 5)

    room.type(first, " again")
    write("A disk", "B disk", "C")
    room.save()
    assert room.sources() == sources_in(path) == ["A room again", "B disk", "C"]
    assert sources_in(tmp_path / "a-conflict.ipynb") == ["A disk", "B disk", "C"]


def test_outputs_from_disk_do_not_inherit_trust(client, path):
    room = RoomClient(client, "a.ipynb")
    client.run_cells(client.start(), "a.ipynb", ["a"])
    assert room.sync().cell("a")["metadata"]["trusted"] is True
    script = {"output_type": "display_data", "data": {"application/javascript": "1"}, "metadata": {}}
    write_notebook(path, [code_cell("a", "A", outputs=[script], metadata={"trusted": True})])
    room.save()
    assert room.sync().cell("a")["metadata"]["trusted"] is False


ODD = {"ratio": 2.0, "big": 12345678901234567890, "list": [1.0, 1, True, None, {"e": 1e300}], "huge": 10**400}


@pytest.mark.parametrize(
    "cells", [[], [code_cell("a", "A", metadata=ODD), code_cell("b", "B", metadata=ODD)]]
)
def test_only_an_edit_changes_the_file(serve, tmp_path, cells):
    path = write_notebook(tmp_path / "a.ipynb", cells, metadata=ODD)
    before, client = path.read_text(), serve()
    assert RoomClient(client, "a.ipynb").save()["status"] == "success"
    client.server.stop()
    room = RoomClient(serve(), "a.ipynb")
    room.save()
    assert path.read_text() == before
    room.type(room.cells[0]["id"], "!")
    room.save()
    if cells:
        assert path.read_text() == before.replace('"A"', '"A!"')
    else:
        assert (sources_in(path), json.loads(path.read_text())["metadata"]) == (["!"], ODD)


CLEAN = json.dumps(notebook({"a": "é\n1", "b": "2"}), indent=1, ensure_ascii=False)
VERSION_3 = {
    "nbformat": 3,
    "nbformat_minor": 0,
    "metadata": {"name": ""},
    "worksheets": [
        {
            "cells": [
                {"cell_type": "code", "input": s, "language": "python", "outputs": []}
                for s in (["é\n", "1"], "2")
            ]
        }
    ],
}
AS_PEOPLE_HAVE_THEM = {
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "nbformat 3": json.dumps(VERSION_3),
    "missing ids": CLEAN.replace('"id"', '"x"'),
    "doubled ids": CLEAN.replace('"b"', '"a"'),
    "null metadata": CLEAN.replace("{}", "null"),
    "NaN": CLEAN.replace("{}", '{"v": NaN, "s": "\\ud800"}'),
    "no outputs": CLEAN.replace('"outputs"', '"x"'),
}


@pytest.mark.parametrize("name", AS_PEOPLE_HAVE_THEM)
def test_a_notebook_as_people_have_it_opens_rightly(client, tmp_path, name):
    data = AS_PEOPLE_HAVE_THEM[name].encode()
    (tmp_path / "A.IPYNB").write_bytes(data)
    cells = client.json("GET", "api/contents/A.IPYNB")["content"]["cells"]
    room = RoomClient(client, "A.IPYNB")
    assert [cell["source"] for cell in cells] == room.sources() == ["é\n1", "2"]
    assert [cell["id"] for cell in cells] == [cell["id"] for cell in room.cells]
    room.save()
    assert (tmp_path / "A.IPYNB").read_bytes() == data
    assert len(set(client.run_cells(client.start(), "A.IPYNB", "all")["ran"])) == 2
    assert sources_in(tmp_path / "A.IPYNB") == ["é\n1", "2"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (CLEAN[:150].encode(), "cut short"),
        (CLEAN.replace(' "cells"', '<<<<<<< HEAD\n "cells"').encode(), "merge conflict markers, at line 2"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (b'{"nbformat": 5}', "nbformat 5"),
        (b'{"name": "package.json"}', "is missing"),
    ],
    ids=range(6),
)
def test_an_unreadable_notebook_is_explained_and_never_overwritten(serve, path, data, cause, manual_sync):
    client = serve()
    room = RoomClient(client, "a.ipynb")
    path.write_bytes(data)
    room.type("a", " typed")
    assert cause in room.save()["message"]
    assert cause in client.json("GET", "api/contents/a.ipynb", status=400)["message"]
    client.server.stop()
    client = serve()
    assert (
        cause
        in client.post(f"api/kernels/{client.start()}/execute", json={"path": "a.ipynb", "cells": "all"}).text
    )
    assert path.read_bytes() == data
    write_notebook(path, {"a": "A", "b": "mended"})
    assert RoomClient(client, "a.ipynb").sources() == ["A typed", "mended"]


def test_a_text_file_keeps_its_line_endings(client, tmp_path):
    (tmp_path / "a.txt").write_bytes("é\r\n".encode())
    room = RoomClient(client, "a.txt", "text:file")
    with room.editing():
        room.text += "two\n"
    room.save()
    assert (str(room.text), (tmp_path / "a.txt").read_bytes()) == ("é\ntwo\n", "é\r\ntwo\r\n".encode())


@pytest.mark.parametrize("noise", [b"", b"\0\2\5ab", b"\0\2\3\xff\xff\xff", b"\0\0\2\7\7", b"\1\1\5", "text"])
def test_a_bad_message_closes_only_its_own_socket(client, path, noise):
    room, rude = RoomClient(client, "a.ipynb"), RoomClient(client, "a.ipynb")
    rude.socket.send(noise)
    with pytest.raises(ConnectionClosed) as closed:
        rude.until(lambda: False)
    assert (closed.value.rcvd.code, room.sources()) == (1007, ["A", "B"])


def test_presence_is_echoed_shown_to_newcomers_and_withdrawn(client):
    address, hello = "api/collaboration/room/JupyterLab:globalAwareness", b"\1\6\1\7\3\2{}"
    first = client.websocket(address)
    first.send(hello)
    assert [first.recv(30), first.recv(30)][1] == hello
    second = client.websocket(address)
    first.close()
    assert [second.recv(30) for _ in range(3)][1:] == [hello, b"\1\x08\1\7\4\4null"]
