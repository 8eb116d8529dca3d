"""The one wiring: the server, the simulation and the tests all start and stop the actors here."""

import os
from functools import partial
from typing import Any

import trio

from ganymede.actors.claims.actor import ClaimsActor
from ganymede.actors.execution.actor import ExecutionActor
from ganymede.actors.files.actor import FilesActor
from ganymede.actors.handles import Actors
from ganymede.actors.kernel.handle import Place
from ganymede.actors.kernel.services import Location, Services
from ganymede.actors.notebook_runs import task
from ganymede.actors.notebook_runs.actor import NotebookRunsActor
from ganymede.actors.notebook_runs.handle import Drain, InterruptAll
from ganymede.actors.restore.actor import RestoreActor
from ganymede.actors.restore.handle import StoreHistories
from ganymede.actors.rooms import actor as room
from ganymede.actors.rooms.handle import StopRooms
from ganymede.actors.rooms.log import COMPACT_AFTER_BYTES
from ganymede.actors.rooms.registry import Registry
from ganymede.actors.runtime.spawn import spawn
from ganymede.actors.sessions.actor import SessionsActor
from ganymede.actors.supervisor.actor import Supervisor
from ganymede.config import Policy
from ganymede.protocol.message import Author
from ganymede.seams import Backend
from ganymede.storage.storage import Storage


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
    restore, claims = RestoreActor(storage, author), ClaimsActor()
    for_kernels.setdefault("locate", partial(_locate, storage))
    supervisor = Supervisor(
        Services(backend, backend, backend, policy, author, restore=restore.handle, **for_kernels)
    )
    sessions = SessionsActor(supervisor.handle, author.new_id)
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
    for actor in (restore, claims, supervisor, sessions, rooms, files, execution, runs):
        spawn(nursery, type(actor).__name__, actor.live)
    return Actors(
        supervisor.handle,
        sessions.handle,
        files.handle,
        rooms.handle,
        execution.handle,
        restore.handle,
        runs.handle,
    )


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


async def _locate(storage: Storage, place: Place) -> Location:
    root = storage.root
    cwd = root.folder / place.folder
    if place.folder and not os.path.isabs(place.folder):
        cwd = await storage.threads.run(root.nearest_folder, place.folder)
    return Location(str(cwd), str(root.folder / place.notebook) if place.notebook else None)
