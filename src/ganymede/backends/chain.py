"""Kernels that the app runs itself, in front of the server's other kernels or of none."""

import logging
import os
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from attrs import evolve

from ganymede.backends.in_app.files_tokens import FilesTokens
from ganymede.backends.in_app.inbox import Inbox
from ganymede.backends.in_app.managed.run import ManagedRun
from ganymede.backends.in_app.managed.spec import read_managed
from ganymede.backends.in_app.run import Callbacks, HostedRun, hosted_run
from ganymede.backends.resources import read_resource, with_resources
from ganymede.errors import BadInput, Conflict, NotFound, Unavailable
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Catalog, Kernelspec, read_kernelspec
from ganymede.seams import Backend, Ending, KeepTrace, Launch, Run, RunEnded, Transport

logger = logging.getLogger(__name__)


class KernelChain:
    def __init__(
        self,
        inbox: Inbox,
        behind: Backend | None = None,
        default: str | None = None,
        files_tokens: FilesTokens | None = None,
    ) -> None:
        self._files_tokens = files_tokens or FilesTokens(str)
        self._inbox = inbox
        self._behind = behind
        self._default = default.lower() if default else None
        self._specs: dict[str, Kernelspec] = {}
        self._hosts: dict[Kernelspec, Callbacks] = {}
        """Those that have yet to be released, withdrawn or not."""
        self._is_released = self._has_warned = False

    def register(self, spec_json: bytes, host: Callbacks) -> None:
        keys = jsontext.parse_object(spec_json, "the kernel's spec")
        folder = jsontext.optional(keys, "resource_dir", str)
        keys.pop("resource_dir", None)
        spec = read_kernelspec(
            jsontext.required(keys, "name", str), keys | {"interrupt_mode": "message"}, "in-app"
        )
        read_managed(spec)  # So that a bad one is refused now, and not at its launch.
        if folder is not None:
            if not os.path.isdir(folder):
                raise BadInput(f'"resource_dir" must be a folder that exists, not {folder!r}')
            spec = with_resources(spec, Path(folder).absolute())
        if self._is_released:
            raise Unavailable("The server has stopped.")
        if any(spec.name == other.name for other in self._hosts):
            raise Conflict(f"A kernel named {spec.name!r} is already registered.")
        self._specs[spec.name] = spec
        self._hosts[spec] = host

    def withdraw(self, name: str) -> Kernelspec:
        """It is no longer listed or launched."""
        if name.lower() not in self._specs:
            raise NotFound(f"No kernel named {name!r} is registered.")
        return self._specs.pop(name.lower())

    def release(self, spec: Kernelspec) -> None:
        """Call once its kernels are gone."""
        try:
            self._hosts.pop(spec).release()
        except Exception:
            logger.exception("The release callback of %s failed", spec.name)

    def release_all(self) -> None:
        self._is_released = True
        for spec in list(self._hosts):
            self.release(spec)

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
        if spec.origin == "in-app" or not self._behind:
            return await read_resource(spec, file_name)
        return await self._behind.resource(spec, file_name)

    def launch(self, launch: Launch) -> AbstractAsyncContextManager[Run]:
        if launch.spec.origin != "in-app":
            assert self._behind
            return self._behind.launch(launch)
        if not (spec := self._specs.get(launch.spec.name)):
            raise RunEnded(Ending("could not be started: the app no longer offers it"))
        kind = partial(ManagedRun, spec=managed) if (managed := read_managed(spec)) else HostedRun
        return hosted_run(partial(kind, self._hosts[spec], self._inbox), self._files_tokens, launch)

    def connect(self, run: Run) -> AbstractAsyncContextManager[Transport]:
        if isinstance(run, HostedRun):
            return nullcontext(run)
        assert self._behind
        return self._behind.connect(run)

    def inherit(self, kernel_id: str, trace: Json, keep_trace: KeepTrace) -> bool:
        return self._behind is not None and self._behind.inherit(kernel_id, trace, keep_trace)

    async def forget(self, kernel_id: str) -> None:
        if self._behind:
            await self._behind.forget(kernel_id)
