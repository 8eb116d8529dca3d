"""Builds the backends, the storage and the listener from a config, around the actors."""

import importlib.util
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from ganymede import extensions
from ganymede.actors.runtime import memory
from ganymede.actors.runtime.spawn import spawn
from ganymede.actors.runtime.threads import RealThreads
from ganymede.actors.system import start_actors, stop_actors
from ganymede.backends.chain import KernelChain
from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.run import Callbacks
from ganymede.backends.local.kernels import LocalKernels
from ganymede.config import Config, user_name
from ganymede.http.app import build_app
from ganymede.http.context import Context
from ganymede.http.transport import sigpipe
from ganymede.http.transport.listener import Listener, bind
from ganymede.protocol.message import Author
from ganymede.storage.database import SqliteFile
from ganymede.storage.ledger import Ledger
from ganymede.storage.os_disk import OsDisk
from ganymede.storage.rewrites import Rewrites
from ganymede.storage.root import Root
from ganymede.storage.storage import Storage
from ganymede.storage.store import Store
from ganymede.storage.trust import JupyterNotary

if TYPE_CHECKING:
    from ganymede.backends.gateway import GatewayKernels

DISK_THREADS, STORE_THREADS, WORK_THREADS = 40, 8, 8


@frozen
class Running:
    url: str
    registered: KernelChain


@asynccontextmanager
async def open_server(
    config: Config, inbox: Inbox, kernels: Sequence[tuple[bytes, Callbacks]] = ()
) -> AsyncIterator[Running]:
    """Listens inside the block, with `kernels` registered from the first request. Leaving stops it."""
    author = Author(lambda: str(uuid.uuid4()), time.time)
    sigpipe.silence_outgoing()
    async with AsyncExitStack() as stack:
        socket = stack.enter_context(bind(config))
        others = _other_kernels(config, author)
        registered = KernelChain(inbox, others, config.default_kernel)
        stack.callback(registered.release)
        for spec_json, host in kernels:
            registered.register(spec_json, host)
        makers = extensions.enabled(config)
        storage = stack.enter_context(_storage(config, author))

        async with others.running() if others else nullcontext(), trio.open_nursery() as nursery:
            actors = start_actors(
                nursery,
                registered,
                storage,
                author,
                config.policy,
                can_share=importlib.util.find_spec("pycrdt") is not None,
                notebook_runs_at_once=config.max_concurrent_runs,
            )
            context = Context(config, socket.getsockname()[1], author, actors)
            extended = [make(context) for make in makers]
            for extension in extended:
                if extension.live:
                    spawn(nursery, f"The extension {extension.name}", extension.live)
            if config.default_kernel and kernels:  # Otherwise the app has yet to register its own.
                spawn(nursery, "The check of default_kernel", registered.check_default)
            listener = Listener(socket, build_app(context, extended))
            spawn(nursery, "The return of memory", memory.give_back, restarts=True)
            spawn(nursery, "The app's inbox", inbox.watch, restarts=True)
            spawn(nursery, "The listener", listener.serve_connections)
            spawn(nursery, "The listener", listener.accept, restarts=True)
            yield Running(context.url, registered)
            await stop_actors(actors)
            context.stopping.set()
            await listener.stop()
            nursery.cancel_scope.cancel()


@contextmanager
def _storage(config: Config, author: Author) -> Iterator[Storage]:
    disk = OsDisk()
    database = SqliteFile(config.state_dir, config.root_dir)
    store = Store(database, disk, author.new_id(), author.now)
    rewrites = Rewrites(database, disk, config.root_dir)
    rewrites.recover()
    with closing(store), closing(Ledger(config.state_dir, config.root_dir)) as ledger:
        threads = map(RealThreads, (DISK_THREADS, STORE_THREADS, WORK_THREADS))
        state_dir = config.state_dir
        root = Root(config.root_dir, disk, rewrites, state_dir / "checkpoints/1")
        yield Storage(root, store, JupyterNotary(), ledger, state_dir, state_dir / "rooms", *threads)


def _other_kernels(config: Config, author: Author) -> "GatewayKernels | LocalKernels | None":
    if config.gateway_url:
        from ganymede.backends.gateway import GatewayKernels  # Its HTTP client is slow to import.

        return GatewayKernels(config.gateway_url, config.gateway_token, config.policy, author, user_name())
    return LocalKernels(config.tcp_kernels) if config.local_kernels else None
