"""The ports and key that a kernel process is told to use."""

import os
import secrets
import socket
from contextlib import ExitStack
from pathlib import Path

from attrs import frozen
from jupyter_core.paths import jupyter_runtime_dir

from ganymede.protocol import jsontext

HOST = "127.0.0.1"
_SOCKETS = ("shell", "control", "stdin", "iopub", "hb")


@frozen
class Connection:
    path: Path
    key: str
    ports: dict[str, int]

    def write(self, kernel_name: str) -> None:
        info = {f"{name}_port": port for name, port in self.ports.items()} | {
            "ip": HOST,
            "transport": "tcp",
            "key": self.key,
            "signature_scheme": "hmac-sha256",
            "kernel_name": kernel_name,
        }
        write_private(self.path, jsontext.dump(info))


def new_connection(kernel_id: str, ports_in_use: set[int]) -> Connection:
    """`ports_in_use` are promised to other kernels, which may not have bound them yet."""
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < len(_SOCKETS):
            probe = held.enter_context(socket.socket())
            probe.bind((HOST, 0))
            if (port := probe.getsockname()[1]) not in ports_in_use:
                ports.append(port)
    path = Path(jupyter_runtime_dir(), f"kernel-{kernel_id}.json")
    return Connection(path, secrets.token_hex(32), dict(zip(_SOCKETS, ports, strict=True)))


def write_private(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
