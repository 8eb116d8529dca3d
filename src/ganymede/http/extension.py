"""What an optional part of the server adds to it."""

from collections.abc import Awaitable, Callable, Sequence

from attrs import frozen
from starlette.routing import BaseRoute


@frozen
class Extension:
    name: str
    routes: Sequence[BaseRoute]
    live: Callable[[], Awaitable[None]] | None = None
    """Runs beside the server until that stops."""
    public_folders: Sequence[str] = ()
    """The routes under these need no token."""
    pages: Sequence[str] = ()
    """Patterns of the paths from which a browser with no cookie is sent to log in."""
