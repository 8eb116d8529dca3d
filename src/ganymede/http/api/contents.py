"""The contents API, with checkpoints, and /files."""

import mimetypes
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from trio.to_thread import run_sync

from ganymede.actors.files import handle as files
from ganymede.errors import BadInput, Forbidden, NotFound
from ganymede.http.context import Context
from ganymede.http.private_folders import is_closed_to_kernels
from ganymede.http.routing import Handler, Routes, json_response, no_content, read_json
from ganymede.notebooks.paths import api_path, is_notebook
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

routes = Routes()

IS_A_KERNEL = "ganymede.is_a_kernel"
"""In the scope of a request with a files token. A notebook that it trusted could use the login."""


def _path(request: Request) -> str:
    return api_path(request.path_params.get("path", ""))


async def _allowed(context: Context, request: Request, path: str, *, with_all_under_it: bool = False) -> str:
    is_closed = partial(is_closed_to_kernels, context.config, path, with_all_under_it=with_all_under_it)
    if IS_A_KERNEL in request.scope and await run_sync(is_closed):
        raise Forbidden(
            f"A kernel's files token cannot reach the server's own files, as it would in {path!r}."
        )
    return path


def _choice(request: Request, name: str, *choices: str) -> str | None:
    value = request.query_params.get(name)
    if value not in (None, *choices):
        raise BadInput(f'"{name}" must be one of {", ".join(choices)}')
    return value


async def _is_file(context: Context, path: str) -> bool:
    """A folder may have a child that is really called checkpoints or trust."""
    return bool(path) and not await context.actors.files.ask(files.IsFolder(path))


def _of_a_file(method: str, suffix: str, otherwise: Handler) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        @routes.on(method, "/api/contents/{path:path}/" + suffix)
        async def choose(context: Context, request: Request) -> Response:
            if await _is_file(context, await _allowed(context, request, _path(request))):
                return await handler(context, request)
            request.path_params["path"] += "/" + suffix.format_map(request.path_params)
            return await otherwise(context, request)

        return handler

    return add


async def _described(context: Context, path: str, status: int, model: Json | None = None) -> Response:
    location = f"{context.config.base_url}api/contents/{quote(path)}"
    return json_response(
        model or await context.actors.files.ask(files.Read(path, files.Wanted())),
        status,
        {"location": location},
    )


async def read(context: Context, request: Request) -> Response:
    wanted = files.Wanted(
        content=_choice(request, "content", "0", "1") != "0",
        type=_choice(request, "type", "directory", "file", "notebook"),
        format=_choice(request, "format", "text", "base64", "json"),
        hash=_choice(request, "hash", "0", "1") == "1",
    )
    path = await _allowed(context, request, _path(request))
    body = await run_sync(jsontext.dump, await context.actors.files.ask(files.Read(path, wanted)))
    return Response(body, headers={"cache-control": "no-store"}, media_type="application/json")


async def save(context: Context, request: Request) -> Response:
    path, model = await _allowed(context, request, _path(request)), await read_json(request)
    if (chunk := jsontext.optional(model, "chunk", int)) is not None:
        return await _described(
            context,
            path,
            201 if chunk == 1 else 200,
            await context.actors.files.ask(files.SaveChunk(path, model, chunk)),
        )
    is_new = await context.actors.files.ask(
        files.Save(path, model, may_trust=IS_A_KERNEL not in request.scope)
    )
    return await _described(context, path, 201 if is_new else 200)


async def create(context: Context, request: Request) -> Response:
    folder, body = await _allowed(context, request, _path(request)), await read_json(request)
    if source := api_path(jsontext.optional(body, "copy_from", str) or ""):
        await _allowed(context, request, source, with_all_under_it=True)
        path = await context.actors.files.ask(files.Copy(source, folder))
    else:
        kind, extension = jsontext.optional(body, "type", str), jsontext.optional(body, "ext", str) or ""
        path = await context.actors.files.ask(files.Create(folder, kind, extension))
    return await _described(context, path, 201)


