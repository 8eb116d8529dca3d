"""How routes are declared, and how they read and write JSON."""

import io
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import trio
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute

from ganymede.errors import BadInput, Refusal, TooLarge
from ganymede.http.context import Context
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

BODY_LIMIT = 512 * 2**20
PARSED_IN_PLACE = 2**20

Handler = Callable[[Context, Request], Awaitable[Response]]
SocketHandler = Callable[[Context, HTTPConnection], Awaitable[None]]


class Routes:
    """A module's handlers. Each takes the context and the request. A Refusal that it raises is its answer."""

    def __init__(self) -> None:
        self._makers: list[Callable[[Context], BaseRoute]] = []

    def on(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self._makers.append(lambda context: Route(path, partial(handler, context), methods=[method]))
            return handler

        return add

    def websocket(self, path: str) -> Callable[[SocketHandler], SocketHandler]:
        def add(handler: SocketHandler) -> SocketHandler:
            self._makers.append(lambda context: WebSocketRoute(path, partial(handler, context)))
            return handler

        return add

    def bind(self, context: Context) -> Iterator[BaseRoute]:
        return (make(context) for make in self._makers)


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(jsontext.dump(value), status, headers, media_type="application/json")


def no_content() -> Response:
    return Response(status_code=204)


async def read_body(request: Request, limit: int = BODY_LIMIT) -> bytes:
    too_large = f"The request's body is over {f'{limit >> 20} MiB' if limit >> 20 else f'{limit} bytes'}."
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge(too_large)
    body = io.BytesIO()
    try:
        async for chunk in request.stream():
            body.write(chunk)
            if body.tell() > limit:
                raise TooLarge(too_large)
    except ClientDisconnect:
        raise BadInput("The request's body was cut short.") from None
    return body.getvalue()


async def read_json(request: Request, keys: Sequence[str] | None = None) -> Json:
    """An empty body is an empty object. If `keys` are given, any other is refused."""
    data = await read_body(request)
    if len(data) > PARSED_IN_PLACE:
        body = await trio.to_thread.run_sync(jsontext.parse_object, data, "The request's body")
    else:
        body = jsontext.parse_object(data, "The request's body") if data.strip() else {}
    if keys and (unknown := body.keys() - set(keys)):
        raise BadInput(f'"{min(unknown)}" cannot be set here. The body takes: {", ".join(keys)}.')
    return body


async def wait_as_asked(request: Request, until: Callable[[], Awaitable[object]]) -> None:
    """For at most the query's `wait` seconds, and only while the client stays."""
    try:
        seconds = float(request.query_params.get("wait", 0))
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise BadInput('"wait" must be a number of seconds, 0 or more')

    async def end_with_the_client() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        nursery.cancel_scope.cancel()

    if seconds:
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.deadline = trio.current_time() + seconds
            nursery.start_soon(end_with_the_client)
            with suppress(Refusal):  # The read that follows meets it again.
                await until()
            nursery.cancel_scope.cancel()


def query_flag(request: HTTPConnection, name: str, default: bool) -> bool:
    if (value := request.query_params.get(name, str(int(default))).lower()) not in (
        "0",
        "1",
        "false",
        "true",
    ):
        raise BadInput(f'"{name}" must be true or false')
    return value in ("1", "true")


def query_number(request: HTTPConnection, name: str, default: int) -> int:
    try:
        return int(request.query_params.get(name, default))
    except ValueError:
        raise BadInput(f'"{name}" must be a whole number') from None
