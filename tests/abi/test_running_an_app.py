"""What an app needs besides kernels' messages, through the C functions and through the Python API alike."""

import errno
import os
import socket
import threading
from contextlib import suppress

import httpx
import psutil
import pytest
from support.client import Client, content_of, eventually, result
from support.hosts import CError, CServer, FakeHost, load_library
from support.notebooks import RoomClient, cells_in, code_cell, notebook, sources_in, text_of, write_notebook
from support.restoring import Worker

import ganymede
from ganymede.actors.notebook_runs import task
from ganymede.storage.room_file import RoomFile

REFUSED = (CError, ganymede.Refusal)


@pytest.fixture(params=[CServer, ganymede.start], ids=["through_c", "through_python"])
def start(request, stack, tmp_path):
    def start(**config):
        config = {"root_dir": tmp_path, "local_kernels": False, "testing": True} | config
        server = stack.enter_context(request.param(**config))
        client = stack.enter_context(Client(server.url))
        client.server, client.host, client.events = server, FakeHost(server), []
        server.register({"name": "fake"}, client.host)
        server.observe(client.events.append)
        return client

    return start


@pytest.fixture
def client(start):
    return start()


def events(client, kind):
    return [event for event in client.events if event["type"] == kind]


def listener_of(client):
    connections = psutil.Process().net_connections()
    (found,) = (c for c in connections if c.status == "LISTEN" and c.laddr.port == client.address[1])
    return found.fd


def test_the_library_and_the_package_have_one_version():
    assert load_library().ganymede_version().decode() == ganymede.__version__


# Suspend and resume


@pytest.mark.usefixtures("manual_sync")
def test_suspend_saves_the_typing_and_all_that_was_delivered(client, tmp_path):
    worker = Worker(client, tmp_path, "fake", cells={"a": "hang", "b": ""})
    worker.start("a")
    eventually(client.host.codes)
    RoomClient(client, "a.ipynb").type("b", "typed")
    for line in range(500):
        client.host.print(worker.id, client.host.received[-1], f"{line}\n")
    assert client.server.suspend(30)
    cells = cells_in(worker.file)
    assert (cells["b"]["source"], text_of(cells["a"]).split()) == ("typed", list(map(str, range(500))))


@pytest.mark.usefixtures("manual_sync")
def test_suspend_says_if_a_save_is_late_or_fails(client, tmp_path, monkeypatch):
    path, may_go_on, prepare = (
        write_notebook(tmp_path / "a.ipynb", {"a": ""}),
        threading.Event(),
        RoomFile.prepare,
    )
    room = RoomClient(client, "a.ipynb")
    room.type("a", "typed")
    monkeypatch.setattr(RoomFile, "prepare", lambda *given: may_go_on.wait() and prepare(*given))
    assert not client.server.suspend(0.01)
    may_go_on.set()
    eventually(lambda: sources_in(path) == ["typed"])
    room.type("a", " more")
    path.write_text("{")
    assert not client.server.suspend(30)


def test_suspend_records_a_notebook_run_so_far(client, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "RECORD_AFTER_SECS", 3600)
    write_notebook(tmp_path / "a.ipynb", {"a": "shown", "b": "hang"})
    run_id = client.json("POST", "api/runs", {"path": "a.ipynb", "kernel": "fake"})["id"]
    eventually(lambda: "hang" in client.host.codes())
    assert client.server.suspend(30)
    assert client.json("GET", f"api/runs/{run_id}/notebook")["cells"][0]["outputs"]


def test_nothing_is_launched_until_resume_however_the_calls_are_repeated(client):
    client.server.resume()
    for seconds in (0, 30, -1, float("inf"), float("nan")):
        client.server.suspend(seconds)
    assert client.server.suspend(30)
    kernel = client.attach(client.start())
    request = kernel.execute("held")
    assert client.server.suspend(30)
    assert client.host.calls == []
    client.server.suspend(0)
    client.server.resume()
    assert result(kernel.finish(request)) == "held"


