"""A gateway's kernelspecs. One request serves all who ask meanwhile, and goes on if they stop waiting."""

import logging
import posixpath
from urllib.parse import quote, unquote

import trio
from attrs import evolve

from ganymede.backends.gateway.api import REQUEST_SECS, GatewayApi
from ganymede.errors import BadInput, Refusal
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Catalog, Kernelspec, read_kernelspec

logger = logging.getLogger(__name__)

FIRST_WAIT_SECS = 5.0
LATER_WAIT_SECS = 1.0


class RemoteSpecs:
    def __init__(self, api: GatewayApi, user: str) -> None:
        self._api = api
        self._user = user
        self._latest: Catalog | None = None
        self._answered = trio.Event()
        self._answered.set()
        self._asked_at = 0.0

    async def fresh(self, nursery: trio.Nursery) -> Catalog:
        await self._ask(nursery).wait()
        assert self._latest
        return self._latest

    async def soon(self, nursery: trio.Nursery) -> Catalog:
        """A slow gateway must not hold up the list, which has the app's own kernels too."""
        answered = self._ask(nursery)
        with trio.move_on_at(self._asked_at + (LATER_WAIT_SECS if self._latest else FIRST_WAIT_SECS)):
            await answered.wait()
        return self._latest or Catalog(outage=f"The gateway at {self._api.url} has yet to list its kernels.")

    def _ask(self, nursery: trio.Nursery) -> trio.Event:
        if self._answered.is_set():
            self._answered, self._asked_at = trio.Event(), trio.current_time()
            nursery.start_soon(self._list)
        return self._answered

    async def _list(self) -> None:
        try:
            listing = await self._api.call("GET", f"/api/kernelspecs?user={quote(self._user)}", REQUEST_SECS)
            self._latest = _read_listing(listing)
        except Exception as error:
            outage = (
                str(error) if isinstance(error, Refusal) else f"Cannot list the gateway's kernels: {error!r}"
            )
            if not self._latest or outage != self._latest.outage:
                logger.warning("%s", outage)
            self._latest = Catalog(outage=outage)
        self._answered.set()


def _read_listing(listing: Json) -> Catalog:
    models, specs, problems = jsontext.required(listing, "kernelspecs", dict), {}, {}
    for name in models:
        try:
            specs[name.lower()] = _read_model(name, jsontext.required(models, name, dict))
        except BadInput as error:
            problems[name.lower()] = f"the gateway's spec for it is not valid: {error}"
    default = str(listing.get("default")).lower()
    return Catalog(specs, default if default in specs else next(iter(specs), None), problems)


def _read_model(name: str, model: Json) -> Kernelspec:
    # Whatever its own mode is, the gateway is asked over HTTP to interrupt it.
    spec = read_kernelspec(
        name, jsontext.required(model, "spec", dict) | {"interrupt_mode": "signal"}, "remote"
    )
    urls = jsontext.optional(model, "resources", dict) or {}
    return evolve(spec, resources={key: unquote(posixpath.basename(str(url))) for key, url in urls.items()})
