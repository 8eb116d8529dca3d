from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.sessions.handle import ChangeSession, Session
from ganymede.http.api.kernels import kernel_model
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, read_json
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec

routes = Routes()


@routes.on("GET", "/api/sessions")
async def list_sessions(context: Context, request: Request) -> Response:
    return json_response([_model(session) for session in await context.actors.sessions.list()])


@routes.on("POST", "/api/sessions")
async def open_session(context: Context, request: Request) -> Response:
    body = await read_json(request)
    session = await context.actors.sessions.open(
        path=_checked(jsontext.required(body, "path", str)),
        name=_checked(jsontext.optional(body, "name", str) or ""),
        type=jsontext.optional(body, "type", str) or "notebook",
        kernel=await _wanted_kernel(context, jsontext.optional(body, "kernel", dict) or {}),
    )
    return json_response(
        _model(session), 201, {"location": f"{context.config.base_url}api/sessions/{session.id}"}
    )


@routes.on("GET", "/api/sessions/{session_id}")
async def get_session(context: Context, request: Request) -> Response:
    return json_response(_model(await context.actors.sessions.find(request.path_params["session_id"])))


@routes.on("PATCH", "/api/sessions/{session_id}")
async def change_session(context: Context, request: Request) -> Response:
    body = await read_json(request)
    path, name, kind = (jsontext.optional(body, key, str) for key in ("path", "name", "type"))
    kernel = jsontext.optional(body, "kernel", dict) or {}
    change = ChangeSession(
        request.path_params["session_id"],
        path=path and _checked(path),
        name=name and _checked(name),
        type=kind,
        kernel=await _wanted_kernel(context, kernel) if kernel.get("id") or kernel.get("name") else None,
    )
    return json_response(_model(await context.actors.sessions.change(change)))


@routes.on("DELETE", "/api/sessions/{session_id}")
async def delete_session(context: Context, request: Request) -> Response:
    await context.actors.sessions.delete(request.path_params["session_id"])
    return no_content()


def _checked(path: str) -> str:
    """Returned as it came: JupyterLab ends a session whose path is not echoed exactly."""
    api_path(path)
    return path


async def _wanted_kernel(context: Context, wanted: Json) -> Kernelspec | KernelHandle:
    if kernel_id := jsontext.optional(wanted, "id", str):
        return await context.actors.kernels.find(kernel_id)
    return await context.actors.kernels.specs.find(jsontext.optional(wanted, "name", str))


def _model(session: Session) -> Json:
    model: Json = {"id": session.id, "path": session.path, "name": session.name, "type": session.type}
    if session.type == "notebook":
        model["notebook"] = {"path": session.path, "name": session.name}
    return model | {"kernel": kernel_model(session.kernel.snapshot())}