def test_calls_that_wait_are_refused_in_a_callback_and_after_a_stop(client):
    server, outcomes = client.server, []

    def is_refused(call, *arguments):
        try:
            return call(*arguments) is False
        except REFUSED:
            return True

    def try_all(_=None):
        calls = [(server.suspend, 1), (server.resume,), (server.unregister, "fake")]
        outcomes.append([is_refused(*call) for call in calls])

    server.observe(try_all)
    client.start_ready()
    server.stop()
    try_all()
    assert (len(outcomes) > 3, all(map(all, outcomes))) == (True, True)


# The listener


@pytest.mark.parametrize("how", ["shut down", "aborts for ever", "closed, and its number reused"])
def test_a_defunct_listener_is_bound_again(client, stack, monkeypatch, tmp_path, how):
    kernel, descriptor, url = client.kernel(), listener_of(client), client.server.url
    if how == "shut down":
        with socket.socket(fileno=os.dup(descriptor)) as listener:
            listener.shutdown(socket.SHUT_RDWR)
    elif how == "aborts for ever":
        accept, defunct = socket.socket.accept, os.fstat(descriptor)

        def abort(listener):
            if os.path.samestat(os.fstat(listener.fileno()), defunct):
                raise OSError(errno.ECONNABORTED, "aborted")
            return accept(listener)

        monkeypatch.setattr(socket.socket, "accept", abort)
    else:
        other = stack.enter_context((tmp_path / "other").open("wb"))
        os.dup2(other.fileno(), descriptor)
        client.server.resume()
        assert os.write(descriptor, b"still open")
        os.close(descriptor)

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(client.base_url.join("api"), trust_env=False)

    eventually(answers)
    assert (result(kernel.run("1")), client.server.url, events(client, "warning")) == ("1", url, [])


def test_resume_returns_though_the_app_has_no_descriptor_to_spare(client, monkeypatch):
    def fail(_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as shortage:
        shortage.setattr(socket.socket, "accept", fail)
        client.server.resume()
    assert client.get("api").is_success


def take_port(client, stack):
    descriptor = listener_of(client)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), descriptor)
    stack.callback(os.close, descriptor)
    return stack.enter_context(socket.create_server(client.address))


def test_if_another_program_took_the_port_there_is_a_new_url(start, stack):
    client = start(mcp=True)
    kernel_id, before = client.start_ready(), client.server.url
    take_port(client, stack)
    client.server.resume()
    assert before != client.server.url == eventually(lambda: events(client, "url"))[0]["url"]
    with Client(client.server.url) as moved:
        assert result(moved.attach(kernel_id).run("1")) == "1"
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_kernelspecs"}}
        assert "fake" in moved.post("mcp", json=call, headers={"accept": "application/json"}).text
    client.server.stop()
    assert start().address == moved.address


def test_a_port_that_the_app_named_is_waited_for(start, stack):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = start(port=port)
    other_program = take_port(client, stack)
    with pytest.raises(REFUSED, match=f"port {port}.*in use"):
        client.server.resume()
    other_program.close()
    client.server.resume()
    assert result(client.kernel().run("1")) == "1"


# Observe


def test_an_observer_hears_of_a_kernels_life_and_its_notebook(client):
    session = client.open_session("a.ipynb")
    kernel_id = session["kernel"]["id"]
    client.wait_for(kernel_id, state="idle")
    client.json("PATCH", f"api/sessions/{session['id']}", {"path": "b.ipynb"})
    client.server.ended(kernel_id, "lost")
    client.wait_for(kernel_id, state="idle", run=2)
    client.server.stop()
    launch = ["starting", "awaiting_kernel_info", "idle"]
    life = events(client, "lifecycle")
    assert [event["state"] for event in life] == [*launch, "restarting", *launch, "stopping", "dead"]
    assert life[3].items() >= {"kernel_id": kernel_id, "reason": "lost", "path": "b.ipynb"}.items()
    assert events(client, "notebook") == [
        {"type": "notebook", "kernel_id": kernel_id, "previous_path": "a.ipynb", "path": "b.ipynb"}
    ]


