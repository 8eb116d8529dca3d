"""One life of a kernel: the task that waits on the outside world so that the kernel's actor need not."""

from functools import partial

import trio

from ganymede.actors.kernel.handle import Closed, Launched, Place, Received, ToKernel
from ganymede.actors.kernel.log import KernelLog
from ganymede.actors.kernel.services import Services
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.actors.runtime.spawn import contain
from ganymede.actors.runtime.stopwatch import Stopwatch
from ganymede.errors import Refusal
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.seams import Ending, Launch, Run, RunEnded, Transport


class RunTask:
    """The actor fills in `run`, `transport`, `ready_at` and `quiet_log_seq` as it learns of them."""

    def __init__(
        self,
        number: int,
        services: Services,
        mailbox: Mailbox[ToKernel],
        log: KernelLog,
        stopwatch: Stopwatch,
        adopts: bool,
    ) -> None:
        self.number = number
        self.quiet_log_seq = log.last_seq
        """The log up to here says nothing of why the run may end."""
        self.run: Run | None = None
        self.transport: Transport | None = None
        self.ready_at = stopwatch.now() if adopts else None
        self.killed_as: Ending | None = None
        self._services = services
        self._mailbox = mailbox
        self._log = log
        self._stopwatch = stopwatch
        self._adopts = adopts
        self._scope = trio.CancelScope()

    @property
    def ready_secs(self) -> float | None:
        return None if self.ready_at is None else self._stopwatch.now() - self.ready_at

    def kill(self, ending: Ending) -> None:
        self.killed_as = self.killed_as or ending
        self.run = self.transport = None
        self._scope.cancel()

    async def live(self, kernel_id: str, spec: Kernelspec, place: Place) -> None:
        ending = Ending("was cancelled")
        try:
            with self._scope:
                ending = await self._launch_and_listen(kernel_id, spec, place)
        except RunEnded as ended:
            ending = ended.ending
        except BaseException as error:
            contain(error, f"The backend of kernel {kernel_id}")
            ending = Ending(f"was ended by an error in the server: {error!r}")
        await self._mailbox.tell(Closed(self.number, self.killed_as or ending))

    async def _launch_and_listen(self, kernel_id: str, spec: Kernelspec, place: Place) -> Ending:
        services = self._services
        location = await services.locate(place)
        if spec.is_stand_in and not self._adopts:
            spec = await self._find(spec)
        await self._stopwatch.wait_until_running()
        await trio.lowlevel.checkpoint_if_cancelled()
        env = {**place.env, "JPY_SESSION_NAME": location.notebook} if location.notebook else place.env
        run_id, keep_trace = f"{kernel_id}.{self.number}", partial(services.holdings.hold, "trace", kernel_id)
        launch = Launch(kernel_id, run_id, spec, location.cwd, env, self._log.write, keep_trace, self._adopts)
        async with services.provisioner.launch(launch) as run, services.transports.connect(run) as transport:
            await self._mailbox.tell(Launched(self.number, run, transport))
            while True:
                try:
                    messages = await transport.receive()
                except RunEnded as ended:
                    return ended.ending
                await self._mailbox.tell(Received(self.number, messages))

    async def _find(self, stand_in: Kernelspec) -> Kernelspec:
        try:
            spec = await self._services.specs.find(stand_in.name)
        except Refusal as refusal:
            raise RunEnded(Ending(f"could not be started: {str(refusal).rstrip('.')}")) from None
        if spec.origin != stand_in.origin:
            why = f"{spec.name} was {stand_in.origin} and is now {spec.origin}. Choose the kernel again"
            raise RunEnded(Ending(f"could not be started: {why}"))
        return spec
