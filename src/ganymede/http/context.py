"""What every route is given."""

import trio
from attrs import Factory, field, frozen

from ganymede.actors.execution.actor import Desk
from ganymede.actors.files.actor import Files
from ganymede.actors.notebook_runs.actor import Runs
from ganymede.actors.sessions.handle import Sessions
from ganymede.actors.supervisor.handle import Kernels
from ganymede.config import Config
from ganymede.protocol.message import Author


@frozen
class Context:
    config: Config
    port: int
    author: Author
    kernels: Kernels
    sessions: Sessions
    files: Files
    desk: Desk
    runs: Runs
    id: str = field(default=Factory(lambda context: context.author.new_id(), takes_self=True))
    stopping: trio.Event = Factory(trio.Event)
    started_at: float = field(default=Factory(lambda context: context.author.now(), takes_self=True))

    @property
    def address(self) -> str:
        """Where a client on this machine finds the server."""
        ip = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.config.ip, self.config.ip)
        host = f"[{ip}]" if ":" in ip else ip
        return f"http://{host}:{self.port}{self.config.base_url}"
