"""The one wiring: the server, the simulation and the tests all start, suspend and stop the actors here."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from trio._core._run import wait_all_tasks_blocked  # trio.testing has it too, but imports pytest.

from ganymede.actors.claims.actor import ClaimsActor
from ganymede.actors.execution.actor import ExecutionActor
from ganymede.actors.files.actor import FilesActor
from ganymede.actors.handles import Actors
from ganymede.actors.holdings.actor import HoldingsActor
from ganymede.actors.kernel.handle import Place
from ganymede.actors.kernel.services import Location, Services
from ganymede.actors.notebook_runs import task
from ganymede.actors.notebook_runs.actor import NotebookRunsActor
from ganymede.actors.notebook_runs.handle import Drain, InterruptAll, RecordRuns, SuspendRuns
from ganymede.actors.restore.actor import RestoreActor
from ganymede.actors.restore.handle import StoreHistories
from ganymede.actors.rooms import actor as room
from ganymede.actors.rooms.handle import SaveRooms, StopRooms, SuspendRooms
from ganymede.actors.rooms.log import COMPACT_AFTER_BYTES
from ganymede.actors.rooms.registry import Registry
from ganymede.actors.runtime.spawn import spawn
from ganymede.actors.sessions import records
from ganymede.actors.sessions.actor import SessionsActor
from ganymede.actors.supervisor.actor import Supervisor
from ganymede.config import Policy
from ganymede.errors import Fault, Refusal
from ganymede.protocol.message import Author
from ganymede.seams import Backend
from ganymede.storage import file_ids
from ganymede.storage.holdings import Held
from ganymede.storage.storage import Storage

SETTLE_SECS = 0.25
"""A kernel may print without end."""


def start_actors(
    nursery: trio.Nursery,
    backend: Backend,
    storage: Storage,
    author: Author,
    policy: Policy,
    *,
    can_share: bool,
    notebook_runs_at_once: int = 1,
    compact_after_bytes: int = COMPACT_AFTER_BYTES,
    **for_kernels: Any,
) -> Actors:
    """They live until the nursery is cancelled. `for_kernels` overrides what kernels are given."""
    restore, claims, holdings = RestoreActor(storage, author), ClaimsActor(), HoldingsActor(storage)
    for_kernels.setdefault("locate", partial(_locate, storage))
    for_kernels |= {"restore": restore.handle, "holdings": holdings.handle}
    supervisor = Supervisor(Services(backend, backend, backend, policy, author, **for_kernels))
    sessions = SessionsActor(supervisor.handle, holdings.handle, author.new_id)
    rooms = Registry(
        room.Services(storage, claims.handle, restore.handle, author.new_id, compact_after_bytes),
        can_share=can_share,
    )
    files = FilesActor(storage, claims.handle, rooms.handle)
    execution = ExecutionActor(author, restore.handle, rooms.handle, storage.work_threads)
    for_runs = task.Services(
        storage, supervisor.handle, execution.handle, author.now, trio.CapacityLimiter(notebook_runs_at_once)
    )
    runs = NotebookRunsActor(for_runs, files.handle, author.new_id)
    for actor in (restore, claims, holdings, supervisor, sessions, rooms, files, execution, runs):
        spawn(nursery, type(actor).__name__, actor.live)
    return Actors(
        supervisor.handle,
        sessions.handle,
        files.handle,
        rooms.handle,
        execution.handle,
        restore.handle,
        runs.handle,
        holdings.handle,
    )


async def take_over(storage: Storage) -> Held:
    """What killed servers have left. It comes before the actors, which forget where moved files were."""

    def take() -> Held:
        left = storage.store.holdings.take_over()
        whereabouts = partial(file_ids.whereabouts, storage.root, storage.store)
        for session_id, keys in left["session"].items():
            with suppress(Refusal):
                left["session"][session_id] = records.followed(keys, whereabouts)
        return left

    return await storage.store_threads.run(take)


async def go_on_with(actors: Actors, left: Held) -> None:
    """Call it before any client is let in."""
    with suppress(Fault):  # It is logged, and must not keep every later server from starting.
        await actors.sessions.inherit(left["session"], left["trace"])


async def set_suspended(actors: Actors, is_suspended: bool) -> None:
    """Stops the clocks and holds back launches, or lets both go on. One call must end before the next."""
    await actors.kernels.set_suspended(is_suspended)
    await actors.notebook_runs.ask(SuspendRuns(is_suspended))
    await actors.rooms.ask(SuspendRooms(is_suspended))


async def save_all(actors: Actors) -> bool:
    """Whether all could be saved. That includes what has reached the server and is on its way to a room."""
    with trio.move_on_after(SETTLE_SECS):
        await wait_all_tasks_blocked()
    outcomes: list[bool] = []

    async def save(ask: Callable[[], Awaitable[bool]]) -> None:
        try:
            outcomes.append(await ask())
        except Refusal:
            outcomes.append(False)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(save, partial(actors.rooms.ask, SaveRooms()))
        nursery.start_soon(save, partial(actors.restore.ask, StoreHistories()))
        nursery.start_soon(save, partial(actors.notebook_runs.ask, RecordRuns()))
        nursery.start_soon(save, actors.holdings.store)
    return all(outcomes)


async def stop_actors(actors: Actors) -> None:
    """Kernels go while their clients can still be told, and rooms only once the last outputs are in them.

    It is only a quicker way to where a kill would lead: the next server finds the same in the store.
    """
    await actors.notebook_runs.ask(InterruptAll())
    await actors.kernels.stop()
    await actors.execution.drain()
    await actors.notebook_runs.ask(Drain())
    await actors.rooms.ask(StopRooms())
    await actors.restore.ask(StoreHistories())
    await actors.sessions.list()  # It lets go of the sessions whose kernels are dead.
    await actors.holdings.store()


async def _locate(storage: Storage, place: Place) -> Location:
    root = storage.root
    cwd = root.folder / place.folder
    if place.folder and not os.path.isabs(place.folder):
        cwd = await storage.threads.run(root.nearest_folder, place.folder)
    return Location(str(cwd), str(root.folder / place.notebook) if place.notebook else None)
