"""Kernels that the app runs itself, in front of the server's other kernels or of none."""

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Protocol

import trio
from attrs import evolve
from trio.lowlevel import ParkingLot

from ganymede.actors.seams import Backend, CannotSend, Ending, Launch, Run, RunEnded, Transport
from ganymede.backends.inbox import Inbox
from ganymede.protocol import jsontext
from ganymede.protocol.errors import BadInput, Conflict, NotFound, Unavailable
from ganymede.protocol.kernelspec import Catalog, Kernelspec, read_kernelspec
from ganymede.protocol.message import Message, from_json, to_json

logger = logging.getLogger(__name__)

BATCH_MESSAGES = 24  # Another kernel's round trip waits for a batch at each of its steps.

_ENDINGS = {
    "lost": Ending("was stopped by the system", lost=True),
    "exited": Ending("exited unexpectedly"),
}


class Callbacks(Protocol):
    """A host, as ganymede.h describes it."""

    def start(self, kernel_id: str, launch_json: bytes) -> int: ...

    def send(self, kernel_id: str, channel: str, msg_json: bytes) -> None: ...

    def stop(self, kernel_id: str) -> None: ...

    def release(self) -> None: ...


class RegisteredKernels:
    def __init__(self, inbox: Inbox, behind: Backend | None = None, default: str | None = None) -> None:
        self._inbox = inbox
        self._behind = behind
        self._default = default.lower() if default else None
        self._specs: dict[str, Kernelspec] = {}
        self._hosts: dict[Kernelspec, Callbacks] = {}
        self._is_released = False

    def register(self, spec_json: bytes, host: Callbacks) -> None:
        keys = jsontext.parse_object(spec_json, "the kernel's spec")
        spec = read_kernelspec(
            jsontext.required(keys, "name", str), keys | {"interrupt_mode": "message"}, "in-app"
        )
        if self._is_released:
            raise Unavailable("The server has stopped.")
        if spec.name in self._specs:
            raise Conflict(f"A kernel named {spec.name!r} is already registered.")
        self._specs[spec.name] = spec
        self._hosts[spec] = host

    def release(self) -> None:
        """Call once every kernel is gone."""
        self._is_released = True
        hosts, self._hosts = self._hosts, {}
        for spec, host in hosts.items():
            try:
                host.release()
            except Exception:
                logger.exception("The release callback of %s failed", spec.name)

    async def catalog(self) -> Catalog:
        behind = await self._behind.catalog() if self._behind else Catalog()
        return evolve(
            behind,
            specs={name: spec for name, spec in behind.specs.items() if name not in self._specs}
            | self._specs,
            default=self._default or behind.default or next(iter(self._specs), None),
            problems={name: text for name, text in behind.problems.items() if name not in self._specs},
        )

    async def find(self, name: str | None) -> Kernelspec:
        registered = self._specs.get((name or self._default or "").lower())
        return registered or (await self.catalog()).choose(name)

    async def resource(self, spec: Kernelspec, file_name: str) -> bytes:
        if spec in self._hosts or not self._behind:
            raise NotFound(f"The kernel {spec.name!r} has no file {file_name!r}.")
        return await self._behind.resource(spec, file_name)

    def launch(self, launch: Launch) -> AbstractAsyncContextManager[Run]:
        if host := self._hosts.get(launch.spec):
            return _hosted_run(host, self._inbox, launch)
        assert self._behind
        return self._behind.launch(launch)

    def connect(self, run: Run) -> AbstractAsyncContextManager[Transport]:
        if isinstance(run, HostedRun):
            return nullcontext(run)
        assert self._behind
        return self._behind.connect(run)

    async def forget(self, kernel_id: str) -> None:
        if self._behind:
            await self._behind.forget(kernel_id)


@asynccontextmanager
async def _hosted_run(host: Callbacks, inbox: Inbox, launch: Launch) -> AsyncIterator[Run]:
    run = HostedRun(host, inbox, launch)
    run.start()
    try:
        yield run
    finally:
        run.close()


class HostedRun:
    """Both the run and its transport: a host's callbacks are all there is to either."""

    hears_iopub = True

    def __init__(self, host: Callbacks, inbox: Inbox, launch: Launch) -> None:
        self._host = host
        self._launch = launch
        self._waiting = ParkingLot()
        self._ending: Ending | None = None
        self._is_closed = False
        # Opened before start, which may deliver from inside the call.
        self._queue = inbox.open(launch.kernel_id, launch.run_id, self._wake)

    def start(self) -> None:
        launch = self._launch
        description = {
            "kernelspec": launch.spec.name,
            "cwd": launch.cwd,
            "env": {**launch.spec.env, **launch.env},
            "run_id": launch.run_id,
        }
        try:
            code = self._host.start(launch.kernel_id, jsontext.dump(description))
            refusal = f"returned {code}" if code else None
        except Exception as error:
            logger.exception("The start callback of %s failed", launch.spec.name)
            refusal = f"raised {error!r}"
        if refusal:
            self._is_closed = True
            self._queue.close()
            raise RunEnded(Ending(f"could not be started: the app's start callback {refusal}"))

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self._queue.close():
            try:
                self._host.stop(self._launch.kernel_id)
            except Exception:
                logger.exception("The stop callback of %s failed", self._launch.spec.name)

    def signal_interrupt(self) -> None:
        raise AssertionError("a registered kernel is interrupted by message")

    def dismiss(self) -> None:
        self._ending = self._ending or Ending("answered shutdown_request and was stopped")
        self._wake()

    def send(self, message: Message) -> bool:
        if self._is_closed or not self._queue.is_live():
            return False
        try:
            self._host.send(self._launch.kernel_id, message.channel, to_json(message))
        except Exception as error:
            logger.exception("The send callback of %s failed", self._launch.spec.name)
            raise CannotSend(f"The app's send callback raised {error!r}.") from error
        return True

    async def receive(self) -> list[Message]:
        has_yielded = False
        while not self._ending:
            if not (entries := self._queue.take(BATCH_MESSAGES)):
                await self._waiting.park()
                has_yielded = True
                continue
            messages = [message for entry in entries if (message := self._read(*entry))]
            if not has_yielded:
                await trio.lowlevel.checkpoint()
            return messages
        raise RunEnded(self._ending)

    def _read(self, channel: str, data: bytes) -> Message | None:
        if channel in _ENDINGS:
            self._ending = _ENDINGS[channel]
            return None
        try:
            return from_json(channel, data)
        except BadInput as error:
            self._launch.log("lifecycle", f"Dropped a message on {channel}: {error}")
            return None

    def _wake(self) -> None:
        self._waiting.unpark()
