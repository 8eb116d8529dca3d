"""Rooms, as jupyter-collaboration's frontend expects them."""

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from trio.to_thread import run_sync
from wsproto.events import Pong
from wsproto.frame_protocol import CloseReason

from ganymede.actors.files.actor import RoomLease
from ganymede.actors.rooms.actor import Peer, RoomHandle
from ganymede.errors import BadInput, Refusal
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, read_json
from ganymede.http.transport.websocket import BINARY, SocketClosed, WebSocket, accept
from ganymede.notebooks import ywire
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.storage import contents

PRESENCE_ROOM = "JupyterLab:globalAwareness"

routes = Routes()


def read_room_id(context: Context, room_id: str) -> tuple[str, str]:
    """The kind and the path of FORMAT:TYPE:FILE_ID."""
    if room_id.count(":") != 2:
        raise BadInput(f"A document's id is FORMAT:TYPE:FILE_ID, not {room_id!r}.")
    encoding, kind, file_id = room_id.split(":")
    return _kind_of(encoding, kind), api_path(context.files.path_of(file_id))


def _kind_of(encoding: str, kind: str) -> str:
    return "notebook" if kind == "notebook" else "base64" if encoding == "base64" else "text"


@routes.on("PUT", "/api/collaboration/session/{path:path}")
async def open_session(context: Context, request: Request) -> Response:
    path, body = api_path(request.path_params["path"]), await read_json(request)
    encoding, kind = (jsontext.required(body, key, str) for key in ("format", "type"))
    await run_sync(contents.regular_file, context.files.root, path)
    # Opened now, because this answer can say why a file cannot be read, and a socket's close barely can.
    async with context.files.leased(_kind_of(encoding, kind), path):
        file_id, is_new = await context.files.identify(path)
    model = {"format": encoding, "type": kind, "fileId": file_id, "sessionId": context.id}
    return json_response(model, 201 if is_new else 200)


@routes.websocket("/api/collaboration/room/{room_id}")
async def join_room(context: Context, request: HTTPConnection) -> None:
    room_id = request.path_params["room_id"]
    if room_id == PRESENCE_ROOM:
        await _serve(context, request, await context.files.presence_room(), None)
        return
    try:
        lease = await context.files.lease(*read_room_id(context, room_id))
    except Refusal as refusal:
        async with accept(request) as socket:
            await socket.fail({404: 4404, 400: 4400, 503: 1012}.get(refusal.status, 4500), str(refusal))
        return
    try:
        await _serve(context, request, lease.room, lease)
    finally:
        await lease.release()


async def _serve(
    context: Context, request: HTTPConnection, room: RoomHandle, lease: RoomLease | None
) -> None:
    async with room.join() as peer, accept(request) as socket:
        socket.tasks.start_soon(_deliver, peer, socket)
        try:
            while True:
                message = await socket.receive()
                if isinstance(message, Pong):
                    continue
                if isinstance(message, str):
                    raise BadInput("A room's messages are binary.")
                if message[:1] == bytes([ywire.CUSTOM]):
                    await _save(lease, peer, message)
                elif not await room.hear(peer, message):
                    # JupyterLab then offers a reload, and until then keeps what was typed on the screen.
                    reason = {"reason": "unknown_session", "sessionId": context.id, "reloadable": False}
                    await socket.fail(CloseReason.UNSUPPORTED_DATA, jsontext.dump(reason).decode())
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


async def _save(lease: RoomLease | None, peer: Peer, message: bytes) -> None:
    reader = ywire.Reader(message[1:])
    if not lease or reader.blob() != b"save":
        return
    answer = {"type": "save", "responseTo": reader.number(), "status": "success"}
    try:
        await lease.save(may_create=True)
    except Refusal as refusal:
        answer |= {"status": "failed", "message": str(refusal)}
    peer.put(ywire.pack(ywire.CUSTOM, jsontext.dump(answer)))
