"""What every route is given."""

from urllib.parse import urlencode

import trio
from attrs import Factory, field, frozen

from ganymede.actors.handles import Actors
from ganymede.config import Config
from ganymede.http.auth import Auth
from ganymede.http.transport.port import Port
from ganymede.protocol.message import Author


@frozen
class Context:
    config: Config
    port: Port
    author: Author
    actors: Actors
    auth: Auth
    id: str = field(default=Factory(lambda context: context.author.new_id(), takes_self=True))
    stopping: trio.Event = Factory(trio.Event)
    started_at: float = field(default=Factory(lambda context: context.author.now(), takes_self=True))

    @property
    def url(self) -> str:
        """Where a client on this machine finds the server, with the token."""
        query = f"?{urlencode({'token': self.config.token})}" if self.config.token else ""
        return self.port.url + query
