"""A fault ends nothing but what it is in, and mail is only data."""

import functools
import socket
import types

import attrs
import pytest
import trio
from pycrdt import Doc, Text
from support.client import eventually, result
from support.notebooks import RoomClient, cells_in, sources_in, text_of, write_notebook
from websockets.exceptions import ConnectionClosed

from ganymede.actors.notebook_runs import handle as notebook_runs
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.http.transport.port import Port
from ganymede.notebooks.crdt import shared_notebook
from ganymede.sim.campaign import run_seeds


def panic(*_):
    """A real one: pycrdt's Rust cannot delete what is not there."""
    text = Doc().get("text", type=Text)
    text += "é"
    del text[1:9]


def test_that_is_a_panic_and_no_exception():
    with pytest.raises(BaseException) as raised:
        panic()
    assert (type(raised.value).__name__, isinstance(raised.value, Exception)) == ("PanicException", False)


@pytest.mark.parametrize("store", ["works", "is unusable"])
def test_a_room_that_panics_harms_no_other_and_comes_back(serve, tmp_path, monkeypatch, manual_sync, store):
    if store == "is unusable":
        (tmp_path / ".state").touch()
    client = serve(state_dir=tmp_path / ".state")
    paths = [write_notebook(tmp_path / name, {"a": "A"}) for name in ("broken.ipynb", "other.ipynb")]
    broken, other, kernel = (
        RoomClient(client, "broken.ipynb"),
        RoomClient(client, "other.ipynb"),
        client.kernel(),
    )
    broken.type("a", " unsaved")
    insert = shared_notebook.SharedNotebook.insert
    with monkeypatch.context() as patch:
        patch.setattr(shared_notebook.SharedNotebook, "insert", lambda *given: (insert(*given), panic()))
        assert (
            "Panic"
            in client.json("POST", "api/cells/broken.ipynb", {"source": "half"}, status=500)["message"]
        )
    with pytest.raises(ConnectionClosed) as closed:
        broken.until(lambda: False)
    assert closed.value.rcvd.code == 1012

    other.type("a", " fine")
    assert (other.save()["status"], result(kernel.run("1"))) == ("success", "1")
    eventually(lambda: sources_in(paths[0]) == ["A unsaved"])
    broken.connect(client)
    broken.type("a", " again")
    broken.save()
    assert [sources_in(path) for path in paths] == [["A unsaved again"], ["A fine"]]


def test_a_cell_goes_on_through_a_panic_of_its_room(client, tmp_path, monkeypatch):
    path, set_count = (
        write_notebook(tmp_path / "a.ipynb", {"a": "A"}),
        shared_notebook.SharedNotebook.set_count,
    )
    calls = iter([panic])
    monkeypatch.setattr(shared_notebook.SharedNotebook, "set_count", lambda *a: next(calls, set_count)(*a))
    assert client.run_cells(client.start(), "a.ipynb", ["a"])["status"] == "ok"
    assert (text_of(cells_in(path)["a"]), cells_in(path)["a"]["execution_count"], list(calls)) == ("A", 1, [])


def test_a_listener_that_fails_goes_on_and_keeps_its_connections(serve, monkeypatch, caplog):
    accept, faults = Port.accept, []

    async def accept_or_fail(listener):
        stream = await accept(listener)
        if faults:
            await stream.aclose()
            faults.pop()()
        return stream

    monkeypatch.setattr(Port, "accept", accept_or_fail)
    client = serve()
    kernel = client.kernel()
    faults.append(panic)
    socket.create_connection(client.address).close()
    eventually(lambda: "The listener failed" in caplog.text)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(client.address) == 0

    eventually(is_listening)
    assert (result(kernel.run("1")), result(client.kernel().run("2"))) == ("1", "2")


def test_a_host_that_exits_in_a_callback_ends_only_that_kernel(client):
    healthy, doomed = client.kernel(), client.kernel()
    client.host.ignores = type("Exits", (), {"__contains__": lambda *_: exit(3)})()
    doomed.execute("1")
    doomed.until("dead")
    client.host.ignores = set()
    assert result(healthy.run("1")) == "1"


def functions_in(value):
    """A handle is an address, so what it holds is not looked into."""
    if isinstance(value, types.FunctionType | types.MethodType | functools.partial | types.CoroutineType):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            yield from functions_in(item)
    elif attrs.has(type(value)) and not (hasattr(value, "_mailbox") or isinstance(value, trio.Event)):
        for field in attrs.fields(type(value)):
            yield from functions_in(getattr(value, field.name))


def test_no_mail_carries_a_function(monkeypatch, client, tmp_path):
    kinds, carried, tell = set(), [], Mailbox.tell

    async def watch(mailbox, message):
        kinds.add(type(message))
        carried.extend((type(message), function) for function in functions_in(message))
        await tell(mailbox, message)

    monkeypatch.setattr(Mailbox, "tell", watch)
    for part in ("kernels", "documents"):
        assert {summary.broken_rule for summary in run_seeds(part, 15, {})} == {None}
    write_notebook(tmp_path / "a.ipynb", {"a": "A"})
    run_id = client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "fake"})["id"]
    eventually(lambda: client.json("GET", f"api/runs/{run_id}")["status"] == "ok")
    assert (carried, len(kinds) > 60, notebook_runs.Submit in kinds) == ([], True, True)
    assert list(functions_in(notebook_runs.Submit("", {"f": [panic]}, None, None))) == [panic]