async def rename(context: Context, request: Request) -> Response:
    old, new = _path(request), api_path(jsontext.required(await read_json(request), "path", str))
    for path in (old, new):
        await _allowed(context, request, path, with_all_under_it=True)
    if new != old:
        await context.actors.files.ask(files.Rename(old, new))
    return await _described(context, new, 200)


async def delete(context: Context, request: Request) -> Response:
    path = await _allowed(context, request, _path(request), with_all_under_it=True)
    await context.actors.files.ask(files.Delete(path))
    return no_content()


def _checkpointed_path(request: Request) -> str:
    if request.path_params["checkpoint"] != files.CHECKPOINT_ID:
        raise NotFound(f"There is no checkpoint {request.path_params['checkpoint']!r}.")
    return _path(request)


@_of_a_file("GET", "checkpoints", otherwise=read)
async def list_checkpoints(context: Context, request: Request) -> Response:
    return json_response(await context.actors.files.ask(files.ListCheckpoints(_path(request))))


@_of_a_file("POST", "checkpoints", otherwise=create)
async def create_checkpoint(context: Context, request: Request) -> Response:
    return json_response(await context.actors.files.ask(files.CreateCheckpoint(_path(request))), 201)


@_of_a_file("POST", "checkpoints/{checkpoint}", otherwise=create)
async def restore_checkpoint(context: Context, request: Request) -> Response:
    await context.actors.files.ask(files.RestoreCheckpoint(_checkpointed_path(request)))
    return no_content()


@_of_a_file("DELETE", "checkpoints/{checkpoint}", otherwise=delete)
async def delete_checkpoint(context: Context, request: Request) -> Response:
    await context.actors.files.ask(files.DeleteCheckpoint(_checkpointed_path(request)))
    return no_content()


@_of_a_file("POST", "trust", otherwise=create)
async def trust_notebook(context: Context, request: Request) -> Response:
    if IS_A_KERNEL in request.scope:
        raise Forbidden("A kernel's files token cannot trust a notebook.")
    await context.actors.files.ask(files.Trust(_path(request)))
    return Response(status_code=201)


for _method, _handler in {
    "GET": read,
    "PUT": save,
    "POST": create,
    "PATCH": rename,
    "DELETE": delete,
}.items():
    routes.on(_method, "/api/contents")(_handler)
    routes.on(_method, "/api/contents/{path:path}")(_handler)


@routes.on("GET", "/api/resolvePath")
async def resolve_path(context: Context, request: Request) -> Response:
    """JupyterLab links the paths in a traceback. It asks the kernel's debugger for those not served here."""
    named = jsontext.required(dict(request.query_params), "path", str)
    if (path := await context.actors.files.ask(files.Resolve(named))) is not None:
        return json_response({"resolved": [{"scope": "server", "path": path}]})
    is_for_kernel = "kernel" in request.query_params and PurePosixPath(named).suffix
    return json_response({"resolved": [{"scope": "kernel", "path": named}] if is_for_kernel else []})


@routes.on("GET", "/files/{path:path}")
async def download(context: Context, request: Request) -> Response:
    path = _path(request)
    location = await context.actors.files.ask(files.Locate(path))
    # The sandbox gives a served page an origin of its own. With the token in its address, it gets no script.
    sandbox = "sandbox" if "token" in request.query_params else "sandbox allow-scripts"
    headers = {
        "content-security-policy": sandbox,
        "cache-control": "no-cache",
        "referrer-policy": "no-referrer",
    }
    kind = "application/x-ipynb+json" if is_notebook(path) else mimetypes.guess_type(path)[0]
    name = path.rpartition("/")[2] if request.query_params.get("download") else None
    return FileResponse(
        location, headers=headers, media_type=kind or "application/octet-stream", filename=name
    )
