"""Rooms, as jupyter-collaboration's frontend expects them."""

from contextlib import AsyncExitStack

import trio
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from wsproto.events import Pong
from wsproto.frame_protocol import CloseReason

from ganymede.actors.files.handle import Locate
from ganymede.actors.rooms.handle import FileId, Lease, Meeting, Peer
from ganymede.errors import BadInput, NotFound, Refusal
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, read_json
from ganymede.http.transport.websocket import BINARY, SocketClosed, WebSocket, accept
from ganymede.notebooks import ywire
from ganymede.notebooks.formats import Kind
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext

PRESENCE_ROOM = "JupyterLab:globalAwareness"
SAVES_QUEUED = 16

routes = Routes()


def read_room_id(room_id: str) -> tuple[Kind, FileId]:
    if room_id.count(":") != 2:
        raise BadInput(f"A document's id is FORMAT:TYPE:FILE_ID, not {room_id!r}.")
    encoding, kind, file_id = room_id.split(":")
    return _kind_of(encoding, kind), FileId(file_id)


def _kind_of(encoding: str, kind: str) -> Kind:
    return "notebook" if kind == "notebook" else "base64" if encoding == "base64" else "text"


def _require_sharing(context: Context) -> None:
    if not context.actors.rooms.can_share:
        raise NotFound("This server has no rooms to join, because pycrdt is not installed.")


@routes.on("PUT", "/api/collaboration/session/{path:path}")
async def open_session(context: Context, request: Request) -> Response:
    _require_sharing(context)
    path, body = api_path(request.path_params["path"]), await read_json(request)
    encoding, kind = (jsontext.required(body, key, str) for key in ("format", "type"))
    await context.actors.files.ask(Locate(path, flushes=False))
    # Opened now, because this answer can say why a file cannot be read, and a socket's close barely can.
    async with context.actors.rooms.leased(_kind_of(encoding, kind), path) as lease:
        model = {
            "format": encoding,
            "type": kind,
            "fileId": lease.room.snapshot().file.id,
            "sessionId": context.id,
        }
    return json_response(model, 201 if lease.is_new_file else 200)


@routes.websocket("/api/collaboration/room/{room_id}")
async def join_room(context: Context, request: HTTPConnection) -> None:
    room_id, rooms = request.path_params["room_id"], context.actors.rooms
    async with AsyncExitStack() as stack:
        try:
            _require_sharing(context)
            lease = (
                None
                if room_id == PRESENCE_ROOM
                else await stack.enter_async_context(rooms.leased(*read_room_id(room_id)))
            )
            meeting = lease.room if lease else rooms.presence
            peer = await stack.enter_async_context(meeting.join())
        except Refusal as refusal:
            async with accept(request) as socket:
                await socket.fail({404: 4404, 400: 4400, 503: 1012}.get(refusal.status, 4500), str(refusal))
            return
        async with accept(request) as socket:
            await _serve(socket, meeting, peer, lease)


async def _serve(socket: WebSocket, meeting: Meeting, peer: Peer, lease: Lease | None) -> None:
    socket.tasks.start_soon(_deliver, peer, socket)
    # Saves wait apart, so that what is typed during a slow one still reaches the room.
    ask_to_save, saves = trio.open_memory_channel[int](SAVES_QUEUED)
    if lease:
        socket.tasks.start_soon(_save_each, saves, lease, peer)
    try:
        while True:
            message = await socket.receive()
            if isinstance(message, str):
                raise BadInput("A room's messages are binary.")
            said = None if isinstance(message, Pong) else ywire.read_message(message)
            if isinstance(said, ywire.SaveRequest):
                if lease:
                    await ask_to_save.send(said.number)
            elif said:
                await meeting.hear(peer, said)
    except BadInput as error:
        await socket.fail(CloseReason.INVALID_FRAME_PAYLOAD_DATA, str(error))
    except Refusal:
        await socket.fail(CloseReason.SERVICE_RESTART, "The room has closed.")
    except SocketClosed:
        await socket.close()


async def _deliver(peer: Peer, socket: WebSocket) -> None:
    while messages := await peer.take():
        await socket.send((BINARY, message) for message in messages)
    await socket.close(CloseReason.SERVICE_RESTART, "The room has closed, or this client fell behind.")


async def _save_each(numbers: trio.MemoryReceiveChannel[int], lease: Lease, peer: Peer) -> None:
    async for number in numbers:
        answer = {"type": "save", "responseTo": number, "status": "success"}
        try:
            await lease.save(may_create=True)
        except Refusal as refusal:
            answer |= {"status": "failed", "message": str(refusal)}
        peer.put(ywire.pack(ywire.CUSTOM, jsontext.dump(answer)))
