"""Makes some of the scripted app's kernels outlive a kill of the server, as a gateway's do."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from random import Random

from ganymede.backends.chain import KernelChain
from ganymede.protocol.jsontext import Json
from ganymede.seams import KeepTrace, Launch, Run
from ganymede.sim.kernels.host import ScriptedHost

SURVIVORS = 0.7


class WithSurvivors(KernelChain):
    def __init__(self, host: ScriptedHost) -> None:
        super().__init__(host.inbox)
        self._host = host
        self._keepers: dict[str, KeepTrace] = {}
        self.register(b'{"name": "app"}', host)

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncIterator[Run]:
        if launch.adopts:
            self._host.adopted.add(launch.run_id)
        async with super().launch(launch) as run:
            if Random(f"{self._host.scenario.seed} {launch.kernel_id}").random() < SURVIVORS:
                self._keepers[launch.kernel_id] = launch.keep_trace
                await launch.keep_trace({"id": launch.kernel_id})
            yield run

    def inherit(self, kernel_id: str, trace: Json, keep_trace: KeepTrace) -> bool:
        self._keepers[kernel_id] = keep_trace
        return True

    async def forget(self, kernel_id: str) -> None:
        if keep_trace := self._keepers.pop(kernel_id, None):
            await keep_trace(None)
