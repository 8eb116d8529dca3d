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

from ganymede.actors.execution.actor import Desk
from ganymede.actors.files.actor import Files
from ganymede.actors.kernel.handle import Place
from ganymede.actors.kernel.services import Location, Services
from ganymede.actors.notebook_runs.actor import Runs
from ganymede.actors.restore.actor import Plans
from ganymede.actors.sessions.actor import SessionsActor
from ganymede.actors.supervisor.actor import Supervisor
from ganymede.backends.chain import KernelChain
from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.run import Callbacks
from ganymede.backends.local.kernels import LocalKernels
from ganymede.config import Config, require_mcp, user_name
from ganymede.http.app import build_app
from ganymede.http.context import Context
from ganymede.http.transport.listener import Listener, bind
from ganymede.protocol.message import Author
from ganymede.seams import Backend
from ganymede.storage.disk import Root
from ganymede.storage.ledger import Ledger
from ganymede.storage.room_store import RoomStore

if TYPE_CHECKING:
    from ganymede.backends.gateway import GatewayKernels

Task = Callable[[], Awaitable[None]]


@frozen
class Running:
    context: Context
    registered: KernelChain

    @property
    def url(self) -> str:
        token = self.context.config.token
        return self.context.address + (f"?{urlencode({'token': token})}" if token else "")


@asynccontextmanager
async def open_server(
    config: Config, inbox: Inbox, kernels: Sequence[tuple[bytes, Callbacks]] = ()
) -> AsyncIterator[Running]:
    """Listens inside the block, with `kernels` registered from the first request. Leaving stops it."""
    author = Author(lambda: str(uuid.uuid4()), time.time)
    async with AsyncExitStack() as stack:
        socket = stack.enter_context(bind(config))
        others = _other_kernels(config, author)
        registered = KernelChain(inbox, others, config.default_kernel)
        stack.callback(registered.release)
        for spec_json, host in kernels:
            registered.register(spec_json, host)

        context, tasks = _build_actors(config, author, registered, socket.getsockname()[1])
        running, other_routes = Running(context, registered), []
        if config.mcp:
            require_mcp()
            from ganymede.extensions.mcp.endpoint import McpEndpoint

            tools = McpEndpoint(running.url)
            tasks.append(tools.live)
            other_routes.append(tools.route)
        listener = Listener(socket, build_app(context, other_routes))

        async with others.running() if others else nullcontext(), trio.open_nursery() as nursery:
            for task in (inbox.watch, *tasks, listener.serve):
                nursery.start_soon(task)
            yield running
            await _wind_down(context)
            await listener.stop()
            nursery.cancel_scope.cancel()


def _build_actors(config: Config, author: Author, backend: Backend, port: int) -> tuple[Context, list[Task]]:
    plans, locate = Plans(), partial(_locate, config.root_dir)
    supervisor = Supervisor(Services(backend, backend, backend, config.policy, author, locate, plans))
    sessions = SessionsActor(supervisor.handle, author.new_id)
    files = Files(Root(config.root_dir), RoomStore(config.state_dir / "rooms"), plans.move)
    desk = Desk(author, plans, partial(files.lease, "notebook"))
    ledger = Ledger(config.state_dir, config.root_dir)
    runs = Runs(ledger, supervisor.handle, desk, files, author.new_id, config.max_concurrent_runs)
    context = Context(config, port, author, supervisor.handle, sessions.handle, files, desk, runs)
    return context, [plans.live, supervisor.live, sessions.live, files.live, desk.live, runs.live]


async def _wind_down(context: Context) -> None:
    """Kernels go while their clients can still be told, and rooms only once the last outputs are in them."""
    context.runs.interrupt_all()
    await context.kernels.stop()
    await context.desk.drain()
    await context.runs.drain()
    await context.files.close_rooms()
    context.stopping.set()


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
