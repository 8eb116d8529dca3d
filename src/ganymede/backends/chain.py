"""Kernels that the app runs itself, in front of the server's other kernels or of none."""

import logging
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from attrs import evolve

from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.run import Callbacks, HostedRun, hosted_run
from ganymede.errors import Conflict, NotFound, Unavailable
from ganymede.protocol import jsontext
from ganymede.protocol.kernelspec import Catalog, Kernelspec, read_kernelspec
from ganymede.seams import Backend, Launch, Run, Transport

logger = logging.getLogger(__name__)


class KernelChain:
    def __init__(self, inbox: Inbox, behind: Backend | None = None, default: str | None = None) -> None:
        self._inbox = inbox
        self._behind = behind
        self._default = default.lower() if default else None
        self._specs: dict[str, Kernelspec] = {}
        self._hosts: dict[Kernelspec, Callbacks] = {}
        self._is_released = self._has_warned = False

    def register(self, spec_json: bytes, host: Callbacks) -> None:
        keys = jsontext.parse_object(spec_json, "the kernel's spec")
        spec = read_kernelspec(
            jsontext.required(keys, "name", str), keys | {"interrupt_mode": "message"}, "in-app"
        )
        if self._is_released:
            raise Unavailable("The server has stopped.")
        if spec.name in self._specs:
            raise Conflict(f"A kernel named {spec.name!r} is already registered.")
        self._specs[spec.name] = spec
        self._hosts[spec] = host

    def release(self) -> None:
        """Call once every kernel is gone."""
        self._is_released = True
        hosts, self._hosts = self._hosts, {}
        for spec, host in hosts.items():
            try:
                host.release()
            except Exception:
                logger.exception("The release callback of %s failed", spec.name)

    async def catalog(self) -> Catalog:
        behind = await self._behind.catalog() if self._behind else Catalog()
        catalog = evolve(
            behind,
            specs={name: spec for name, spec in behind.specs.items() if name not in self._specs}
            | self._specs,
            default=self._default or behind.default or next(iter(self._specs), None),
            problems={name: text for name, text in behind.problems.items() if name not in self._specs},
        )
        if self._default and self._default not in {*catalog.specs, *catalog.problems} and not catalog.outage:
            names = ", ".join(catalog.specs) or "none"
            problem = f"the setting default_kernel names it, and there is no such kernel. There are: {names}."
            if not self._has_warned:
                self._has_warned = True
                logger.warning("The kernel %r cannot be started: %s", self._default, problem)
            return evolve(catalog, problems={**catalog.problems, self._default: problem})
        return catalog

    async def check_default(self) -> None:
        """Listing the kernels logs a default that is not among them."""
        await self.catalog()

    async def find(self, name: str | None) -> Kernelspec:
        if registered := self._specs.get((name or self._default or "").lower()):
            return registered
        if self._behind:  # It waits longer for a gateway than a listing does.
            with suppress(NotFound):
                return await self._behind.find(name or self._default)
        return (await self.catalog()).choose(name)

    async def resource(self, spec: Kernelspec, file_name: str) -> bytes:
        if spec in self._hosts or not self._behind:
            raise NotFound(f"The kernel {spec.name!r} has no file {file_name!r}.")
        return await self._behind.resource(spec, file_name)

    def launch(self, launch: Launch) -> AbstractAsyncContextManager[Run]:
        if host := self._hosts.get(launch.spec):
            return hosted_run(host, self._inbox, launch)
        assert self._behind
        return self._behind.launch(launch)

    def connect(self, run: Run) -> AbstractAsyncContextManager[Transport]:
        if isinstance(run, HostedRun):
            return nullcontext(run)
        assert self._behind
        return self._behind.connect(run)

    async def forget(self, kernel_id: str) -> None:
        if self._behind:
            await self._behind.forget(kernel_id)
