"""What every route is given."""

from urllib.parse import urlencode

import trio
from attrs import Factory, field, frozen

from ganymede.actors.handles import Actors
from ganymede.config import Config
from ganymede.http.auth import Auth
from ganymede.protocol.message import Author


@frozen
class Context:
    config: Config
    port: int
    author: Author
    actors: Actors
    id: str = field(default=Factory(lambda context: context.author.new_id(), takes_self=True))
    auth: Auth = field(default=Factory(lambda it: Auth(it.config, it.port, it.author.now), takes_self=True))
    stopping: trio.Event = Factory(trio.Event)
    started_at: float = field(default=Factory(lambda context: context.author.now(), takes_self=True))

    @property
    def url(self) -> str:
        """Where a client on this machine finds the server, with the token."""
        ip = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.config.ip, self.config.ip)
        host = f"[{ip}]" if ":" in ip else ip
        query = f"?{urlencode({'token': self.config.token})}" if self.config.token else ""
        return f"http://{host}:{self.port}{self.config.base_url}{query}"
