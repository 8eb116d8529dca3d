"""What is stored comes back after a kill, a full disk, damage, and an upgrade."""

import base64
import hashlib
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.client import Client, eventually
from support.notebooks import RoomClient, sources_in, write_notebook
from support.programs import BIN, TESTS, Daemon, missing, need, running


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    write_notebook(tmp_path / "root/a.ipynb", {"a": "A", "b": "B"})
    return tmp_path / "root"


@pytest.fixture
def start(serve, root):
    return lambda: serve(root_dir=root, state_dir=root.with_name("state"))


def database(folder):
    (path,) = folder.glob("state/stores/*/store.sqlite3")
    return path


def stop_with_an_unsaved_edit(client, root):
    room, before = RoomClient(client, "a.ipynb"), (root / "a.ipynb").read_bytes()
    (root / "a.ipynb").write_text("{")
    room.type("a", " unsaved")
    assert room.save()["status"] == "failed"
    client.server.stop()
    (root / "a.ipynb").write_bytes(before)
    return room


class SmallDisk:
    """A real file system of 32 MiB, in a mount namespace that each server joins."""

    def __init__(self, stack, folder):
        folder.mkdir()
        script = 'mount -t tmpfs -o size=32m small "$0" && echo mounted && exec cat'
        command = [need("unshare"), "-rm", "sh", "-c", script, folder]
        keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if keeper.stdout.readline() != b"mounted\n":
            missing("Leave to mount a tmpfs in a user namespace")
        self._enter = [need("nsenter"), "-t", str(keeper.pid), "-U", "-m", "--preserve-credentials"]
        self._inside = folder
        self.folder = Path(f"/proc/{keeper.pid}/root{folder}")
        (self.folder / "root").mkdir()

    def serve(self, state_dir):
        places = ["--root-dir", self._inside / "root", "--state-dir", self._inside / state_dir]
        return running([*self._enter, BIN / "ganymede", "serve", "--port", "0", *places])

    def fill(self):
        with open(self.folder / "filler", "ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(2**16))


@pytest.mark.parametrize("then", ["kill", "stop and rename", "wait"])
@pytest.mark.parametrize("store_is", ["on that disk", "elsewhere"])
def test_typing_on_a_full_disk_is_kept_and_saved_when_there_is_room(stack, tmp_path, store_is, then):
    disk, name = SmallDisk(stack, tmp_path / "small"), "a.ipynb"
    state_dir, root = "state" if store_is == "on that disk" else tmp_path / "state", disk.folder / "root"
    write_notebook(root / name, {"a": "A", "large": "x" * 3 * 2**20})
    with disk.serve(state_dir) as (process, url), Client(url) as client:
        room = RoomClient(client, name)
        room.type("a", " before")
        room.save()
        disk.fill()
        room.type("a", " typed" + "." * 2_000_000)
        assert "No space left" in room.save()["message"]
        disk.fill()  # Whatever filled it takes any space that comes free.
        room.type("a", " last")
        assert room.save()["message"].endswith("No space left on device")
        if then == "kill":
            process.kill()
        elif then == "wait":
            (disk.folder / "filler").unlink()
            eventually(lambda: "last" in sources_in(root / name)[0])
    if then == "stop and rename":
        (root / name).rename(root / (name := "b.ipynb"))
    (disk.folder / "filler").unlink(missing_ok=True)
    with disk.serve(state_dir):
        eventually(lambda: sources_in(root / name)[0].replace(".", "").startswith("A before typed last"))
    assert os.listdir(root) == [name]


def test_an_edit_that_can_be_neither_saved_nor_stored_is_said_to_be_at_risk(stack, tmp_path):
    disk = SmallDisk(stack, tmp_path / "small")
    write_notebook(disk.folder / "root/a.ipynb", {"a": "A"})
    with disk.serve("state") as (_, url), Client(url) as client:
        client.json("GET", "api/cells/a.ipynb")
        disk.fill()
        added = client.json("POST", "api/cells/a.ipynb", {"source": "x" * 6 * 2**20})
        assert added["save_error"].endswith("will be lost if the server stops.")
        (disk.folder / "filler").unlink()
        eventually(lambda: len(sources_in(disk.folder / "root/a.ipynb")) == 2)


def test_an_id_outlasts_renames_and_restarts(start, root):
    client = start()
    room = RoomClient(client, "a.ipynb")
    (root / "sub").mkdir()
    client.json("PATCH", "api/contents/a.ipynb", {"path": "sub/b.ipynb"})
    client.json("PATCH", "api/contents/sub", {"path": "other"})
    client.server.stop()
    (root / "other/b.ipynb").rename(root / "c.ipynb")
    write_notebook(root / "a.ipynb", {"a": "new"})
    room.go_offline()
    room.type("a", " offline")
    room.connect(client := start())
    room.save()
    assert (RoomClient(client, "c.ipynb").id, room.state["path"]) == (room.id, "c.ipynb")
    assert [sources_in(root / name)[0] for name in ("a.ipynb", "c.ipynb")] == ["new", "A offline"]


def test_everything_is_found_when_root_and_state_dir_move_together(serve, start, root, tmp_path_factory):
    room = stop_with_an_unsaved_edit(start(), root)
    moved = shutil.copytree(root.parent, tmp_path_factory.mktemp("container") / "new")
    client = serve(root_dir=moved / "root", state_dir=moved / "state")
    eventually(lambda: sources_in(moved / "root/a.ipynb") == ["A unsaved", "B"])
    assert RoomClient(client, "a.ipynb").id == room.id


def flip_a_bit_in_entry(path, number):
    with closing(sqlite3.connect(path)) as db, db:
        query = "SELECT number, data FROM entries ORDER BY number"
        found, data = db.execute(query).fetchall()[number]
        flipped = bytes([*data[:5], data[5] ^ 4, *data[6:]])
        db.execute("UPDATE entries SET data = ? WHERE number = ?", (flipped, found))


DAMAGE = {
    "a bit in the standing": lambda path: flip_a_bit_in_entry(path, 0),
    "a bit in the first entry": lambda path: flip_a_bit_in_entry(path, 1),
    "a bit in the last entry": lambda path: flip_a_bit_in_entry(path, -1),
    "its header": lambda path: path.write_bytes(b"x" + path.read_bytes()[1:]),
    "its schema": lambda path: path.write_bytes(path.read_bytes().replace(b"is_unsaved", b"is_unsavee")),
    "its end": lambda path: os.truncate(path, 10_000),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_set_aside_and_the_file_opens(start, root, damage, caplog):
    client = start()
    old = RoomClient(client, "a.ipynb")
    old.type("a", " saved")
    client.server.stop()
    DAMAGE[damage](database(root.parent))
    room = RoomClient(client := start(), "a.ipynb")
    assert (room.sources(), "damaged" in caplog.text) == (["A saved", "B"], True)
    room.type("b", " again")
    room.save()
    old.connect(client)
    assert old.sources() == room.sources() == sources_in(root / "a.ipynb") == ["A saved", "B again"]


def test_a_bit_flipped_anywhere_in_the_store_never_keeps_the_file_shut(start, root):
    stop_with_an_unsaved_edit(start(), root)
    path, before = database(root.parent), (root / "a.ipynb").read_bytes()
    data = path.read_bytes()
    used = [place for place, byte in enumerate(data) if byte]
    for place in used[:: len(used) // 60]:
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        (root / "a.ipynb").write_bytes(before)
        client = start()
        assert RoomClient(client, "a.ipynb").sources() in (["A", "B"], ["A unsaved", "B"]), place
        client.server.stop()


@pytest.mark.parametrize("store", ["lost", "unusable", "newer"])
def test_a_client_is_merged_without_the_store(start, root, store, caplog):
    client = start()
    room = RoomClient(client, "a.ipynb")
    room.type("a", " saved")
    room.save()
    client.server.stop()
    if store == "newer":
        with closing(sqlite3.connect(database(root.parent))) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        shutil.rmtree(root.with_name("state"))
    if store == "unusable":
        root.with_name("state").touch()
    room.go_offline()
    room.type("a", " offline")
    room.connect(start())
    room.type("b", " online")
    room.save()
    assert room.sources() == sources_in(root / "a.ipynb") == ["A saved offline", "B online"]
    assert (os.listdir(root), "the store fails" in caplog.text) == (["a.ipynb"], store != "lost")


def test_what_killed_servers_leave_is_cleared_and_a_live_ones_is_not(stack, root):
    def upload(client, name, chunk):
        body = {
            "type": "file",
            "format": "base64",
            "chunk": chunk,
            "content": base64.b64encode(b"x").decode(),
        }
        client.json("PUT", f"api/contents/{name}", body)

    state = root.with_name("state")
    live, killed = Daemon(stack, root, state), Daemon(stack, root, state)
    upload(live.client, "live.bin", 1)
    for _ in range(3):
        upload(killed.client, "killed.bin", 1)
        RoomClient(killed.client, "a.ipynb").save()
        killed.client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "sqlite"})
        eventually(lambda: list(state.glob("stores/*/*.lock")))
        killed.kill()
        killed.start()
    killed.client.json("GET", "api/contents")
    killed.client.json("GET", "api/runs")
    upload(live.client, "live.bin", -1)
    assert (sorted(os.listdir(root)), list(state.rglob("*.lock"))) == (["a.ipynb", "live.bin"], [])


def test_a_state_dir_of_release_0_1_0_opens_whole(serve, tmp_path):
    """That release made it for /srv/example/root, so whatever spells the root is redone for this one."""
    shutil.copytree(TESTS / "fixtures/release-0.1.0", tmp_path, dirs_exist_ok=True)
    root, state = tmp_path / "root", tmp_path / "state"

    def key(text):
        return hashlib.sha256(text.encode()).hexdigest()

    for room in ("notebook:{}/sub/unsaved.ipynb", "notebook:{}/saved.ipynb", "text:{}/notes.txt"):
        (stored,) = state.glob(f"rooms/{key(room.format('/srv/example/root'))}.*")
        stored.rename(stored.with_stem(key(room.format(root))))
    (workspaces,) = state.glob("lab/1/workspaces/*")
    workspaces.rename(workspaces.with_name(key(str(root))[:16]))
    with closing(sqlite3.connect(state / "runs/ledger.sqlite3")) as db, db:
        db.execute("UPDATE runs SET location = replace(location, '/srv/example/root', ?)", (str(root),))
    (state / "rooms/of-another-root.unsaved").write_bytes(
        stored.with_stem(key(room.format(root))).read_bytes()
    )

    client = serve(root_dir=root, state_dir=state, lab=True)
    eventually(lambda: sources_in(root / "sub/unsaved.ipynb") == ["A unsaved", "B"])
    eventually(lambda: (root / "notes.txt").read_text() == "one\ntwo\n")
    (run,) = client.json("GET", "api/runs")["runs"]
    assert (run["path"], run["status"], run["params"]) == ("saved.ipynb", "ok", {"n": 1})
    assert "42" in client.get(f"api/runs/{run['id']}/notebook").text
    theme = client.json("GET", "lab/api/settings/@jupyterlab/apputils-extension:themes")
    assert (theme["settings"], theme["raw"][:7]) == ({"theme": "JupyterLab Dark"}, "// mine")
    assert client.json("GET", "lab/api/workspaces/default")["data"] == {"open": "saved.ipynb"}

    tab = RoomClient(client, "saved.ipynb")  # As a tab that stayed open through the upgrade.
    assert tab.id == "json:notebook:c2F2ZWQuaXB5bmI"
    with tab.editing():
        tab.doc.apply_update((tmp_path / "offline-client.yjs").read_bytes())
    tab.save()
    assert tab.sources() == sources_in(root / "saved.ipynb") == ["select 6 * 7 -- online offline"]
    assert (os.listdir(state / "rooms"), list(root.rglob("*conflict*"))) == (["of-another-root.unsaved"], [])


LARGE = "x" * 5_000_000


def entry_files(root):
    return list(root.parent.glob("state/stores/*/*.entry"))


def test_a_large_room_is_stored_in_a_file_and_survives_a_kill(stack, root):
    write_notebook(root / "a.ipynb", {"a": "A", "b": LARGE})
    server = Daemon(stack, root, root.with_name("state"))
    room = RoomClient(server.client, "a.ipynb")
    server.client.json("POST", "api/cells/a.ipynb?save_if_large=0", {"source": "stored"})
    server.kill()
    (entry,) = entry_files(root)
    assert database(root.parent).stat().st_size < len(LARGE) < entry.stat().st_size
    assert entry.stat().st_mode & 0o077 == 0
    entry.with_name("left.0.entry").touch()
    room.socket = None
    room.type("a", " offline")
    server.start()
    room.connect(server.client)
    room.save()
    assert sources_in(root / "a.ipynb") == room.sources() == ["A offline", LARGE, "stored"]
    assert entry_files(root) == [entry]
    server.client.json("DELETE", "api/contents/a.ipynb")
    assert entry_files(root) == []


@pytest.mark.parametrize("damage", [Path.unlink, lambda entry: os.truncate(entry, 1000)])
def test_a_large_rooms_file_opens_though_its_entry_is_damaged(start, root, damage, caplog):
    write_notebook(root / "a.ipynb", {"a": LARGE})
    RoomClient(client := start(), "a.ipynb").type("a", "!")
    client.server.stop()
    damage(*entry_files(root))
    assert RoomClient(start(), "a.ipynb").sources() == [LARGE + "!"]
    assert "set aside" in caplog.text
