"""Builds the backends, the storage and the listener from a config, around the actors."""

import importlib.util
import secrets
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

import trio
from attrs import Factory, define

from ganymede import extensions
from ganymede.actors import system
from ganymede.actors.handles import Actors
from ganymede.actors.runtime import memory
from ganymede.actors.runtime.spawn import spawn
from ganymede.actors.runtime.threads import RealThreads, prompt_switches
from ganymede.backends.chain import KernelChain
from ganymede.backends.in_app.files_tokens import FilesTokens
from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.run import Callbacks
from ganymede.backends.local.kernels import LocalKernels
from ganymede.config import Config, RandomToken, user_name
from ganymede.http.app import build_app
from ganymede.http.auth import Auth
from ganymede.http.context import Context
from ganymede.http.transport import sigpipe
from ganymede.http.transport.listener import Listener
from ganymede.http.transport.port import Port
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Author
from ganymede.storage.database import SqliteFile
from ganymede.storage.last_server import LastServer
from ganymede.storage.ledger import Ledger
from ganymede.storage.moving import first_path, follow_move
from ganymede.storage.os_disk import OsDisk
from ganymede.storage.rewrites import Rewrites
from ganymede.storage.root import Root
from ganymede.storage.storage import Storage
from ganymede.storage.store import Store
from ganymede.storage.trust import JupyterNotary

if TYPE_CHECKING:
    from ganymede.backends.gateway import GatewayKernels

DISK_THREADS, STORE_THREADS, WORK_THREADS = 40, 8, 8


@define
class Running:
    """What an app can do to a server, from the server's own thread."""

    context: Context
    registered: KernelChain
    nursery: trio.Nursery
    """It is cancelled once the server has stopped."""
    is_suspended: bool = False
    """As the app last said. `suspend` and `resume` each bring the actors into line with it."""
    _switching: trio.Lock = Factory(trio.Lock)

    @property
    def actors(self) -> Actors:
        return self.context.actors

    async def suspend(self) -> bool:
        await self._switch()
        return await system.save_all(self.actors)

    async def resume(self) -> None:
        await self._switch()
        await self.context.port.check()

    async def unregister(self, name: str) -> None:
        spec = self.registered.withdraw(name)
        await self.actors.kernels.remove(spec.name)
        self.registered.release(spec)

    async def _switch(self) -> None:
        async with self._switching:
            await system.set_suspended(self.actors, self.is_suspended)


@asynccontextmanager
async def open_server(
    config: Config,
    inbox: Inbox,
    kernels: Sequence[tuple[bytes, Callbacks]],
    *,
    takes_over: bool,
    on_new_url: Callable[[str, Json], None],
) -> AsyncIterator[Running]:
    """Listens inside the block, with `kernels` registered from the first request. Leaving stops it.

    One that `takes_over` goes on from the last server on its root: with its port, and what a kill left.
    """
    author = Author(lambda: str(uuid.uuid4()), time.time)
    sigpipe.silence_outgoing()
    makers = extensions.enabled(config)
    async with AsyncExitStack() as stack:
        stack.enter_context(prompt_switches())
        storage, last = stack.enter_context(_storage(config, author, takes_over))
        port = stack.enter_context(closing(Port(config, last.port if config.port == 0 else None)))
        files_tokens = FilesTokens(lambda: f"{port.url}api/contents")
        others = _other_kernels(config, author)
        registered = KernelChain(inbox, others, config.default_kernel, files_tokens)
        stack.callback(registered.release_all)
        for spec_json, host in kernels:
            registered.register(spec_json, host)
        # A page cannot learn a new random token, so after a kill its login must go on without that.
        secret = (
            (last.login_secret or secrets.token_hex(24)) if isinstance(config.token, RandomToken) else None
        )
        auth = Auth(config, port.number, author.now, secret or config.token, files_tokens)

        def remember() -> None:
            last.remember(port.number if config.port == 0 else last.port, secret)

        def follow_port() -> None:
            remember()
            on_new_url(context.url, files_tokens.renew())

        remember()
        port.on_change = follow_port
        left = await system.take_over(storage) if takes_over else None
        async with others.running() if others else nullcontext(), trio.open_nursery() as nursery:
            actors = system.start_actors(
                nursery,
                registered,
                storage,
                author,
                config.policy,
                can_share=importlib.util.find_spec("pycrdt") is not None,
                notebook_runs_at_once=config.max_concurrent_runs,
            )
            context = Context(config, port, author, actors, auth)
            extended = [make(context) for make in makers]
            for extension in extended:
                if extension.live:
                    spawn(nursery, f"The extension {extension.name}", extension.live)
            if config.default_kernel and kernels:  # Otherwise the app has yet to register its own.
                spawn(nursery, "The check of default_kernel", registered.check_default)
            listener = Listener(port, build_app(context, extended))
            if left:
                await system.go_on_with(actors, left)
            spawn(nursery, "The return of memory", memory.give_back, restarts=True)
            spawn(nursery, "The app's inbox", inbox.watch, restarts=True)
            spawn(nursery, "The listener", listener.serve_connections)
            spawn(nursery, "The listener", listener.accept, restarts=True)
            yield Running(context, registered, nursery)
            await system.stop_actors(actors)
            context.stopping.set()
            await listener.stop()
            nursery.cancel_scope.cancel()


@contextmanager
def _storage(config: Config, author: Author, takes_over: bool) -> Iterator[tuple[Storage, LastServer]]:
    disk, state_dir = OsDisk(), config.state_dir
    database, ledger = SqliteFile(state_dir, config.root_dir), Ledger(state_dir, config.root_dir)
    follow_move(database, ledger, state_dir, config.root_dir)
    store = Store(database, disk, author.new_id(), author.now)
    rewrites = Rewrites(database, disk, config.root_dir)
    rewrites.recover()
    last = LastServer(disk, database.folder, takes_over=takes_over)
    with closing(last), closing(store), closing(ledger):
        threads = map(RealThreads, (DISK_THREADS, STORE_THREADS, WORK_THREADS))
        root = Root(
            config.root_dir,
            disk,
            rewrites,
            state_dir / "checkpoints/1",
            first_path(database, config.root_dir),
        )
        yield (
            Storage(root, store, JupyterNotary(state_dir), ledger, state_dir, state_dir / "rooms", *threads),
            last,
        )


def _other_kernels(config: Config, author: Author) -> "GatewayKernels | LocalKernels | None":
    if config.gateway_url:
        from ganymede.backends.gateway import GatewayKernels  # Its HTTP client is slow to import.

        return GatewayKernels(config.gateway_url, config.gateway_token, config.policy, author, user_name())
    return LocalKernels(config.tcp_kernels, config.state_dir) if config.local_kernels else None
