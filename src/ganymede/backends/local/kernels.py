"""Kernels that are installed on this machine, run as subprocesses and spoken to over ZeroMQ."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from ganymede.backends.local import specs
from ganymede.backends.local.process import KernelProcess, run_process
from ganymede.backends.resources import read_resource
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Catalog, Kernelspec
from ganymede.seams import KeepTrace, Launch, Run, Transport

if TYPE_CHECKING:
    from ganymede.backends.local.zeromq import ZeroMQ

logger = logging.getLogger(__name__)


class LocalKernels:
    def __init__(self, tcp_kernels: Sequence[str], state_dir: Path) -> None:
        self._state_dir = state_dir
        self._tcp_kernels = {name.lower() for name in tcp_kernels}
        self._zeromq: ZeroMQ | None = None
        self._ports_in_use: set[int] = set()
        self._known_problems: set[str] = set()

    async def catalog(self) -> Catalog:
        catalog = await trio.to_thread.run_sync(specs.scan, abandon_on_cancel=True)
        problems = set(catalog.problems.values())
        for problem in sorted(problems - self._known_problems):
            logger.warning("Cannot use %s", problem)
        self._known_problems = problems
        return catalog

    async def find(self, name: str | None) -> Kernelspec:
        return (await self.catalog()).choose(name)

    async def resource(self, spec: Kernelspec, file_name: str) -> bytes:
        return await read_resource(spec, file_name)

    def launch(self, launch: Launch) -> AbstractAsyncContextManager[Run]:
        may_be_read = bool({"*", launch.spec.name} & self._tcp_kernels)
        return run_process(launch, self._ports_in_use, may_be_read, self._state_dir)

    def connect(self, run: Run) -> AbstractAsyncContextManager[Transport]:
        assert isinstance(run, KernelProcess)
        if not self._zeromq:
            from ganymede.backends.local.zeromq import ZeroMQ

            self._zeromq = ZeroMQ()
        return self._zeromq.connect(run)

    def inherit(self, kernel_id: str, trace: Json, keep_trace: KeepTrace) -> bool:
        return False

    async def forget(self, kernel_id: str) -> None:
        """A process leaves nothing behind."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._zeromq:
                self._zeromq.close()
