"""A server on a thread of its own, so that its host may have any event loop or none."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import trio

from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.run import Callbacks
from ganymede.config import Config
from ganymede.errors import Conflict, Unavailable
from ganymede.server import Running, open_server

logger = logging.getLogger(__name__)


class ServerThread:
    def __init__(self, config: Config, inbox: Inbox, kernels: Sequence[tuple[bytes, Callbacks]] = ()) -> None:
        """Returns once the server listens."""
        self._started = Future[Running]()
        self._serve = partial(open_server, config, inbox, kernels)
        self._thread = threading.Thread(target=self._run, name="ganymede", daemon=True)
        self._thread.start()
        try:
            self.running = self._started.result()
        except Exception:
            self._thread.join()
            raise

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def register(self, spec_json: bytes, host: Callbacks) -> None:
        self._call(partial(self.running.registered.register, spec_json, host))

    def stop(self) -> None:
        if threading.current_thread() is self._thread:
            raise Conflict("A server cannot be stopped from one of its own callbacks.")
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._stopping.set)
        self._thread.join()

    def _call(self, function: Callable[[], None]) -> None:
        if threading.current_thread() is self._thread:
            function()
            return
        done = Future[None]()

        def call() -> None:
            try:
                function()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        try:
            self._token.run_sync_soon(call)
        except trio.RunFinishedError:
            raise Unavailable("The server has stopped.") from None
        done.result()

    def _run(self) -> None:
        # A C host may leave SIGPIPE fatal. Threads started from this one inherit the mask.
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGPIPE})
        try:
            trio.run(self._main)
        except BaseException as error:
            if self._started.done():
                logger.exception("The server failed")
            else:
                self._started.set_exception(error)

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._stopping = trio.Event()
        async with self._serve() as running:
            self._started.set_result(running)
            await self._stopping.wait()
