"""Files that a rename cannot replace, disks that lack something, and the trash."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support.programs import run

from ganymede.storage import contents, drafts, os_disk, rewrites, trees
from ganymede.storage.database import SqliteFile
from ganymede.storage.disk import Rename
from ganymede.storage.ledger import Ledger
from ganymede.storage.os_disk import OsDisk
from ganymede.storage.root import Root

OLD, NEW = b"old " * 2**19, b"NEW!" * 2**19 + b"longer"

# A real server, which dies at its Nth write into the file.
DIES = """
import os, sys, httpx, ganymede
from ganymede.storage import rewrites
pieces, writes = rewrites._pieces, iter(range(int(sys.argv[3])))
def fatal(file, *rest):
    for piece in pieces(file, *rest):
        if file.name.endswith('.new') and next(writes, None) is None:
            os.kill(os.getpid(), 9)
        yield piece
rewrites._pieces = fatal
url, _, query = ganymede.start(root_dir=sys.argv[1], state_dir=sys.argv[2]).url.partition('?')
body = {'type': 'file', 'format': 'text', 'content': 'NEW!' * 2**19 + 'longer'}
httpx.put(f'{url}api/contents/a.txt?{query}', json=body, trust_env=False)
"""


@pytest.fixture
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture
def root(tmp_path, state):
    return Root(tmp_path, disk := OsDisk(), rewrites.Rewrites(SqliteFile(state, tmp_path), disk, tmp_path))


@pytest.fixture
def linked(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(OLD)
    os.link(path, tmp_path / "b.txt")
    return path


def kept_in(state):
    return [path.read_bytes() for path in state.glob("stores/*/rewrites/**/*") if path.is_file()]


def die_amid_a_save(tmp_path, state, writes):
    assert subprocess.run([sys.executable, "-c", DIES, tmp_path, state, str(writes)]).returncode == -9


@pytest.mark.parametrize("writes", [0, 1])
def test_a_kill_amid_the_write_is_undone_by_the_next_server(serve, linked, tmp_path, state, writes):
    die_amid_a_save(tmp_path, state, writes)
    assert linked.read_bytes() == NEW[: writes * 2**20] + OLD[writes * 2**20 :]
    serve(state_dir=state)
    assert ((tmp_path / "b.txt").read_bytes() == OLD, kept_in(state)) == (True, [])


def test_a_file_that_was_changed_after_the_kill_is_left_and_its_old_version_kept(
    serve, linked, tmp_path, state, caplog
):
    die_amid_a_save(tmp_path, state, 1)
    linked.write_bytes(b"from an editor")
    serve(state_dir=state)
    assert (linked.read_bytes(), kept_in(state) == [OLD]) == (b"from an editor", True)
    assert "A save of a.txt was cut short" in caplog.text


def test_a_write_that_fails_is_undone_at_once(root, linked, state, monkeypatch):
    overwrite = rewrites._overwrite

    def fill_up(file, source):
        overwrite(file, source)
        if source.suffix == ".new":
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(rewrites, "_overwrite", fill_up)
    with pytest.raises(OSError, match="full"):
        drafts.write(root, linked, NEW)
    assert (linked.read_bytes() == OLD, kept_in(state)) == (True, [])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has leases")
def test_another_program_cannot_open_the_file_amid_the_write(root, linked, monkeypatch):
    overwrite, said = rewrites._overwrite, []
    probe = "import os, sys\ntry: os.open(sys.argv[1], os.O_NONBLOCK)\nexcept BlockingIOError: print('waits')"

    def look_first(file, source):
        said.append(run(sys.executable, "-c", probe, linked))
        overwrite(file, source)

    monkeypatch.setattr(rewrites, "_overwrite", look_first)
    drafts.write(root, linked, NEW)
    assert (said, linked.read_bytes() == NEW) == (["waits\n"], True)


def version_of(path):
    return drafts.Version(OsDisk().stamp(path), drafts.digest_of(path.read_bytes()))


@pytest.mark.parametrize("writer", ["in place", "renaming"])
@pytest.mark.parametrize("way", ["rewriting", "a disk that cannot swap"])
def test_an_outside_write_just_after_the_check_is_not_lost(root, linked, tmp_path, monkeypatch, way, writer):
    if way != "rewriting":
        (tmp_path / "b.txt").unlink()
        monkeypatch.setattr(os_disk, "_rename_with_flag", lambda *_: False)
    publish = drafts.Draft._replace_or_rewrite

    def overtaken(*arguments):
        (written := linked if writer == "in place" else tmp_path / "new").write_bytes(b"theirs")
        written.replace(linked)
        return publish(*arguments)

    with drafts.Draft(root, linked) as draft, monkeypatch.context() as patch:
        patch.setattr(drafts.Draft, "_replace_or_rewrite", overtaken)
        draft.append(b"ours")
        with pytest.raises(drafts.Overtaken):
            draft.publish_over(version_of(linked))
    assert linked.read_bytes() == b"theirs"
    with drafts.Draft(root, linked) as draft:
        draft.append(b"merged")
        assert draft.publish_over(version_of(linked)).identity == OsDisk().stamp(linked).identity
    assert (linked.read_bytes(), set(os.listdir(tmp_path)) - {"b.txt"}) == (b"merged", {"a.txt"})


@pytest.mark.parametrize("lacks", ["nothing", "flags", "flags and links"])
@pytest.mark.parametrize("kind", ["file", "directory"])
def test_creation_is_exclusive_even_if_a_name_seems_free(root, tmp_path, monkeypatch, kind, lacks):
    """Where case does not count, a name is taken that no listing shows."""

    def unsupported(*arguments, **options):
        raise OSError(errno.EPERM, "no links here")

    first = contents.create_untitled(root, None, "", kind, "")
    (precious := tmp_path / first / "inner" if kind == "directory" else tmp_path / first).write_text("kept")
    monkeypatch.setattr(OsDisk, "exists", lambda *_: False)
    if lacks != "nothing":
        monkeypatch.setattr(os_disk, "_rename_with_flag", lambda *_: False)
    if lacks == "flags and links":
        monkeypatch.setattr(os, "link", unsupported)
    made = {first, contents.create_untitled(root, None, "", kind, ""), contents.copy(root, first, "")}
    assert (precious.read_text(), set(os.listdir(tmp_path)), len(made)) == ("kept", made, 3)


def test_a_rename_to_another_case_replaces_only_a_name_that_is_not_listed(
    client, root, tmp_path, monkeypatch
):
    (tmp_path / "a.txt").write_text("kept")
    (tmp_path / "A.txt").symlink_to("a.txt")
    client.json("PATCH", "api/contents/A.txt", {"path": "a.txt"}, status=409)
    assert (tmp_path / "a.txt").read_text() == "kept"
    ways = []
    monkeypatch.setattr(
        OsDisk, "exists", lambda disk, path: os.path.exists(path.with_name(path.name.lower()))
    )
    monkeypatch.setattr(OsDisk, "rename", lambda disk, source, target, how: ways.append(how))
    contents.rename(root, "a.txt", "a.TXT")
    assert ways == [Rename.REPLACING]


@pytest.fixture
def elsewhere(tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("There is no second file system")
    yield (folder := Path(tempfile.mkdtemp(dir="/dev/shm")))
    shutil.rmtree(folder)


def test_what_is_written_amid_a_move_to_another_disk_stays(tmp_path, elsewhere, monkeypatch):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.txt").write_text("copied")
    remove = trees._remove_unchanged
    monkeypatch.setattr(
        trees, "_remove_unchanged", lambda all: ((tmp_path / "d/a.txt").write_text("later!!"), remove(all))
    )
    with pytest.raises(OSError, match="changed meanwhile"):
        trees.move(OsDisk(), tmp_path / "d", elsewhere / "d")
    assert [(top / "d/a.txt").read_text() for top in (tmp_path, elsewhere)] == ["later!!", "copied"]


def test_with_no_trash_a_file_goes_under_state_dir_for_thirty_days(serve, tmp_path, elsewhere, monkeypatch):
    def no_trash(path):
        raise OSError("There is no trash.")

    monkeypatch.setattr("send2trash.send2trash", no_trash)
    (elsewhere / "trash/1/2001-01-01-abc").mkdir(parents=True)
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.txt").write_text("precious")
    serve(state_dir=elsewhere).json("DELETE", "api/contents/d", status=204)
    (kept,) = (elsewhere / "trash/1").iterdir()
    assert ((kept / "d/a.txt").read_text(), (kept / ".was").read_text()) == ("precious", f"{tmp_path}/d\n")
    assert os.listdir(tmp_path) == []


def test_a_save_never_replaces_a_pipe(client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    client.json("PUT", "api/contents/pipe", {"type": "file", "format": "text", "content": ""}, status=400)
    assert (tmp_path / "pipe").is_fifo()


def test_where_there_is_a_full_sync_files_folders_and_databases_get_it(root, state, tmp_path, monkeypatch):
    synced, usual = [], fcntl.fcntl
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", -51, raising=False)
    monkeypatch.setattr(
        fcntl,
        "fcntl",
        lambda fd, what, *rest: synced.append(os.fstat(fd).st_ino) if what == -51 else usual(fd, what, *rest),
    )
    drafts.write(root, tmp_path / "a.txt", b"")
    assert synced == [(tmp_path / "a.txt").stat().st_ino, tmp_path.stat().st_ino]

    def pragmas(db):
        return [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("fullfsync", "checkpoint_fullfsync")]

    with closing(SqliteFile(state, tmp_path)) as store, Ledger(state, None)._open() as ledger:
        assert store.transact(pragmas) == pragmas(ledger) == [1, 1]


def test_a_file_that_appears_amid_an_upload_keeps_its_permissions(root, tmp_path):
    with drafts.Draft(root, path := tmp_path / "a.txt") as draft:
        draft.append(b"new")
        path.touch(0o600)
        draft.publish()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_save_holds_no_lease_while_it_waits_for_a_reader(root, linked, monkeypatch):
    """The reader, whose turn it is, would wait for that lease in order to open the file."""
    turn = rewrites.Rewrites.turn

    def open_first(*arguments):
        os.close(os.open(linked, os.O_RDONLY | os.O_NONBLOCK))
        return turn(*arguments)

    monkeypatch.setattr(rewrites.Rewrites, "turn", open_first)
    drafts.write(root, linked, b"new")
    assert linked.read_bytes() == b"new"
