"""What someone with no token can read or use up."""

import json
import os
import resource
import socket
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import trio
import trio.testing
import zmq
from support.client import Client, eventually, printed
from support.programs import daemon
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from ganymede.http.logins import LOGIN_SECS, Logins
from ganymede.http.transport import sigpipe, strangers


def log_in(client):
    answer = httpx.get(client.server.url.replace("?", "api/me?"), trust_env=False)
    return {"cookie": "; ".join(f"{name}={value}" for name, value in answer.cookies.items())}


def status(client, path, headers):
    return httpx.get(f"{client.base_url}{path}", headers=headers, trust_env=False).status_code


def test_a_logout_ends_that_login_and_its_sockets_for_good(serve):
    client = serve(token="secret")
    mine, other = log_in(client), log_in(client)
    renewed = httpx.get(f"{client.base_url}api/me?token=secret", headers=mine, trust_env=False).cookies
    address = f"ws{str(client.base_url)[4:]}api/events/subscribe"
    with (
        connect(address, additional_headers=mine) as ended,
        connect(address, additional_headers=other) as open_,
    ):
        assert status(client, "logout", {"cookie": "; ".join(map("=".join, renewed.items()))}) == 303
        with pytest.raises(ConnectionClosed, match="1008"):
            ended.recv(30)
        assert open_.ping().wait(30)
    assert [status(client, "api/me", cookie) for cookie in (mine, other)] == [403, 200]
    client.server.stop()
    client = serve(token="secret", port=client.address[1])
    assert [status(client, "api/me", cookie) for cookie in (mine, other)] == [403, 200]


async def test_a_login_expires_and_cannot_be_lengthened(autojump_clock, tmp_path):
    logins = Logins("secret", 1, tmp_path, trio.current_time)
    login = logins.read(cookie := logins.cookie(None))
    assert Logins("secret", 2, tmp_path, trio.current_time).read(cookie) is None
    await logins.wait_for_end(login)
    assert (trio.current_time(), logins.read(cookie)) == (LOGIN_SECS, None)
    assert logins.read(cookie.replace(f".{LOGIN_SECS}.", f".{2 * LOGIN_SECS}.")) is None


@pytest.mark.parametrize("token", ["secret", ""])
@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"sec-fetch-site": "same-origin", "sec-fetch-dest": "image"}, 200),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "script"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ({"sec-fetch-site": "same-site", "referer": "http://localhost:1/app"}, 200),
        ({"referer": "http://localhost:2/page"}, 403),
    ],
)
def test_another_sites_page_cannot_load_a_file(serve, tmp_path, token, headers, expected):
    (tmp_path / "a.js").write_text("secret")
    client = serve(token=token, allow_origins=["http://localhost:1"])
    assert status(client, "files/a.js", headers | (log_in(client) if token else {})) == expected


def test_static_dir_serves_nothing_hidden_or_private(serve, tmp_path):
    private = [".env", ".git/config", "notes/a.txt", "notes/index.html", "state/runs/a", "page/.secret"]
    for name in [*private, "page/app.js"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "env.txt").symlink_to(".env")
    (tmp_path / "linked").symlink_to("notes")
    client = serve(static_dir=tmp_path, root_dir=tmp_path / "notes", state_dir=tmp_path / "state")
    asked = [*private, "notes/", "env.txt", "linked/a.txt", "page/%2e%2e/notes/a.txt", "page/app.js"]
    assert [path for path in asked if status(client, path, {}) != 404] == ["page/app.js"]
    assert status(serve(static_dir=tmp_path), "page/app.js", {}) == 404


def connection_of(kernel):
    return json.loads(Path(os.environ["JUPYTER_RUNTIME_DIR"], f"kernel-{kernel.id}.json").read_text())


