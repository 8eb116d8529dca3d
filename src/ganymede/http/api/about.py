"""What the server says of itself and its user."""

from starlette.requests import Request
from starlette.responses import Response

from ganymede.config import user_name
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response
from ganymede.protocol import jsontext
from ganymede.protocol.message import timestamp
from ganymede.protocol.version import __version__

JUPYTER_SERVER_API = "2.21.0"
"""Clients compare `version` with jupyter_server's to learn what the API offers."""

routes = Routes()


@routes.on("GET", "/api")
async def version(context: Context, request: Request) -> Response:
    return json_response({"version": JUPYTER_SERVER_API, "ganymede": __version__})


@routes.on("GET", "/api/status")
async def status(context: Context, request: Request) -> Response:
    kernels = [kernel.snapshot() for kernel in await context.actors.kernels.list()]
    return json_response(
        {
            "started": timestamp(context.started_at),
            "last_activity": timestamp(
                max([context.started_at, *(kernel.last_activity for kernel in kernels)])
            ),
            "connections": sum(kernel.connections for kernel in kernels),
            "kernels": len(kernels),
        }
    )


@routes.on("GET", "/api/me")
async def me(context: Context, request: Request) -> Response:
    """There is one user, who may do everything."""
    asked = jsontext.parse_object(request.query_params.get("permissions", "{}"), '"permissions"')
    name = user_name()
    identity = {
        "username": name,
        "name": name,
        "display_name": name,
        "initials": name[:1].upper(),
        "avatar_url": None,
        "color": None,
    }
    return json_response(
        {"identity": identity, "permissions": {key: jsontext.strings(asked, key) for key in asked}}
    )
