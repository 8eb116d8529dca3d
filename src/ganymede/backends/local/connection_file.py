"""The addresses and keys that a kernel process is told to use.

The signing key guards only what goes to a kernel. Anyone who can reach its port can read its output. So the
link is encrypted if the kernel says that it can be, and otherwise goes through a private folder.
"""

import os
import secrets
import shutil
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from attrs import frozen

from ganymede import jupyter_dirs
from ganymede.protocol import jsontext
from ganymede.protocol.kernelspec import Kernelspec

HOST = "127.0.0.1"

_SOCKETS = ("shell", "control", "stdin", "iopub", "hb")


@frozen
class Connection:
    path: Path
    key: str
    ports: dict[str, int]
    curve_keys: tuple[bytes, bytes] | None = None
    """Public, then secret."""
    folder: Path | None = None
    """Where its Unix sockets are, if it has those in place of ports."""

    def address(self, channel: str) -> str:
        return (
            f"ipc://{self.folder}/k-{self.ports[channel]}"
            if self.folder
            else f"tcp://{HOST}:{self.ports[channel]}"
        )

    def write(self, kernel_name: str) -> None:
        info = {f"{name}_port": port for name, port in self.ports.items()} | {
            "ip": f"{self.folder}/k" if self.folder else HOST,
            "transport": "ipc" if self.folder else "tcp",
            "key": self.key,
            "signature_scheme": "hmac-sha256",
            "kernel_name": kernel_name,
        }
        if self.curve_keys:
            info["curve_publickey"], info["curve_secretkey"] = (key.decode() for key in self.curve_keys)
        if self.folder:
            self.folder.mkdir(0o700)
        write_private(self.path, jsontext.dump(info))

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def new_connection(
    kernel_id: str, spec: Kernelspec, ports_in_use: set[int], may_be_read: bool, state_dir: Path
) -> Connection:
    """`ports_in_use` are promised to other kernels, which may not have bound them yet."""
    path, curve_keys = (
        jupyter_dirs.writable_runtime_dir(state_dir) / f"kernel-{kernel_id}.json",
        _curve_keys(spec),
    )
    folder = None if curve_keys or may_be_read else _socket_folder()
    ports = range(1, len(_SOCKETS) + 1) if folder else _free_ports(ports_in_use)
    return Connection(
        path, secrets.token_hex(32), dict(zip(_SOCKETS, ports, strict=True)), curve_keys, folder
    )


def _free_ports(ports_in_use: set[int]) -> list[int]:
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < len(_SOCKETS):
            probe = held.enter_context(socket.socket())
            probe.bind((HOST, 0))
            if (port := probe.getsockname()[1]) not in ports_in_use:
                ports.append(port)
    return ports


def write_private(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)


def _curve_keys(spec: Kernelspec) -> tuple[bytes, bytes] | None:
    import zmq

    supported = spec.metadata.get("supported_encryption")
    names = {
        str(name).strip().lower() for name in (supported if isinstance(supported, list) else [supported])
    }
    return zmq.curve_keypair() if "curve" in names and zmq.has("curve") else None


def _socket_folder() -> Path:
    """Its name is short, since a kernel built on xeus aborts if an address has over 31 characters."""
    parent = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    return Path(parent, f"gany{secrets.token_hex(6)}")
