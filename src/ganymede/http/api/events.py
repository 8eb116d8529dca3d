"""Lifecycle transitions, as Jupyter events."""

from starlette.requests import HTTPConnection
from wsproto.frame_protocol import CloseReason

from ganymede.actors.kernel.handle import Transition
from ganymede.http.api.kernels import lifecycle_model
from ganymede.http.context import Context
from ganymede.http.routing import Routes
from ganymede.http.transport.websocket import TEXT, WebSocket, accept
from ganymede.protocol import jsontext
from ganymede.protocol.message import timestamp

SCHEMA_ID = "urn:ganymede:kernel-lifecycle:v1"

routes = Routes()


@routes.websocket("/api/events/subscribe")
async def subscribe(context: Context, request: HTTPConnection) -> None:
    with context.actors.kernels.transitions.listen() as transitions:
        async with accept(request) as socket:
            socket.tasks.start_soon(socket.ignore_incoming)
            socket.tasks.start_soon(_close_at_stop, context, socket)
            async for transition in transitions:
                await socket.send([(TEXT, _event(context, transition))])
            await socket.close(CloseReason.TRY_AGAIN_LATER, "This subscriber fell too far behind.")


async def _close_at_stop(context: Context, socket: WebSocket) -> None:
    await context.stopping.wait()
    await socket.close(CloseReason.GOING_AWAY, "The server is stopping.")


def _event(context: Context, transition: Transition) -> bytes:
    kernel = transition.kernel
    return jsontext.dump(
        {
            "schema_id": SCHEMA_ID,
            "__schema__": SCHEMA_ID,
            "__schema_version__": "1",
            "__metadata_version__": 1,
            "__timestamp__": timestamp(context.author.now()),
            "kernel_id": kernel.id,
            "kernel_name": kernel.name,
            "path": kernel.notebook,
            "previous_state": transition.previous,
            "detail": kernel.detail,
            **lifecycle_model(kernel),
        }
    )
