"""The listening socket. A phone makes it defunct unannounced, so it is bound again whenever it fails."""

import errno
import logging
import os
import socket
from collections.abc import Callable

import trio

from ganymede.answer import Answer
from ganymede.config import USUAL_PORTS, Config, ConfigError
from ganymede.errors import Refusal, Unavailable
from ganymede.http.transport import sigpipe

logger = logging.getLogger(__name__)

BACKLOG = 1024
FAILURES_IN_A_ROW = 64
"""Each may be one client's. A defunct socket on iOS is said to give ECONNABORTED for ever."""
RETRY_SECS = 0.1
TAKEN_RETRY_SECS = 1.0

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class Port:
    def __init__(self, config: Config, wanted: int | None) -> None:
        """`wanted` is tried first, unless the config names a port. Raises a Refusal."""
        self.on_change: Callable[[], None] = lambda: None
        self._config = config
        self._socket: socket.socket | None = None
        self._waiting = trio.CancelScope()
        self._checks: list[Answer[None]] = []
        self._is_taken = self._is_closed = False
        self._bind(wanted)

    @property
    def url(self) -> str:
        """Where a client on this machine finds the server."""
        ip = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._config.ip, self._config.ip)
        host = f"[{ip}]" if ":" in ip else ip
        return f"http://{host}:{self.number}{self._config.base_url}"

    async def accept(self) -> trio.SocketStream:
        """Only one task may call this."""
        failures = 0
        while True:
            await trio.lowlevel.checkpoint()
            if not (listening := self._listening()):
                with trio.move_on_after(TAKEN_RETRY_SECS) as self._waiting:
                    await trio.sleep_forever()
                continue
            try:
                connection, _ = listening.accept()
            except BlockingIOError:
                failures = 0
                self._answer_checks(None)
                with trio.CancelScope() as self._waiting:
                    await trio.lowlevel.wait_readable(listening)
            except OSError as error:
                if error.errno in _SHORTAGES:
                    self._answer_checks(None)
                    await trio.sleep(RETRY_SECS)
                elif (failures := failures + 1) % FAILURES_IN_A_ROW == 0:
                    self._let_go()
                    await trio.sleep(RETRY_SECS if failures > FAILURES_IN_A_ROW else 0)
            else:
                self._answer_checks(None)
                return trio.SocketStream(trio.socket.from_stdlib_socket(connection))

    def look_again(self) -> None:
        """A socket may fail and wake nobody."""
        self._waiting.cancel()

    async def check(self) -> None:
        """Returns once the socket has been seen to work. Raises a Refusal if there is no port to be had."""
        self._checks.append(answer := Answer[None]())
        self.look_again()
        if self._is_closed:
            self.close()
        await answer.wait()

    def close(self) -> None:
        self._is_closed = True
        self._let_go()
        self._answer_checks(Unavailable("The server has stopped."))

    def _listening(self) -> socket.socket | None:
        if self._socket and self._is_still_ours(self._socket):
            return self._socket
        self._let_go()
        before = self.number
        try:
            self._bind(before)
        except Refusal as refusal:
            if not self._is_taken:
                logger.warning("%s. The server keeps trying.", refusal)
            self._is_taken = True
            self._answer_checks(refusal)
            return None
        self._is_taken = False
        if self.number != before:
            logger.warning(
                "Another program has taken port %d, so the server is now on %d.", before, self.number
            )
            self.on_change()
        return self._socket

    def _bind(self, wanted: int | None) -> None:
        ip, named = self._config.ip, self._config.port
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        ports = [named] if named else [*filter(None, [wanted]), *(USUAL_PORTS if named is None else [0])]
        for position, port in enumerate(ports, 1):
            try:
                bound = socket.create_server((ip, port), family=family, backlog=BACKLOG)
                break
            except OSError as error:
                if position == len(ports) or (error.errno != errno.EADDRINUSE and port != wanted):
                    raise ConfigError(f"Cannot listen on ip {ip}, port {port}: {error.strerror}") from None
        bound.setblocking(False)
        sigpipe.silence(bound)
        self._socket, self._status = bound, os.fstat(bound.fileno())
        self.number: int = bound.getsockname()[1]

    def _is_still_ours(self, listening: socket.socket) -> bool:
        """If it was closed behind our back, its descriptor's number may since have gone to someone else."""
        try:
            return os.path.samestat(os.fstat(listening.fileno()), self._status)
        except OSError:
            return False

    def _let_go(self) -> None:
        if listening := self._socket:
            self._socket = None
            listening.close() if self._is_still_ours(listening) else listening.detach()

    def _answer_checks(self, refusal: Refusal | None) -> None:
        while self._checks:
            answer = self._checks.pop()
            answer.refuse(refusal) if refusal else answer.give(None)
