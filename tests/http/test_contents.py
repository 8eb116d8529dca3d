import base64
import hashlib
import json
import os
import resource
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
import nbformat
import pytest
from nbformat.sign import NotebookNotary
from support.client import Client, eventually
from support.notebooks import RoomClient, code_cell, notebook, write_notebook
from support.programs import daemon

from ganymede.storage.os_disk import OsDisk

HTML_OUTPUT = {"output_type": "display_data", "data": {"text/html": "<b>é\n</b>"}, "metadata": {}}


def text(content):
    return {"type": "file", "format": "text", "content": content}


def names(client, folder=""):
    return [model["name"] for model in client.json("GET", f"api/contents/{folder}")["content"]]


def test_create_copy_rename_and_list(client, tmp_path):
    bodies = [
        {"type": "notebook"},
        {"ext": ".ipynb"},
        {"ext": "py"},
        {"type": "directory"},
        {"type": "directory"},
    ]
    made = [client.json("POST", "api/contents", body, status=201)["path"] for body in bodies]
    assert made == [
        "Untitled.ipynb",
        "Untitled1.ipynb",
        "untitled.py",
        "Untitled Folder",
        "Untitled Folder 1",
    ]
    nbformat.validate(nbformat.read(tmp_path / made[0], 4))
    assert client.json("POST", "api/contents", {"copy_from": "untitled.py"})["path"] == "untitled-Copy1.py"
    client.json("PATCH", "api/contents/untitled.py", {"path": "Untitled.ipynb"}, status=409)
    moved = client.patch("api/contents/untitled.py", json={"path": "Untitled Folder/a #%é.py"})
    assert moved.headers["location"] == "/api/contents/Untitled%20Folder/a%20%23%25%C3%A9.py"
    assert client.json("POST", "api/contents", {"copy_from": "Untitled Folder"})["type"] == "directory"
    (tmp_path / "Untitled Folder-Copy1/.hidden").touch()
    assert names(client, "Untitled Folder-Copy1") == ["a #%é.py"]