def test_warnings_go_to_their_own_servers_observer_in_place_of_stderr(start, capfd, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])
    quiet, observed, unobserved = start(), start(default_kernel="first"), start(default_kernel="second")
    unobserved.server.observe(None)
    for client in (observed, unobserved):
        client.get("api/kernelspecs")
    (warning,) = eventually(lambda: observed.events)
    stderr = capfd.readouterr().err
    assert (warning["type"], "'first'" in warning["message"]) == ("warning", True)
    assert ("'first'" in stderr, "'second'" in stderr, quiet.events, unobserved.events) == (
        False,
        True,
        [],
        [],
    )


def test_the_first_observer_hears_of_what_went_wrong_as_the_server_started(start, tmp_path):
    first = start(state_dir=tmp_path / ".state")
    first.open_session("a.ipynb")
    first.server.suspend(30)
    first.server.stop()
    next(tmp_path.rglob("store.sqlite3")).write_bytes(b"damage" * 1000)
    second = start(state_dir=tmp_path / ".state")
    assert "store is damaged" in eventually(lambda: second.events)[0]["message"]


# Unregister, log and logos


def test_unregister_ends_its_kernels_and_keeps_their_plans(start, tmp_path):
    client = start(shutdown_grace_secs=0.05)
    client.server.register({"name": "other"}, other := FakeHost(client.server))
    worker, untouched = Worker(client, tmp_path, "fake"), client.kernel("other")
    worker.do("x = 1")
    client.host.ignores.add("shutdown_request")
    client.server.suspend(30)
    client.server.unregister("Fake")
    client.server.resume()
    assert client.host.names()[-3:] == ["shutdown_request", "stop", "release"]
    assert list(client.json("GET", "api/kernelspecs")["kernelspecs"]) == ["other"]
    assert (result(untouched.run("1")), "release" in other.names()) == ("1", False)
    with pytest.raises(REFUSED, match="fake"):
        client.server.unregister("fake")
    client.server.register({"name": "fake"}, FakeHost(client.server))
    assert worker.join(client).sources() == ["x = 1"]
    client.server.stop()
    assert client.host.names().count("release") == 1


def test_a_crash_shows_the_last_lines_that_were_logged(client):
    kernel = client.kernel()
    request = kernel.execute("hang")
    eventually(client.host.codes)
    client.server.log("no such kernel", "stderr", "ignored")
    client.server.log(kernel.id, "stdout", "chatter")
    client.server.log(client.host.launches[0]["run_id"], "stderr", "out of memory\nin café.js")
    client.server.ended(kernel.id, "exited")
    assert content_of(kernel.finish(request), "error")["traceback"][:2] == ["out of memory", "in café.js"]
    assert client.log(kernel.id, "stdout") == "chatter"


def test_what_is_logged_by_a_start_that_fails_is_kept(client):
    client.host.start = lambda kernel_id, _: client.server.log(kernel_id, "stderr", "no engine") or 1
    kernel_id = client.start()
    assert eventually(lambda: client.log(kernel_id, "stderr")).startswith("no engine")


