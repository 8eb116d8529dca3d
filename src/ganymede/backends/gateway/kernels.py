"""The three seams, filled by a gateway."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from urllib.parse import quote

import trio

from ganymede.backends.gateway.api import REQUEST_SECS, GatewayApi
from ganymede.backends.gateway.remote import RemoteKernel, RemoteRun
from ganymede.backends.gateway.specs import RemoteSpecs
from ganymede.config import Policy
from ganymede.errors import BadGateway, BadInput, NotFound
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Catalog, Kernelspec
from ganymede.protocol.message import Author
from ganymede.seams import Ending, Launch, Run, RunEnded, Transport

logger = logging.getLogger(__name__)

LEAST_DELETE_SECS = 1.0


class GatewayKernels:
    def __init__(self, url: str, token: str | None, policy: Policy, author: Author, user: str) -> None:
        self._api = GatewayApi(url, token)
        self._policy = policy
        self._author = author
        self._user = os.environ.get("KERNEL_USERNAME") or user
        self._kernels: dict[str, RemoteKernel] = {}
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

    async def forget(self, kernel_id: str) -> None:
        if remote := self._kernels.pop(kernel_id, None):
            remote.delete()
            with trio.move_on_after(max(self._policy.shutdown_grace_secs, LEAST_DELETE_SECS)):
                await remote.deleted.wait()

    async def _begin_run(self, launch: Launch) -> RemoteRun:
        seconds = self._policy.startup_timeout_secs
        if (remote := self._kernels.get(launch.kernel_id)) and not remote.is_gone:
            with suppress(NotFound):
                return await remote.begin_run(seconds)
            remote.delete()
        remote = self._kernels[launch.kernel_id] = RemoteKernel(self._api, self._author, launch)
        self._nursery.start_soon(
            _contained, remote, {"name": launch.spec.name, "env": self._env(launch)}, seconds
        )
        return await remote.begin_run(seconds)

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


async def _contained(remote: RemoteKernel, request: Json, startup_secs: float) -> None:
    try:
        # Longer than the launch may take, so that we learn the id of a kernel that comes too late.
        await remote.live(request, 2 * startup_secs)
    except Exception as error:
        logger.exception("The link to a gateway's kernel failed")
        remote.created.refuse(BadGateway(f"The link to the gateway failed: {error!r}"))
