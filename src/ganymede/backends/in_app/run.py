"""One run of a kernel that the app hosts."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Protocol

import trio
from trio.lowlevel import ParkingLot

from ganymede.backends.in_app.files_tokens import FilesTokens
from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.turns import in_its_turn
from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message, from_json, to_json
from ganymede.seams import CannotSend, Ending, Launch, Run, RunEnded

logger = logging.getLogger(__name__)

BATCH_MESSAGES = 24  # Another kernel's round trip waits for a batch at each of its steps.
LAST_BATCHES = 64  # A host may go on delivering without end.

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


@asynccontextmanager
async def hosted_run(
    new_run: "Callable[[Launch], HostedRun]", files_tokens: FilesTokens, launch: Launch
) -> AsyncIterator[Run]:
    with files_tokens.granted(launch.kernel_id, launch.spec) as files:
        run = new_run(launch)
        run.start(files)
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

    def start(self, files: Json) -> None:
        launch = self._launch
        description = {
            "kernelspec": launch.spec.name,
            "cwd": launch.cwd,
            "env": {**launch.spec.env, **launch.env},
            "run_id": launch.run_id,
        }
        try:
            code = self._host.start(launch.kernel_id, jsontext.dump(description | files))
            refusal = f"returned {code}" if code else None
        except Exception as error:
            logger.exception("The start callback of %s failed", launch.spec.name)
            refusal = f"raised {error!r}"
        if refusal:
            self._is_closed = True
            self._close_queue()
            raise RunEnded(Ending(f"could not be started: the app's start callback {refusal}"))

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self._close_queue():
            try:
                self._host.stop(self._launch.kernel_id)
            except Exception:
                logger.exception("The stop callback of %s failed", self._launch.spec.name)

    def _close_queue(self) -> bool:
        """What the host logged last may say why its run failed."""
        for _ in range(LAST_BATCHES):
            for channel, data in (entries := self._queue.take(BATCH_MESSAGES)):
                self._log(channel, data)
            if not entries or entries[-1][0] in _ENDINGS:
                break
        return self._queue.close()

    def _log(self, channel: str, data: bytes) -> bool:
        if channel in ("stdout", "stderr"):
            self._launch.log("stdout" if channel == "stdout" else "stderr", data.decode("utf-8", "replace"))
        return channel in ("stdout", "stderr")

    def signal_interrupt(self) -> None:
        raise AssertionError("a registered kernel is interrupted by message")

    def dismiss(self) -> None:
        self._ending = self._ending or Ending("answered shutdown_request and was stopped")
        self._wake()

    def send(self, message: Message) -> bool:
        return self._tell_host(message.channel, to_json(message))

    def _is_live(self) -> bool:
        return not self._is_closed and self._queue.is_live()

    def _tell_host(self, channel: str, msg_json: bytes) -> bool:
        if not self._is_live():
            return False
        try:
            self._host.send(self._launch.kernel_id, channel, msg_json)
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
        if self._log(channel, data):
            return None
        try:
            return self._parse(channel, data)
        except BadInput as error:
            self._launch.log("lifecycle", f"Dropped a message on {channel}: {error}")
            return None

    def _parse(self, channel: str, data: bytes) -> Message | None:
        return from_json(channel, data)

    def _wake(self) -> None:
        if self._is_closed or self._queue.is_live():
            self._waiting.unpark()
        else:
            in_its_turn(self._waiting.unpark)
