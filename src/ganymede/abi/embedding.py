"""The Python embedding API. ganymede.h states the contract in full, and it holds here too."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, Protocol, Self

from attrs import frozen

from ganymede.abi.kernel import Comm, Kernel, KernelError
from ganymede.abi.kernel_host import KernelHost, KernelRuns, require_plain_methods
from ganymede.abi.server_thread import ServerThread
from ganymede.backends.in_app.inbox import Delivery, PythonInbox
from ganymede.config import Config, read_config
from ganymede.errors import Refusal
from ganymede.protocol import jsontext

__all__ = ["Comm", "Delivery", "Host", "Kernel", "KernelError", "Refusal", "Server", "start"]

Document = Mapping[str, Any] | str | bytes
"""A JSON object, or its text."""


class Host(Protocol):
    """Runs one kind of kernel. It is called on the server's thread, and must not block.

    It may also have `release(self)`, which is called once, as it is unregistered or the server stops.
    """

    def start(self, kernel_id: str, launch: dict[str, Any], /) -> int | None:
        """Begin a run. To fail the launch, raise, or return a nonzero number."""

    def send(self, kernel_id: str, channel: str, message: dict[str, Any], /) -> None:
        """A message for the kernel, on "shell", "control" or "stdin"."""

    def stop(self, kernel_id: str, /) -> None:
        """End the run now."""


def start(**config: object) -> "Server":
    """Starts a server on its own thread, and returns once it listens. Raises Refusal for a bad setting."""
    return Server(read_config({"port": 0} | config)).listen()


class Server:
    """Every method may be called from any thread."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._inbox = PythonInbox()
        self._kernel_runs = KernelRuns()

    def listen(
        self, kernels: Sequence[tuple[Document, Host | type[Kernel]]] = (), *, takes_over: bool = True
    ) -> Self:
        registrations = [self._registration(spec, host) for spec, host in kernels]
        self._thread = ServerThread(self._config, self._inbox, registrations, takes_over=takes_over)
        return self

    @property
    def url(self) -> str:
        """With the token, as in http://127.0.0.1:41234/?token=..."""
        return self._thread.url

    @property
    def is_running(self) -> bool:
        return self._thread.is_running

    def register(
        self, spec: Document, host: Host | type[Kernel], *arguments: object, **keywords: object
    ) -> None:
        """Offers a kind of kernel. `spec` has a kernel.json's keys and a name. Raises Refusal.

        A subclass of Kernel is called with the further arguments for each run.
        """
        self._thread.register(*self._registration(spec, host, *arguments, **keywords))

    def _registration(
        self, spec: Document, host: Host | type[Kernel], *arguments: object, **keywords: object
    ) -> tuple[bytes, "_PythonCallbacks"]:
        if isinstance(host, Kernel):
            raise Refusal(f"Give the class {type(host).__name__}, not an instance: each run makes its own.")
        if isinstance(host, type) and issubclass(host, Kernel):
            runner = KernelHost(self, self._kernel_runs, host, partial(host, *arguments, **keywords))
            keys = jsontext.parse_object(_as_json(spec), "the kernel's spec") | {"managed": runner.answers}
            return jsontext.dump(keys), _PythonCallbacks(runner)
        for name in ("start", "send", "stop"):
            if not callable(getattr(host, name, None)):
                raise Refusal(
                    f"This is no subclass of ganymede.Kernel, and as a host it has no {name} method."
                )
        require_plain_methods(host, ("start", "send", "stop", "release"))
        if arguments or keywords:
            raise Refusal("Only a subclass of ganymede.Kernel takes arguments.")
        return _as_json(spec), _PythonCallbacks(host)

    def unregister(self, name: str) -> None:
        """Shuts its kernels down, and then releases its host. Raises Refusal. Not from a callback."""
        self._thread.unregister(name)

    def observe(self, observer: Callable[[dict[str, Any]], object] | None) -> None:
        """It is called with each event, as a host is, in place of any earlier observer. Raises Refusal."""
        self._thread.observe((lambda text: observer(json.loads(text))) if observer else None)

    def suspend(self, seconds: float) -> bool:
        """The app is going to the background. Whether all was saved in time. Not from a callback."""
        return self._thread.suspend(seconds)

    def resume(self) -> None:
        """The app is back. Returns once the server listens, or raises Refusal. Not from a callback."""
        self._thread.resume()

    def deliver(self, kernel_id: str, channel: str, message: Document) -> Delivery:
        """Queues a message from a kernel, and never waits. Prefer the launch's run_id to the kernel's id."""
        return self._inbox.deliver(kernel_id, channel, _as_json(message))

    def ended(self, kernel_id: str, reason: str | None = None) -> None:
        """Says that a run ended unasked: "lost" if the platform took it, anything else if it crashed."""
        run = self._kernel_runs.take(kernel_id)
        self._inbox.ended(kernel_id, reason)
        if run:
            run.stop()  # No stop callback follows.

    def log(self, kernel_id: str, source: str, text: str) -> None:
        """Adds lines to a kernel's log, as "stdout" or "stderr". It never waits."""
        self._inbox.log(kernel_id, source, text.encode("utf-8", "backslashreplace"))

    def stop(self) -> None:
        """Shuts the kernels down and stops. Not from a callback, nor under a lock that one takes."""
        self._thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


@frozen
class _PythonCallbacks:
    host: Host

    def start(self, kernel_id: str, launch_json: bytes) -> int:
        code = self.host.start(kernel_id, json.loads(launch_json))
        return code if type(code) is int else 0

    def send(self, kernel_id: str, channel: str, msg_json: bytes) -> None:
        self.host.send(kernel_id, channel, json.loads(msg_json))

    def stop(self, kernel_id: str) -> None:
        self.host.stop(kernel_id)

    def release(self) -> None:
        if release := getattr(self.host, "release", None):
            release()


def _as_path(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"JSON has no place for a {type(value).__name__}.")


_encode = json.JSONEncoder(ensure_ascii=False, default=_as_path).encode


def _as_json(document: Document) -> bytes:
    if isinstance(document, bytes):
        return document
    text = document if isinstance(document, str) else _encode(document)
    return text.encode("utf-8", "backslashreplace")
