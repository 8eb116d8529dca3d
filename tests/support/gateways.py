"""Real gateways, each in an environment of its own, and a link to one that can be cut."""

import os
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import cache

import httpx
import psutil

from support.client import eventually
from support.programs import environment

TOKEN = "gateway-secret"
PRODUCTS = {
    "kernel gateway": (
        "kernelgateway",
        "KG",
        "jupyter-kernel-gateway==3.0.1",
        "ipykernel==7.4.0",
        "jupyter-server==2.21.3",
    ),
    "enterprise gateway": (
        "enterprisegateway",
        "EG",
        "jupyter-enterprise-gateway==3.3.0",
        "ipykernel==6.29.5",
    ),
}


@cache
def installed(product):
    program, _, *requirements = PRODUCTS[product]
    return environment(program, *requirements)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, url, **options):
    with subprocess.Popen(command, **options) as process:

        def answers():
            assert process.poll() is None, f"{command} exited"
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/api", trust_env=False)

        try:
            eventually(answers)
            yield url
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in (*psutil.Process(process.pid).children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def gateway(product, folder, *flags):
    program, prefix, *_ = PRODUCTS[product]
    bin_folder, port = installed(product), free_port()
    env = {
        "PATH": f"{bin_folder}:{os.defpath}",
        "HOME": str(folder),
        f"{prefix}_IP": "127.0.0.1",
        f"{prefix}_PORT": str(port),
        f"{prefix}_AUTH_TOKEN": TOKEN,
        "EG_RESPONSE_IP": "127.0.0.1",
        "EG_RESPONSE_PORT": str(free_port()),
    }
    return serving(
        [bin_folder / f"jupyter-{program}", *flags], f"http://127.0.0.1:{port}", env=env, cwd=folder
    )


class CuttableLink:
    """A TCP relay on loopback, which can also add TLS."""

    def __init__(self, url, tls=None):
        self._target = ("127.0.0.1", httpx.URL(url).port)
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.is_cut = self.swallows_answers = False
        self.swallowed = b""
        self.url = f"{'https' if tls else 'http'}://localhost:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        self.is_cut = True
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near):
        """One thread for both directions, since a TLS socket is not safe to share."""
        with suppress(OSError, ValueError), near, socket.create_connection(self._target) as far:
            near = self._tls.wrap_socket(near, server_side=True) if self._tls else near
            self._sockets += [near, far]
            while not self.is_cut:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(2**20)):
                        return
                    if source is far and self.swallows_answers:
                        self.swallowed += data
                    else:
                        (far if source is near else near).sendall(data)
