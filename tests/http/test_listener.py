"""One test for each reason that the listener reaches into hypercorn."""

import os
import socket

import httpx
import psutil
from support.client import eventually
from support.raw import RawSocket


def test_the_listening_socket_is_not_inherited(client):
    (listening,) = (c for c in psutil.Process().net_connections() if c.laddr.port == client.address[1])
    assert not os.get_inheritable(listening.fd)


def test_a_client_that_never_reads_does_not_hold_up_a_stop(client, stack):
    client.server.register({"name": "wordy", "metadata": {"text": "x" * 2**25}}, client.host)
    kernel_id = client.start_ready()
    stack.enter_context(RawSocket(client, kernel_id))
    client.host.print(kernel_id, None, "x" * 2**25)
    deaf = stack.enter_context(socket.create_connection(client.address))
    deaf.sendall(f"GET /api/kernelspecs?token={client.token} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert deaf.recv(12) == b"HTTP/1.1 200"
    client.server.stop()
    assert not client.server.is_running


def test_an_unread_body_leaves_no_connection_stuck(client):
    assert client.post("api/nothing", content=b"x" * 2**24).status_code == 404
    with socket.create_connection(client.address) as sender:
        head = f"POST /api/kernels?token={client.token} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {2**29 + 1}\r\n\r\n"
        sender.sendall(head.encode() + b"x" * 2**16)
        assert sender.recv(12) == b"HTTP/1.1 413"
        port = sender.getsockname()[1]
    eventually(lambda: not any(c.raddr and c.raddr.port == port for c in psutil.Process().net_connections()))


def test_a_client_that_leaves_frees_its_descriptor_at_once(client):
    before = psutil.Process().num_fds()
    for _ in range(20):
        httpx.get(client.base_url.join("api"), trust_env=False)
    eventually(lambda: psutil.Process().num_fds() <= before)


def test_websockets_are_not_compressed_and_take_more_than_16_mib(client):
    kernel = client.kernel(compression="deflate")
    assert "sec-websocket-extensions" not in kernel.socket.response.headers
    kernel.send("comm_msg", buffers=[b"x" * (17 * 2**20)])
    assert len(kernel.until("comm_msg")[-1]["buffers"][0]) == 17 * 2**20
    assert kernel.socket.ping().wait(30)
