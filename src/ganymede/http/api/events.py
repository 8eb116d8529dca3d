"""News of kernels, jobs, Restore plans and rooms, as Jupyter events."""

from collections.abc import AsyncIterable, Callable
from functools import partial
from typing import TypeVar

from attrs import asdict
from starlette.requests import HTTPConnection
from wsproto.frame_protocol import CloseReason

from ganymede.actors.kernel.handle import Transition
from ganymede.http.api.execute import news_model
from ganymede.http.context import Context
from ganymede.http.routing import Routes
from ganymede.http.transport.websocket import TEXT, WebSocket, accept
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp

T = TypeVar("T")

LIFECYCLE_SCHEMA = "urn:ganymede:kernel-lifecycle:v1"
RESTORE_SCHEMA = "urn:ganymede:restore:v1"
JOB_SCHEMA = "urn:ganymede:job:v1"
ROOM_SCHEMA = "urn:ganymede:room:v1"

routes = Routes()


@routes.websocket("/api/events/subscribe")
async def subscribe(context: Context, request: HTTPConnection) -> None:
    with (
        context.actors.kernels.transitions.listen() as transitions,
        context.actors.restore.changes.listen() as paths,
        context.actors.execution.news.listen() as jobs,
        context.actors.rooms.news.listen() as rooms,
    ):
        async with accept(request) as socket:
            socket.tasks.start_soon(socket.ignore_incoming)
            socket.tasks.start_soon(_close_at_stop, context, socket)
            socket.tasks.start_soon(
                _forward, context, socket, RESTORE_SCHEMA, paths, lambda path: {"path": path}
            )
            socket.tasks.start_soon(_forward, context, socket, JOB_SCHEMA, jobs, partial(news_model, context))
            socket.tasks.start_soon(_forward, context, socket, ROOM_SCHEMA, rooms, asdict)
            await _forward(context, socket, LIFECYCLE_SCHEMA, transitions, Transition.to_json)


async def _forward(
    context: Context, socket: WebSocket, schema: str, news: AsyncIterable[T], model: Callable[[T], Json]
) -> None:
    about = {"schema_id": schema, "__schema__": schema, "__schema_version__": "1", "__metadata_version__": 1}
    async for item in news:
        event = about | {"__timestamp__": timestamp(context.author.now())} | model(item)
        await socket.send([(TEXT, [jsontext.dump(event)])])
    await socket.close(CloseReason.TRY_AGAIN_LATER, "This subscriber fell too far behind.")


async def _close_at_stop(context: Context, socket: WebSocket) -> None:
    await context.stopping.wait()
    await socket.close(CloseReason.GOING_AWAY, "The server is stopping.")
