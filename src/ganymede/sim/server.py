"""A server on the fake machine, which is started, stopped and killed again and again."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from ganymede.actors.handles import Actors
from ganymede.actors.system import go_on_with, start_actors, stop_actors, take_over
from ganymede.config import Policy
from ganymede.errors import Refusal
from ganymede.protocol.message import Author
from ganymede.seams import Backend
from ganymede.sim.history import History, Saw
from ganymede.sim.machine import ROOT, Killed, Machine, Process
from ganymede.storage import drafts
from ganymede.storage.root import Root

LONGEST_STOP_SECS = 60


class Server:
    actors: Actors
    process: Process

    def __init__(
        self,
        name: str,
        state_dir: str,
        machine: Machine,
        history: History,
        policy: Policy,
        new_backend: Callable[[trio.Nursery], Backend],
        **for_actors: Any,
    ) -> None:
        self.name = name
        self._state_dir = state_dir
        self._machine = machine
        self._history = history
        self._policy = policy
        self._new_backend = new_backend
        self._for_actors = for_actors
        self._ids = (f"{number}-{name}" for number in itertools.count(1))
        self._up = trio.Event()
        self._stopping = trio.Event()
        self._is_running = False

    @property
    def is_up(self) -> bool:
        return self._up.is_set()

    async def wait_until_up(self) -> None:
        while not self.is_up:
            await self._up.wait()

    async def wait_until_stopped(self) -> None:
        """If it is stopping."""
        with trio.move_on_after(LONGEST_STOP_SECS):
            while self._is_running and self._stopping.is_set():
                await trio.sleep(1)

    def start(self, nursery: trio.Nursery) -> None:
        if not self._is_running:
            self._is_running, self._stopping = True, trio.Event()
            self.process = Process(self._machine, self.name, self._state_dir)
            self._history.note(Saw.SERVER, self.name, what="starts")
            nursery.start_soon(self._live, self.process, self._stopping)

    def stop(self) -> None:
        if self.is_up:
            self._history.note(Saw.SERVER, self.name, what="is asked to stop")
            self._up = trio.Event()
            self._stopping.set()

    def kill(self, how: str) -> None:
        if self._is_running:
            self._history.note(Saw.SERVER, self.name, what=how)
            self._is_running = False
            if self.is_up:
                self._up = trio.Event()
            self.process.scope.cancel()

    async def list_folder(self, folder: Path) -> None:
        """As a file browser does."""
        names = [entry.name for entry in self.process.entries(folder)]
        await self.process.run(drafts.tidy, Root(Path(ROOT), self.process), folder, names)

    async def _live(self, process: Process, stopping: trio.Event) -> None:
        storage, author = process.storage(next(self._ids)), Author(lambda: next(self._ids), trio.current_time)
        with process.scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            left = await take_over(storage)
            async with trio.open_nursery() as nursery:
                backend = self._new_backend(nursery)
                actors = self.actors = start_actors(
                    nursery, backend, storage, author, self._policy, **self._for_actors
                )
                with suppress(Refusal, Killed):
                    await go_on_with(actors, left)
                await trio.lowlevel.checkpoint_if_cancelled()
                self._up.set()
                await stopping.wait()
                with suppress(Refusal, Killed):  # It was killed as it stopped.
                    await stop_actors(actors)
                    storage.store.close()
                    self.kill("has stopped")
