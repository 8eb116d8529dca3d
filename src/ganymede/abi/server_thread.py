"""A server on a thread of its own, so that its host may have any event loop or none."""

import contextlib
import logging
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import trio

from ganymede.abi.observer import Observer, OnEvent
from ganymede.actors.runtime.clock import AwakeClock
from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.run import Callbacks
from ganymede.config import Config
from ganymede.errors import Conflict, Unavailable
from ganymede.protocol.jsontext import Json
from ganymede.server import Running, open_server

logger = logging.getLogger(__name__)

T = TypeVar("T")

_STOPPED = "The server has stopped."


class ServerThread:
    def __init__(
        self,
        config: Config,
        inbox: Inbox,
        kernels: Sequence[tuple[bytes, Callbacks]] = (),
        *,
        takes_over: bool = True,
        on_new_url: Callable[[str], None] = lambda url: None,
    ) -> None:
        """Returns once the server listens."""
        self._started = Future[Running]()
        self._serve = partial(open_server, config, inbox, kernels, takes_over=takes_over)
        self._on_new_url = on_new_url
        self._clock = AwakeClock()
        self._thread = threading.Thread(target=self._run, name="ganymede", daemon=True)
        self._thread.start()
        try:
            self._running = self._started.result()
        except Exception:
            self._thread.join()
            raise

    @property
    def url(self) -> str:
        return self._running.context.url

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def register(self, spec_json: bytes, host: Callbacks) -> None:
        self._call(partial(self._running.registered.register, spec_json, host))

    def unregister(self, name: str) -> None:
        self._begin(partial(self._running.unregister, name), "unregister a kernel").result()

    def observe(self, on_event: OnEvent | None) -> None:
        self._call(partial(self._observer.set, self._running, on_event))

    def suspend(self, seconds: float) -> bool:
        """The work goes on when the time is up. This thread keeps the time: the server's may be busy."""
        saved = self._begin(self._running.suspend, "be suspended", is_suspended=True)
        try:
            return saved.result(min(max(0, seconds), threading.TIMEOUT_MAX))
        except TimeoutError:
            return False

    def resume(self) -> None:
        self._begin(self._running.resume, "be resumed", is_suspended=False).result()

    def stop(self) -> None:
        self._refuse_callbacks("be stopped")
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._stopping.set)
        self._thread.join()

    # From the app's threads to the server's

    def _refuse_callbacks(self, to_do: str) -> None:
        if threading.current_thread() is self._thread:
            raise Conflict(f"A server cannot {to_do} from one of its own callbacks.")

    def _call(self, function: Callable[[], None]) -> None:
        if threading.current_thread() is self._thread:
            function()
            return
        done = Future[None]()

        def call() -> None:
            with _reported_to(done):
                function()
                done.set_result(None)

        self._soon(call)
        done.result()

    def _begin(
        self, work: Callable[[], Awaitable[T]], to_do: str, is_suspended: bool | None = None
    ) -> Future[T]:
        """Tasks start in any order, so what must follow the order of the calls is set before they do."""
        self._refuse_callbacks(to_do)
        done = Future[T]()

        async def do() -> None:
            with _reported_to(done):
                done.set_result(await work())

        def begin() -> None:
            if self._stopping.is_set():
                done.set_exception(Unavailable(_STOPPED))
                return
            if is_suspended is not None:
                self._running.is_suspended = is_suspended
            self._calls.start_soon(do)

        self._soon(begin)
        return done

    def _soon(self, call: Callable[[], None]) -> None:
        try:
            self._token.run_sync_soon(call)
        except trio.RunFinishedError:
            raise Unavailable(_STOPPED) from None

    # The server's thread

    def _run(self) -> None:
        # A C host may leave SIGPIPE fatal. Threads started from this one inherit the mask.
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGPIPE})
        self._observer = Observer(self._soon)
        try:
            trio.run(self._main, clock=self._clock)
        except BaseException as error:
            if self._started.done():
                logger.exception("The server failed")
            else:
                self._started.set_exception(error)

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._stopping = trio.Event()
        async with self._serve(on_new_url=self._announce) as running:
            self._calls = running.nursery
            self._clock.on_thaw = partial(self._look_at_port, running)
            self._started.set_result(running)
            try:
                await self._stopping.wait()
            finally:
                self._stopping.set()

    def _look_at_port(self, running: Running) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(running.context.port.look_again)

    def _announce(self, url: str, files: Json) -> None:
        self._on_new_url(url)
        self._observer.tell_soon({"type": "url", "url": url, "files": files})


@contextlib.contextmanager
def _reported_to(done: Future[Any]) -> Iterator[None]:
    """A caller is never left waiting, though the server's stop cancels its work."""
    try:
        yield
    except Exception as error:
        done.set_exception(error)
    finally:
        if not done.done():
            done.set_exception(Unavailable(_STOPPED))
