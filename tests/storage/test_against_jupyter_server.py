"""The same operations on the same arrangements of links, permissions and mounts, here and on jupyter_server.

Both servers run without root's right to ignore permissions, in a mount namespace of their own.
"""

import os
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.client import Client
from support.gateways import free_port, serving
from support.notebooks import RoomClient
from support.programs import BIN, missing, need, run, running

# Each makes d/a.txt, or changes it. The folder `to` is where it is copied and moved to.
ARRANGEMENTS = {
    "plain": "",
    "private": "chmod 600 d/a.txt",
    "a program": "chmod 751 d/a.txt",
    "an ACL and an attribute": "chmod 600 d/a.txt; setfacl -m u:1234:rw d/a.txt; note d/a.txt",
    "a folder whose ACL the file lacks": "chmod 640 d/a.txt; setfacl -d -m u:1234:rwx d",
    "a second hard link": "ln d/a.txt b.txt",
    "a link": "mv d/a.txt real.txt; ln -s ../real.txt d/a.txt",
    "a linked folder": "mv d real; ln -s real d",
    "read-only": "chmod 444 d/a.txt",
    "a read-only folder": "chmod 555 d",
    "a folder that cannot be listed": "chmod 300 d",
    "another's": "chown 1234:1234 d/a.txt; chmod 666 d/a.txt",
    "another's, shared by an ACL": "chmod 640 d/a.txt; setfacl -m u:0:rw d/a.txt; chown 1234:1234 d/a.txt",
    "another's, in a sticky folder": "chmod 1777 d; chmod 666 d/a.txt; chown -R 1234:1234 d",
    "of another group": "chgrp 1234 d/a.txt; chmod 640 d/a.txt",
    "another file system": "mount -t tmpfs -o mode=755 none d; echo old > d/a.txt; chmod 640 d/a.txt",
    "to another file system": "mount -t tmpfs -o mode=755 none to; setfacl -m u:1234:r,o::- d/a.txt",
    "a mounted file": "echo old > real.txt; mount --bind real.txt d/a.txt",
    "a read-only mount": "mount --bind -o ro d d",
}
NOTE = """note() { python3 -c "import os; os.setxattr('$1', 'user.note', b'kept')"; }"""


def text(content, **more):
    return {"type": "file", "format": "text", "content": content} | more


def save(client, top):
    return client.put(f"api/contents/{top}/d/a.txt", json=text("new"))


def upload(client, top):
    client.put(f"api/contents/{top}/d/a.txt", json=text("ne", chunk=1))
    return client.put(f"api/contents/{top}/d/a.txt", json=text("w", chunk=-1))


def type_in_a_room(client, top):
    if not client.is_ours:
        return client.put(f"api/contents/{top}/d/a.txt", json=text("old\none two"))
    room = RoomClient(client, f"{top}/d/a.txt", "text:file")
    for word in ("one", " two"):
        with room.editing():
            room.text += word
        answer = room.save()
    room.go_offline()
    return answer["status"] == "success"


def go_back_to_a_checkpoint(client, top):
    route = f"api/contents/{top}/d/a.txt/checkpoints"
    return (
        client.post(route).is_success and save(client, top).is_success and client.post(f"{route}/checkpoint")
    )


def copy(client, top):
    return client.post(f"api/contents/{top}/to", json={"copy_from": f"{top}/d/a.txt"})


def copy_the_folder(client, top):
    return client.post(f"api/contents/{top}/to", json={"copy_from": f"{top}/d"})


def move(client, top):
    return client.patch(f"api/contents/{top}/d/a.txt", json={"path": f"{top}/to/a.txt"})


def move_the_folder(client, top):
    return client.patch(f"api/contents/{top}/d", json={"path": f"{top}/to/d"})


def delete(client, top):
    return client.delete(f"api/contents/{top}/d/a.txt")


OPERATIONS = [
    *(save, upload, type_in_a_room, go_back_to_a_checkpoint),
    *(copy, copy_the_folder, move, move_the_folder, delete),
]