def test_a_kernels_output_can_be_read_only_with_its_key(client):
    info = connection_of(kernel := client.kernel("python3"))
    with zmq.Context() as context, context.socket(zmq.SUB) as keyless, context.socket(zmq.SUB) as keyed:
        keyed.curve_serverkey = info["curve_publickey"].encode()
        keyed.curve_publickey, keyed.curve_secretkey = zmq.curve_keypair()
        for listener in (keyless, keyed):
            listener.linger = 0
            listener.subscribe(b"")
            listener.connect(f"tcp://127.0.0.1:{info['iopub_port']}")
        eventually(lambda: printed(kernel.run("print('secret')")) and keyed.poll(0))
        kernel.run("print('secret')")
        assert not keyless.poll(0)


def test_an_ipykernel_whose_spec_has_no_curve_gets_sockets_in_a_private_folder(client):
    (folder := Path(os.environ["JUPYTER_DATA_DIR"], "kernels/older")).mkdir(parents=True)
    argv = [sys.executable, "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (folder / "kernel.json").write_text(json.dumps({"argv": argv}))
    info = connection_of(kernel := client.kernel("older"))
    sockets = Path(info["ip"]).parent
    assert printed(kernel.run("print(1)")) == "1\n"
    assert (info["transport"], sockets.stat().st_mode & 0o777, len(os.listdir(sockets))) == ("ipc", 0o700, 5)
    client.delete(f"api/kernels/{kernel.id}")
    eventually(lambda: not sockets.exists())


@pytest.mark.parametrize("who", ["strangers", "signed in"])
def test_a_crowd_of_connections_leaves_descriptors_for_saving(stack, tmp_path, who):
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    url = stack.enter_context(daemon(cwd=tmp_path, **limit))[1]
    earlier = stack.enter_context(Client(url))
    earlier.json("GET", "api/status")
    token = f"authorization: token {earlier.token}\r\n" if who == "signed in" else ""
    for _ in range(260):
        crowd = stack.enter_context(socket.create_connection(earlier.address))
        crowd.sendall(f"POST /login HTTP/1.1\r\nhost: localhost\r\n{token}content-length: 9\r\n\r\n".encode())
    client = stack.enter_context(Client(url)) if who == "strangers" else earlier
    if who == "signed in":
        with pytest.raises(httpx.HTTPError):
            eventually(lambda: not Client(url).get("api/status").raise_for_status())
    client.json(
        "PUT", "api/contents/a.txt", {"type": "file", "format": "text", "content": "saved"}, status=201
    )
    assert (tmp_path / "a.txt").read_text() == "saved"


async def test_a_stranger_that_makes_no_progress_is_closed(autojump_clock, nursery):
    waiting, pairs = strangers.Strangers(), [trio.socket.socketpair() for _ in range(3)]
    idle, busy, vouched_for = streams = [trio.SocketStream(ours) for ours, _ in pairs]
    nursery.start_soon(waiting.close_the_overdue)
    for stream in streams:
        waiting.add(stream)
    await trio.sleep(strangers.PATIENCE_SECS - 1)
    waiting.add(busy)
    waiting.remove(vouched_for)
    await trio.sleep(2)
    assert [stream.socket.fileno() == -1 for stream in (idle, busy, vouched_for)] == [True, False, False]
    for end in (end for pair in pairs for end in pair):
        end.close()


def test_where_sigpipe_is_an_option_every_connection_has_it(serve, monkeypatch):
    """Linux has no such option, so another stands in."""
    monkeypatch.setattr(sigpipe, "SO_NOSIGPIPE", socket.SO_KEEPALIVE)
    far = serve(token="secret")
    near = serve(gateway_url=str(far.base_url), gateway_token="secret")
    assert "fake" in near.json("GET", "api/kernelspecs")["kernelspecs"]
    options = {}
    for connection in psutil.Process().net_connections("tcp"):
        if connection.raddr and far.address[1] in (connection.laddr.port, connection.raddr.port):
            with socket.socket(fileno=os.dup(connection.fd)) as same:
                options[connection.laddr.port] = same.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert list(options.values()) == [1, 1]