def test_a_files_model(client, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\xff\r\n")
    model = client.json("GET", "api/contents/a.bin?hash=1&contentProviderId=undefined")
    assert (model["format"], model["content"], model["size"]) == ("base64", "/w0K", 3)
    assert model["hash"] == hashlib.sha256(b"\xff\r\n").hexdigest()
    assert client.json("GET", "api/contents/a.bin?content=0")["content"] is None
    assert "not UTF-8" in client.json("GET", "api/contents/a.bin?format=text", status=400)["message"]
    client.json("PUT", "api/contents/a.bin", text("é\r\n"), status=200)
    assert client.json("GET", "api/contents/a.bin")["content"] == "é\r\n"


def test_a_save_writes_nbformats_bytes_and_keeps_mode_and_link(client, tmp_path):
    content = notebook([code_cell("a", "1\n2", outputs=[HTML_OUTPUT], metadata={"trusted": True, "x": 2.0})])
    write_notebook(tmp_path / "real.ipynb").chmod(0o640)
    (tmp_path / "link.ipynb").symlink_to("real.ipynb")
    client.json("PUT", "api/contents/link.ipynb", {"type": "notebook", "content": content})
    assert (tmp_path / "real.ipynb").read_text() == nbformat.writes(nbformat.from_dict(content)) + "\n"
    assert stat.S_IMODE((tmp_path / "real.ipynb").stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link.ipynb", "real.ipynb"]


def test_trust_comes_from_the_notary_and_never_from_the_file(client, tmp_path):
    def is_trusted():
        return client.json("GET", "api/contents/a.ipynb")["content"]["cells"][0]["metadata"]["trusted"]

    content = notebook([code_cell("a", "", outputs=[HTML_OUTPUT], metadata={"trusted": True})])
    (tmp_path / "a.ipynb").write_text(json.dumps(content))
    assert not is_trusted()
    client.json("PUT", "api/contents/a.ipynb", {"type": "notebook", "content": content})
    assert is_trusted()
    with NotebookNotary(data_dir=os.environ["JUPYTER_DATA_DIR"]) as notary:
        assert notary.check_signature(nbformat.read(tmp_path / "a.ipynb", 4))
    write_notebook(tmp_path / "a.ipynb", [code_cell("a", "changed", outputs=[HTML_OUTPUT])])
    assert not is_trusted()
    client.json("POST", "api/contents/a.ipynb/trust", status=201)
    assert is_trusted()


def test_a_checkpoint_follows_its_file(client, tmp_path):
    client.json("PUT", "api/contents/a.txt", text("one"), status=201)
    assert client.json("GET", "api/contents/a.txt/checkpoints") == []
    checkpoint = client.json("POST", "api/contents/a.txt/checkpoints", status=201)
    client.json("PUT", "api/contents/a.txt", text("two"))
    client.json("PATCH", "api/contents/a.txt", {"path": "b.txt"})
    assert client.json("GET", "api/contents/b.txt/checkpoints") == [checkpoint]
    client.json("POST", "api/contents/b.txt/checkpoints/checkpoint", status=204)
    assert (tmp_path / "b.txt").read_text() == "one"
    client.json("DELETE", "api/contents/b.txt/checkpoints/checkpoint", status=204)
    client.json("POST", "api/contents/b.txt/checkpoints/checkpoint", status=404)


def test_a_read_only_folders_checkpoint_follows_a_root_that_moves_with_its_state(
    serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(OsDisk, "is_writable", lambda _, location: location.name != "fixed")
    (tmp_path / "old/root/fixed").mkdir(parents=True)
    (tmp_path / "old/root/fixed/a.txt").write_text("A")
    client = serve(root_dir=tmp_path / "old/root", state_dir=tmp_path / "old/state")
    checkpoint = client.json("POST", "api/contents/fixed/a.txt/checkpoints", status=201)
    client.server.stop()
    (tmp_path / "old").rename(tmp_path / "new")
    client = serve(root_dir=tmp_path / "new/root", state_dir=tmp_path / "new/state")
    assert [path.name for path in (tmp_path / "new/root/fixed").iterdir()] == ["a.txt"]
    assert client.json("GET", "api/contents/fixed/a.txt/checkpoints") == [checkpoint]


def test_a_folder_may_be_called_checkpoints(client, tmp_path):
    (tmp_path / "model/checkpoints").mkdir(parents=True)
    (tmp_path / "model/checkpoints/epoch-1").touch()
    assert names(client, "model/checkpoints") == ["epoch-1"]
    client.json("DELETE", "api/contents/model/checkpoints/epoch-1", status=204)


def test_a_chunked_upload_replaces_the_file_only_when_whole(client, tmp_path):
    def upload(chunk, data):
        body = {
            "type": "file",
            "format": "base64",
            "chunk": chunk,
            "content": base64.b64encode(data).decode(),
        }
        return client.put("api/contents/a.bin", json=body).status_code

    (tmp_path / "a.bin").write_bytes(b"old")
    assert [upload(-1, b"x"), upload(1, b"a"), upload(3, b"x")] == [409, 201, 409]
    assert [upload(-1, b"x"), upload(2, b"b")] == [409, 200]
    assert (tmp_path / "a.bin").read_bytes() == b"old"
    assert upload(-1, b"c") == 200
    assert ((tmp_path / "a.bin").read_bytes(), os.listdir(tmp_path)) == (b"abc", ["a.bin"])


def test_delete_goes_to_the_trash(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/a.txt").write_text("precious")
    with daemon(cwd=tmp_path) as (_, url), Client(url) as client:
        client.json("DELETE", "api/contents/folder", status=204)
        client.json("DELETE", "api/contents/folder", status=404)
        client.json("DELETE", "api/contents", status=400)
    assert Path(os.environ["XDG_DATA_HOME"], "Trash/files/folder/a.txt").read_text() == "precious"


def test_no_path_or_link_leaves_the_root(serve, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir()
    outside.mkdir()
    write_notebook(outside / "a.ipynb")
    (root / "in.txt").write_text("in")
    for name, target in {
        "out": outside,
        "a.ipynb": outside / "a.ipynb",
        ".ipynb_checkpoints": outside,
    }.items():
        (root / name).symlink_to(target)
    client = serve(root_dir=root)
    for path in ("out/a.ipynb", "a.ipynb", "%2e%2e/outside/a.ipynb", "..%2Foutside%2Fa.ipynb"):
        attempts = [
            client.get(f"api/contents/{path}"),
            client.get(f"files/{path}"),
            client.put(f"api/contents/{path}", json=text("x")),
            client.put(f"api/collaboration/session/{path}", json={"format": "json", "type": "notebook"}),
        ]
        assert {response.status_code for response in attempts} <= {400, 403}
    client.json("POST", "api/contents", {"copy_from": "a.ipynb"}, status=403)
    client.json("PATCH", "api/contents/in.txt", {"path": "out/in.txt"}, status=403)
    client.json("POST", "api/contents/in.txt/checkpoints", status=403)
    assert names(client) == ["in.txt"]
    client.json("DELETE", "api/contents/out", status=204)
    assert os.listdir(outside) == ["a.ipynb"]


def test_served_files_are_sandboxed(client, tmp_path):
    (tmp_path / "é.html").write_text("<script></script>")
    assert client.get("files/é.html").headers["content-security-policy"] == "sandbox allow-scripts"
    response = client.get("files/é.html", params={"token": client.token, "download": 1})
    assert response.headers["content-security-policy"] == "sandbox"
    assert response.headers["content-disposition"].startswith("attachment")


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "pipe", None, 400),
        ("GET", "x" * 300, None, 400),
        ("GET", "a%00", None, 400),
        ("GET", "?type=file", None, 400),
        ("GET", "?content=yes", None, 400),
        ("PUT", "no/folder.txt", text(""), 404),
        ("PUT", ".hidden", text(""), 400),
        ("PUT", "a.txt", {"type": "file", "format": "base64", "content": "!"}, 400),
        ("PUT", "a.ipynb", {"type": "notebook", "content": {"cells": 1, "nbformat": 4}}, 400),
        ("PUT", "a.ipynb", {"type": "notebook", "content": notebook([1])}, 400),
        ("POST", "", {"ext": "/../x"}, 400),
        ("PATCH", "nothing", {"path": "b"}, 404),
    ],
    ids=range(12),
)
def test_bad_requests_change_nothing(client, tmp_path, method, path, body, status):
    os.mkfifo(tmp_path / "pipe")
    assert client.json(method, f"api/contents/{path}", body, status=status)["message"]
    assert os.listdir(tmp_path) == ["pipe"]


def test_a_server_killed_amid_saves_leaves_a_whole_file(tmp_path):
    versions = [letter * 20_000_000 for letter in "ab"]
    (tmp_path / "big.txt").write_text(versions[0])
    for _ in range(3):
        with daemon(cwd=tmp_path) as (process, url), Client(url) as client, ThreadPoolExecutor() as pool:

            def save_for_ever():
                while True:
                    for version in reversed(versions):
                        client.put("api/contents/big.txt", json=text(version))

            drafts = set(tmp_path.glob(".~*"))
            saving = pool.submit(save_for_ever)
            eventually(lambda: set(tmp_path.glob(".~*")) - drafts)  # noqa: B023
            process.kill()
            assert isinstance(saving.exception(), httpx.TransportError)
        assert (tmp_path / "big.txt").read_text() in versions


def test_a_save_that_does_not_fit_names_the_cause_and_loses_nothing(tmp_path):
    before = write_notebook(tmp_path / "a.ipynb", {"a": "old"}).read_bytes()
    with daemon(cwd=tmp_path) as (process, url), Client(url) as client:
        room = RoomClient(client, "a.ipynb")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        too_big = {"type": "notebook", "content": notebook({"a": "x" * 200_000})}
        assert "File too large" in client.json("PUT", "api/contents/a.ipynb", too_big, status=507)["message"]
        room.type("a", "y" * 200_000)
        assert "File too large" in room.save()["message"]
        assert ((tmp_path / "a.ipynb").read_bytes(), os.listdir(tmp_path)) == (before, ["a.ipynb"])
        assert client.json("GET", "api/contents/a.ipynb")["content"]["cells"][0]["source"].endswith("yyy")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert room.save()["status"] == "success"


def test_a_full_disk_is_named(client, monkeypatch):
    def fill(descriptor):
        with open("/dev/full", "wb", buffering=0) as full:
            full.write(b"x")

    monkeypatch.setattr(os, "fsync", fill)
    assert "No space left" in client.json("PUT", "api/contents/a.txt", text("x"), status=507)["message"]


def test_a_stalled_disk_does_not_stall_the_relay(client, monkeypatch):
    stalled, resume = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (stalled.set(), resume.wait()))
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(client.put, "api/contents/a.txt", json=text("x"))
        try:
            assert stalled.wait(30)
            assert client.kernel().run("1")
        finally:
            resume.set()
        assert saving.result().status_code == 201


def test_paths_in_a_traceback_resolve_to_served_files_or_are_left_to_the_kernel(client, tmp_path):
    def resolved(path, kernel="&kernel=any"):
        answer = client.json("GET", f"api/resolvePath?path={quote(str(path))}{kernel}")
        return [(place["scope"], place["path"]) for place in answer["resolved"]]

    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/tool.py").touch()
    (tmp_path / ".hidden.py").touch()
    assert resolved(tmp_path / "lib/tool.py") == resolved("./lib/tool.py") == [("server", "lib/tool.py")]
    for path in (json.__file__, "/no/such/file.py", tmp_path / ".hidden.py", "lib/absent.py"):
        assert resolved(path) == [("kernel", str(path))]
        assert resolved(path, kernel="") == []
    assert resolved("/") == resolved("..") == resolved("a\0b") == []
    assert "path" in client.json("GET", "api/resolvePath", status=400)["message"]
