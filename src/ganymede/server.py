"""Wiring: builds the backends, the actors and the listener from a config, and takes them down in order."""

import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import trio
from attrs import frozen

from ganymede.actors.execution.desk import Desk
from ganymede.actors.execution.runs import Runs
from ganymede.actors.files import Files
from ganymede.actors.messages import Place
from ganymede.actors.plans import Plans
from ganymede.actors.seams import Backend
from ganymede.actors.services import Location, Services
from ganymede.actors.sessions import SessionsActor
from ganymede.actors.supervisor import Supervisor
from ganymede.backends.inbox import Inbox
from ganymede.backends.local import LocalKernels
from ganymede.backends.registered import Callbacks, RegisteredKernels
from ganymede.config import Config, require_mcp, user_name
from ganymede.http.app import build_app
from ganymede.http.listener import Listener, bind
from ganymede.http.site import Site
from ganymede.notebooks.disk import Root
from ganymede.notebooks.ledger import Ledger
from ganymede.notebooks.room_store import RoomStore
from ganymede.protocol.message import Author

if TYPE_CHECKING:
    from ganymede.backends.gateway import GatewayKernels

Task = Callable[[], Awaitable[None]]


@frozen
class Running:
    site: Site
    registered: RegisteredKernels

    @property
    def url(self) -> str:
        token = self.site.config.token
        return self.site.address + (f"?{urlencode({'token': token})}" if token else "")


@asynccontextmanager
async def open_server(
    config: Config, inbox: Inbox, kernels: Sequence[tuple[bytes, Callbacks]] = ()
) -> AsyncIterator[Running]:
    """Listens inside the block, with `kernels` registered from the first request. Leaving stops it."""
    author = Author(lambda: str(uuid.uuid4()), time.time)
    async with AsyncExitStack() as stack:
        socket = stack.enter_context(bind(config))
        others = _other_kernels(config, author)
        registered = RegisteredKernels(inbox, others, config.default_kernel)
        stack.callback(registered.release)
        for spec_json, host in kernels:
            registered.register(spec_json, host)

        site, tasks = _build_actors(config, author, registered, socket.getsockname()[1])
        running, other_routes = Running(site, registered), []
        if config.mcp:
            require_mcp()
            from ganymede.agents.endpoint import McpEndpoint

            tools = McpEndpoint(running.url)
            tasks.append(tools.live)
            other_routes.append(tools.route)
        listener = Listener(socket, build_app(site, other_routes))

        async with others.running() if others else nullcontext(), trio.open_nursery() as nursery:
            for task in (inbox.watch, *tasks, listener.serve):
                nursery.start_soon(task)
            yield running
            await _wind_down(site)
            await listener.stop()
            nursery.cancel_scope.cancel()


def _build_actors(config: Config, author: Author, backend: Backend, port: int) -> tuple[Site, list[Task]]:
    plans, locate = Plans(), partial(_locate, config.root_dir)
    supervisor = Supervisor(Services(backend, backend, backend, config.policy, author, locate, plans))
    sessions = SessionsActor(supervisor.handle, author.new_id)
    files = Files(Root(config.root_dir), RoomStore(config.state_dir / "rooms"), plans.move)
    desk = Desk(author, plans, partial(files.lease, "notebook"))
    ledger = Ledger(config.state_dir, config.root_dir)
    runs = Runs(ledger, supervisor.handle, desk, files, author.new_id, config.max_concurrent_runs)
    site = Site(config, port, author, supervisor.handle, sessions.handle, files, desk, runs)
    return site, [plans.live, supervisor.live, sessions.live, files.live, desk.live, runs.live]


async def _wind_down(site: Site) -> None:
    """Kernels go while their clients can still be told, and rooms only once the last outputs are in them."""
    site.runs.interrupt_all()
    await site.kernels.stop()
    await site.desk.drain()
    await site.runs.drain()
    await site.files.close_rooms()
    site.stopping.set()


def _other_kernels(config: Config, author: Author) -> "GatewayKernels | LocalKernels | None":
    if config.gateway_url:
        from ganymede.backends.gateway import GatewayKernels  # Its HTTP client is slow to import.

        return GatewayKernels(config.gateway_url, config.gateway_token, config.policy, author, user_name())
    return LocalKernels() if config.local_kernels else None


async def _locate(root: Path, place: Place) -> Location:
    cwd = await trio.to_thread.run_sync(_nearest_folder, root, place.folder) if place.folder else root
    return Location(str(cwd), str(root / place.notebook) if place.notebook else None)


def _nearest_folder(root: Path, folder: str) -> Path:
    """A notebook's folder may be gone by the time that its kernel restarts."""
    wanted = Path(os.path.realpath(root / folder))
    inside = (path for path in (wanted, *wanted.parents) if path.is_relative_to(root))
    return next(filter(os.path.isdir, inside), root)