class Pair:
    def __init__(self, stack, folder):
        need("setfacl")
        command = [need("unshare"), "-m", "sh", "-c", "echo ready && exec cat"]
        keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if keeper.stdout.readline() != b"ready\n":
            missing("Root's leave to mount and to give files away")
        self._enter, self._folder, self._pid = (
            [need("nsenter"), "-t", str(keeper.pid), "-m"],
            folder,
            keeper.pid,
        )
        as_a_user = [*self._enter, need("setpriv"), "--inh-caps=-all", "--bounding-set=-all"]
        env, port = {"PATH": os.environ["PATH"], "HOME": str(folder), "JUPYTER_TOKEN": "secret"}, free_port()
        for side in ("ours", "theirs"):
            (folder / side).mkdir()
        ours = [BIN / "ganymede", "serve", "--port", "0", "--root-dir", folder / "ours"]
        theirs = [
            BIN / "jupyter-server",
            "--ip=127.0.0.1",
            f"--port={port}",
            "--allow-root",
            folder / "theirs",
        ]
        urls = {
            "ours": stack.enter_context(running([*as_a_user, *ours], env=env))[1],
            "theirs": stack.enter_context(serving([*as_a_user, *theirs], f"http://127.0.0.1:{port}", env=env))
            + "/?token=secret",
        }
        self.clients = {side: stack.enter_context(Client(url)) for side, url in urls.items()}
        for side, client in self.clients.items():
            client.is_ours = side == "ours"

    def carry_out(self, side, top, arrangement, operation):
        """Whether it worked, and the files before and after."""
        script = f"{NOTE}; umask 022; mkdir -p $0/d $0/to; cd $0; echo old > d/a.txt; {arrangement}"
        run(*self._enter, "sh", "-ec", script, self._folder / side / top)
        seen = Path(f"/proc/{self._pid}/root{self._folder}", side, top)
        before, answer = files_in(seen), operation(self.clients[side], top)
        return getattr(answer, "is_success", answer), before, files_in(seen)


def files_in(top):
    found = {}
    for path in top.rglob("*"):
        if ".Trash" not in str(path):
            status = path.lstat()
            found[path.relative_to(top).as_posix()] = {
                "link": path.is_symlink() and os.readlink(path),
                "content": path.is_file() and path.read_text(),
                "links": path.is_file() and status.st_nlink,
                "mode": stat.filemode(status.st_mode),
                "owner": (status.st_uid, status.st_gid),
                "attributes": {name: os.getxattr(path, name) for name in os.listxattr(path)}
                if path.exists()
                else {},
            }
    return found


def without_checkpoints(files):
    return {name: file for name, file in files.items() if ".ipynb_checkpoints" not in name}


def readers(file):
    """Besides its owner."""
    group = file["owner"][1] if file["mode"][4] == "r" else None
    found = {group, file["attributes"].get("system.posix_acl_access")} - {None}
    return {"everyone"} if file["mode"][7] == "r" else found


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ExitStack() as stack:
        yield Pair(stack, tmp_path_factory.mktemp("pair"))


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.__name__)
@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_the_files_end_up_the_same(pair, name, operation):
    top = f"{list(ARRANGEMENTS).index(name)}-{operation.__name__}"
    worked, before, after = pair.carry_out("ours", top, ARRANGEMENTS[name], operation)
    worked_there, _, after_there = pair.carry_out("theirs", top, ARRANGEMENTS[name], operation)
    ours, theirs = without_checkpoints(after), without_checkpoints(after_there)
    assert worked or not worked_there
    if not worked:
        assert ours == before
    elif operation in (copy, copy_the_folder):
        # jupyter_server lets everyone read a copy, follows links, and cannot copy a read-only file.
        (made,) = (file for path, file in ours.items() if path.startswith("to/") and path.endswith("a.txt"))
        assert (made["content"], {path: ours[path] for path in before}) == ("old\n", before)
        assert not worked_there or ours.keys() == theirs.keys()
    elif (name, operation) == ("a linked folder", move_the_folder):
        assert (ours.pop("to/d")["link"], theirs.pop("to/d")["link"]) == (
            "../real",
            "real",
        )  # Theirs is broken.
        assert ours == theirs
    elif operation is go_back_to_a_checkpoint:
        assert ours == before  # jupyter_server gives the file any ACL that its checkpoint inherited.
    elif worked_there:
        assert ours == theirs

    original = before.get("real.txt") or before.get("real/a.txt") or before["d/a.txt"]
    for path, file in after.items():
        if path not in before and file["content"] and not file["link"] and readers(original) != {"everyone"}:
            assert readers(file) <= readers(original), path
