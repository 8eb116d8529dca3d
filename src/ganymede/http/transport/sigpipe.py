"""A write to a peer that has left must not end a host that leaves SIGPIPE fatal.

On Linux the signal goes to the writing thread, and ours block it. Apple's systems send it to the process.
"""

import socket
import sys
from contextlib import suppress

import trio

SO_NOSIGPIPE = 0x1022 if sys.platform in ("darwin", "ios") else None


def silence(sock: socket.socket | trio.socket.SocketType) -> None:
    """A listener passes it on to the connections that it accepts."""
    if SO_NOSIGPIPE is not None:
        with suppress(OSError):  # It has been reset already.
            sock.setsockopt(socket.SOL_SOCKET, SO_NOSIGPIPE, 1)


def silence_outgoing() -> None:
    """For each socket that this event loop makes, whichever library asks for it."""
    if SO_NOSIGPIPE is not None:
        trio.socket.set_custom_socket_factory(_SilentSockets())


class _SilentSockets(trio.abc.SocketFactory):
    def socket(
        self, family: int = socket.AF_INET, type: int = socket.SOCK_STREAM, proto: int = 0
    ) -> trio.socket.SocketType:
        silence(made := socket.socket(family, type, proto))
        return trio.socket.from_stdlib_socket(made)
