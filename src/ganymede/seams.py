"""All that actors know of kernels. Each kind of kernel fills these protocols, and none is asked its kind."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from attrs import frozen

from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Catalog, Kernelspec
from ganymede.protocol.message import Message

LINE_LIMIT = 2000
"""The most characters that a kernel's log keeps of one line."""

LogSource = Literal["stdout", "stderr", "lifecycle"]

KeepTrace = Callable[[Json | None], Awaitable[None]]
"""Stores a trace: what the next server needs to find a kernel that can outlive this one. None removes it."""

TOO_FAST = "the kernel sent them faster than the server could read"


@frozen
class Launch:
    kernel_id: str
    run_id: str
    spec: Kernelspec
    cwd: str
    env: Mapping[str, str]
    """The launch's own variables, which beat the spec's."""
    log: Callable[[LogSource, str], None]
    keep_trace: KeepTrace
    adopts: bool = False
    """The run is one that a killed server left. If it is gone, nothing is to be started in its place."""


@frozen
class Ending:
    what_happened: str
    """Completes "The kernel ...", as in "exited with code 3"."""
    lost: bool = False


@frozen
class Dropped:
    """Stands where a transport had to drop messages, so that clients can be told."""

    count: int | None
    """None if it cannot be known."""
    why: str = TOO_FAST


class RunEnded(Exception):
    """The run is over, or could not be launched."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.what_happened)
        self.ending = ending


class CannotSend(Exception):
    """The run has too much waiting for it."""


class Run(Protocol):
    def signal_interrupt(self) -> None:
        """For a spec whose interrupt_mode is "signal". Does not wait."""

    def dismiss(self) -> None:
        """The kernel has answered shutdown_request. One that does not exit by itself ends now."""


class Transport(Protocol):
    @property
    def hears_iopub(self) -> bool:
        """False while output could still be lost for want of a subscription."""

    def send(self, message: Message) -> bool:
        """Does not wait. False if the run has ended and certainly did not get it. May raise CannotSend."""

    async def receive(self) -> Sequence[Message | Dropped]:
        """The next few messages. After the last of them, raises RunEnded."""


class KernelspecSource(Protocol):
    async def catalog(self) -> Catalog: ...

    async def find(self, name: str | None) -> Kernelspec:
        """The default if there is no name. Raises a Refusal."""

    async def resource(self, spec: Kernelspec, file_name: str) -> bytes:
        """One of `spec.resources`."""


class Provisioner(Protocol):
    def launch(self, launch: Launch) -> AbstractAsyncContextManager[Run]:
        """Entering may raise RunEnded. Leaving ends the run and all that it holds, even when cancelled."""

    def inherit(self, kernel_id: str, trace: Json, keep_trace: KeepTrace) -> bool:
        """Whether this is one of its kernels. If so, a launch can adopt it, and `forget` ends it."""

    async def forget(self, kernel_id: str) -> None:
        """The kernel is dead: free whatever outlived its runs, in bounded time."""


class TransportFactory(Protocol):
    def connect(self, run: Run) -> AbstractAsyncContextManager[Transport]: ...


class Backend(KernelspecSource, Provisioner, TransportFactory, Protocol):
    """The three seams, filled by one object."""