def test_a_spec_may_have_logos(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logos")
    (folder / "logo-64x64.png").write_bytes(b"logo")
    (folder / "secret.txt").write_text("secret")
    client.server.register({"name": "pretty", "resource_dir": str(folder)}, FakeHost(client.server))
    model = client.json("GET", "api/kernelspecs/pretty")
    assert client.get(model["resources"]["logo-64x64"]).content == b"logo"
    assert client.get("kernelspecs/pretty/secret.txt").status_code == 404
    with pytest.raises(REFUSED, match="resource_dir"):
        client.server.register({"name": "ugly", "resource_dir": str(folder / "no")}, FakeHost(client.server))


# The files token


@pytest.fixture
def files(start, stack, tmp_path):
    """A client that has only a kernel's files token."""
    client = start(lab=True, mcp=True, state_dir=tmp_path / "app/state")
    client.server.register({"name": "fs", "metadata": {"capabilities": {"fs": True}}}, client.host)
    client.start_ready()
    kernel_id = client.start_ready("fs")
    without, given = client.host.launches
    assert ("files" in without, given["files"]["url"]) == (False, f"{client.base_url}api/contents")
    files = stack.enter_context(Client(f"{client.base_url}?token={given['files']['token']}"))
    files.owner, files.kernel_id = client, kernel_id
    return files


def test_a_files_token_opens_nothing_but_contents(files, tmp_path):
    files.json("PUT", "api/contents/a.txt", {"type": "file", "format": "text", "content": "A"})
    in_query = httpx.get(f"{files.base_url}api/contents/a.txt?token={files.token}", trust_env=False)
    assert (in_query.json()["content"], "set-cookie" in in_query.headers) == ("A", False)
    routes = [
        "api/kernels",
        "api/sessions",
        "api/runs",
        "api/cells/a.txt",
        "files/a.txt",
        "lab",
        "mcp",
        "login",
    ]
    for route in (*routes, "api/contentsx", "api/collaboration/session/a.txt", "api/resolvePath"):
        assert {files.request(method, route).status_code for method in ("GET", "POST", "PUT")} == {403}, route
    assert files.get("api/contents/%2e%2e/kernels").status_code in (400, 403, 404)
    with pytest.raises(Exception, match="403"):
        files.attach(files.kernel_id)
    login = httpx.post(f"{files.base_url}login", data={"password": files.token}, trust_env=False)
    assert not any(name.startswith("ganymede") for name in login.cookies)


def test_a_files_token_cannot_reach_a_state_dir_that_is_under_the_root(files, tmp_path):
    (secret,) = (path.relative_to(tmp_path) for path in tmp_path.rglob("last-server-*"))
    (tmp_path / "link").symlink_to(secret.parent)
    tries = [
        ("GET", secret, None),
        ("GET", f"link/{secret.name}", None),
        ("PUT", "app/state/new", {"type": "directory"}),
        ("POST", "", {"copy_from": str(secret)}),
        ("POST", "", {"copy_from": "app"}),
        ("PATCH", "app", {"path": "mine"}),
        ("DELETE", "app", None),
    ]
    for method, path, body in tries:
        assert "own files" in files.json(method, f"api/contents/{path}", body, status=403)["message"]
    files.json("POST", "api/contents/app", {"type": "file"})
    files.owner.json("GET", f"api/contents/{secret}")


def test_a_files_token_cannot_make_a_page_run_its_script(files):
    output = {"output_type": "display_data", "data": {"text/html": "<script></script>"}, "metadata": {}}
    content = notebook([code_cell("a", "", outputs=[output], metadata={"trusted": True})])

    def is_trusted_once_saved_by(client):
        client.json("PUT", "api/contents/a.ipynb", {"type": "notebook", "content": content})
        return client.json("GET", "api/contents/a.ipynb")["content"]["cells"][0]["metadata"]["trusted"]

    assert not is_trusted_once_saved_by(files)
    assert files.post("api/contents/a.ipynb/trust").status_code == 403
    assert is_trusted_once_saved_by(files.owner)


def test_a_files_token_ends_when_another_program_takes_its_port(files, stack):
    take_port(files.owner, stack)
    files.owner.server.resume()
    new = eventually(lambda: events(files.owner, "url"))[0]["files"][files.kernel_id]
    answers = [httpx.get(new["url"], params={"token": token}) for token in (files.token, new["token"])]
    assert [answer.status_code for answer in answers] == [403, 200]


@pytest.mark.parametrize("end", ["lost", "restart", "delete"])
def test_a_files_token_dies_with_its_run(files, end):
    owner, route = files.owner, f"api/kernels/{files.kernel_id}"
    if end == "lost":
        owner.server.ended(files.kernel_id, "lost")
        owner.wait_for(files.kernel_id, run=2)
    else:
        owner.json(*(("POST", f"{route}/restart") if end == "restart" else ("DELETE", route)))
    assert files.get("api/contents").status_code == 403
