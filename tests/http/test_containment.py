"""Nothing outlives what it belongs to, and racing callers each get a sane answer."""

import gc
import os
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing
from starlette.requests import HTTPConnection
from support.client import Client, eventually, printed, result
from support.programs import daemon
from support.raw import RawSocket
from support.specs import BARE_KERNEL, install_spec

from ganymede.actors.kernel.relay.backlog import Backlog
from ganymede.http.transport import websocket

STUBBORN_FAMILY = """
import os, subprocess
child = subprocess.Popen(["sh", "-c", "trap '' TERM INT HUP; sleep 999"])
say(f"{os.getpid()} {child.pid}")
"""


@pytest.fixture(autouse=True)
def bare_spec(private_jupyter_dirs):
    install_spec("bare", BARE_KERNEL)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "death", ["delete", "restart", "kill the kernel", "stop the server", "kill the server"]
)
def test_no_process_outlives_its_kernel_or_its_server(death):
    with daemon("--restart-limit", "0") as (server, url), Client(url) as client:
        kernel = client.kernel("bare")
        pid, grandchild = map(int, printed(kernel.run(STUBBORN_FAMILY)).split())
        family = psutil.Process(server.pid).children(recursive=True)
        assert grandchild in [process.pid for process in family]
        {
            "delete": lambda: client.delete(f"api/kernels/{kernel.id}"),
            "restart": lambda: client.post(f"api/kernels/{kernel.id}/restart"),
            "kill the kernel": lambda: os.kill(pid, signal.SIGKILL),
            "stop the server": server.terminate,
            "kill the server": server.kill,
        }[death]()
        eventually(lambda: all(map(is_gone, family)))
    eventually(lambda: not list(Path(os.environ["JUPYTER_RUNTIME_DIR"]).glob("kernel-*")))


def resources():
    gc.collect()
    process = psutil.Process()
    # trio keeps idle workers for a few seconds.
    workers = sum(thread.name.startswith("Trio thread") for thread in threading.enumerate())
    kinds = (trio.lowlevel.Task, websocket.WebSocket, Backlog)
    return {
        "descriptors": process.num_fds(),
        "children": len(process.children()),
        "threads": threading.active_count() - workers,
        "files": len(list(Path(os.environ["JUPYTER_RUNTIME_DIR"]).glob("*"))),
        "objects": sum(type(thing) in kinds for thing in gc.get_objects()),
    }


def live_and_die(client):
    for name in ("bare", "fake"):
        kernel = client.kernel(name)
        with RawSocket(client, kernel.id):
            kernel.run("1")
            client.end_run(kernel.id, "lost")
            kernel.until("restarting")
            kernel.run("1")
        client.delete(f"api/kernels/{kernel.id}")
        kernel.rest()
        kernel.close()


def no_more_than(before):
    return all(count <= before[name] for name, count in resources().items())


def test_resources_return_when_kernels_end(client):
    live_and_die(client)
    before = resources()
    for _ in range(5):
        live_and_die(client)
    eventually(lambda: no_more_than(before))


def test_resources_return_when_servers_stop(serve, stack):
    before = resources()
    for _ in range(3):
        client = serve()
        client.kernel("bare").run("1")
    del client
    stack.close()
    eventually(lambda: no_more_than(before))


@pytest.mark.parametrize("name", ["fake", "bare"])
def test_racing_calls_never_get_a_500(client, name, caplog):
    def race(seed):
        dice = random.Random(seed)
        for _ in range(12):
            session = client.open_session(dice.choice("ab"), name)
            kernel, itself = f"api/kernels/{session['kernel']['id']}", f"api/sessions/{session['id']}"
            method, path, body = dice.choice(
                [
                    ("POST", f"{kernel}/restart", None),
                    ("POST", f"{kernel}/interrupt", None),
                    ("POST", kernel.replace("api", "api/testing") + "/end", {"reason": "lost"}),
                    ("DELETE", kernel, None),
                    ("DELETE", itself, None),
                    ("PATCH", itself, {"path": dice.choice("ab")}),
                    ("PATCH", itself, {"kernel": {"name": name}}),
                ]
            )
            assert client.request(method, path, json=body).status_code in (200, 204, 404, 409)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(race, range(6)))

    def kernels_match_sessions():
        in_sessions = sorted(session["kernel"]["id"] for session in client.json("GET", "api/sessions"))
        return in_sessions == sorted(kernel["id"] for kernel in client.json("GET", "api/kernels"))

    eventually(kernels_match_sessions)
    assert caplog.records == []


@pytest.mark.parametrize(
    "noise",
    [
        b"\x00\xff" * 100,
        b"GET /\xff HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /api HTTP/1.1\r\nHost: [\r\n\r\n",
        b"GET * HTTP/1.0\r\n\r\n",
        b"GET /api HTTP/1.1\r\n" + b"x: y\r\n" * 20_000,
        b"POST /api/kernels HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{",
        b"GET /api HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\nnoise noise noise",
    ],
    ids=range(8),
)
def test_a_broken_connection_harms_no_other(serve, noise, caplog):
    client = serve(token="")
    kernel = client.kernel()
    with socket.create_connection(client.address, 30) as rude, suppress(ConnectionError):
        rude.sendall(noise)
        rude.shutdown(socket.SHUT_WR)
        assert not rude.makefile("rb").read().startswith(b"HTTP/1.1 5")
    assert (result(kernel.run("1")), caplog.records) == ("1", [])


def test_a_broken_websocket_frame_closes_that_socket(client):
    with RawSocket(client, client.start_ready()) as rude:
        rude.socket.sendall(b"\x8f\x80\0\0\0\0")
        assert rude.next_event().code == 1002


async def test_a_websocket_is_pinged_and_dropped_after_long_silence(autojump_clock):
    ours, theirs = trio.testing.memory_stream_pair()
    request = HTTPConnection(
        {"type": "websocket", "headers": [(b"sec-websocket-key", b"k")], websocket.TAKE_STREAM: lambda: ours}
    )
    async with websocket.accept(request) as accepted:
        await accepted.receive()
    assert trio.current_time() == 90
    assert (await theirs.receive_some()).endswith(b"\r\n\r\n" + b"\x89\x00" * 2)
