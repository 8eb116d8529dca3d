"""The three seams, filled by a gateway."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from urllib.parse import quote

import trio

from ganymede.backends.gateway.api import REQUEST_SECS, GatewayApi
from ganymede.backends.gateway.remote import GONE, RemoteKernel, RemoteRun
from ganymede.backends.gateway.specs import RemoteSpecs
from ganymede.config import Policy
from ganymede.errors import BadGateway, BadInput, NotFound
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Catalog, Kernelspec
from ganymede.protocol.message import Author
from ganymede.seams import Ending, KeepTrace, Launch, Run, RunEnded, Transport

logger = logging.getLogger(__name__)

LEAST_DELETE_SECS = 1.0


class GatewayKernels:
    def __init__(self, url: str, token: str | None, policy: Policy, author: Author, user: str) -> None:
        self._api = GatewayApi(url, token)
        self._policy = policy
        self._author = author
        self._user = os.environ.get("KERNEL_USERNAME") or user
        self._kernels: dict[str, RemoteKernel] = {}
        self._inherited: dict[str, tuple[Json, KeepTrace]] = {}
        self._specs = RemoteSpecs(self._api, self._user)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with trio.open_nursery() as self._nursery:
            yield
            self._nursery.cancel_scope.cancel()
        await self._api.aclose()

    async def catalog(self) -> Catalog:
        return await self._specs.soon(self._nursery)

    async def find(self, name: str | None) -> Kernelspec:
        return (await self._specs.fresh(self._nursery)).choose(name)

    async def resource(self, spec: Kernelspec, file_name: str) -> bytes:
        return await self._api.fetch("GET", f"/kernelspecs/{spec.name}/{quote(file_name)}", REQUEST_SECS)

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncIterator[Run]:
        try:
            run = await self._begin_run(launch)
        except (BadGateway, BadInput, NotFound) as refusal:
            raise RunEnded(Ending(f"could not be started: {str(refusal).rstrip('.')}")) from None
        try:
            yield run
        finally:
            run.end(Ending("was ended by the server"))

    def connect(self, run: Run) -> AbstractAsyncContextManager[Transport]:
        assert isinstance(run, RemoteRun)
        return nullcontext(run)

    def inherit(self, kernel_id: str, trace: Json, keep_trace: KeepTrace) -> bool:
        if is_ours := trace["url"] == self._api.url:
            self._inherited[kernel_id] = trace, keep_trace
        return bool(is_ours)

    async def forget(self, kernel_id: str) -> None:
        self._go_on_with_inherited(kernel_id, logger.debug)
        if remote := self._kernels.pop(kernel_id, None):
            remote.delete()
            with trio.move_on_after(max(self._policy.shutdown_grace_secs, LEAST_DELETE_SECS)):
                await remote.deleted.wait()

    async def _begin_run(self, launch: Launch) -> RemoteRun:
        seconds, log = self._policy.startup_timeout_secs, partial(launch.log, "lifecycle")
        if inherited := self._go_on_with_inherited(launch.kernel_id, log):
            if launch.adopts:
                try:
                    return await inherited.begin_run(seconds)
                except NotFound:
                    raise RunEnded(GONE) from None
            inherited.must_restart()
        if (remote := self._kernels.get(launch.kernel_id)) and not remote.is_gone:
            with suppress(NotFound):
                return await remote.begin_run(seconds)
            remote.delete()
        if remote:
            remote.is_replaced = True
        remote = self._kernels[launch.kernel_id] = RemoteKernel(
            self._api, self._author, log, launch.keep_trace
        )
        request = {"name": launch.spec.name, "env": self._env(launch)}
        # Longer than the launch may take, so that we learn the id of a kernel that comes too late.
        self._nursery.start_soon(_contained, remote, partial(remote.live, request, 2 * seconds))
        return await remote.begin_run(seconds)

    def _go_on_with_inherited(self, kernel_id: str, log: Callable[[str], None]) -> RemoteKernel | None:
        if kernel_id not in self._inherited:
            return None
        trace, keep_trace = self._inherited.pop(kernel_id)
        remote = self._kernels[kernel_id] = RemoteKernel(self._api, self._author, log, keep_trace)
        self._nursery.start_soon(_contained, remote, partial(remote.go_on, trace))
        return remote

    def _env(self, launch: Launch) -> dict[str, str]:
        """Gateways pass on only KERNEL_*."""
        defaults = {
            "KERNEL_USERNAME": self._user,
            "KERNEL_LAUNCH_TIMEOUT": str(round(self._policy.startup_timeout_secs)),
            "KERNEL_WORKING_DIR": launch.cwd,
        }
        ours = {f"KERNEL_{name}": value for name, value in launch.env.items() if name.startswith("GANYMEDE_")}
        given = {**os.environ, **launch.env, **ours}
        return defaults | {name: value for name, value in given.items() if name.startswith("KERNEL_")}


async def _contained(remote: RemoteKernel, live: Callable[[], Awaitable[None]]) -> None:
    try:
        await live()
    except Exception as error:
        logger.exception("The link to a gateway's kernel failed")
        remote.created.refuse(BadGateway(f"The link to the gateway failed: {error!r}"))
