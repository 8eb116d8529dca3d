"""A room's cells, for programs that do not speak Yjs. Whoever has the notebook open sees each change."""

import hashlib
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from ganymede.errors import BadInput, Conflict, NotFound
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, read_json
from ganymede.notebooks import ipynb
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

if TYPE_CHECKING:
    from ganymede.notebooks.crdt.shared_notebook import SharedNotebook

T = TypeVar("T")

routes = Routes()


async def _in_room(context: Context, request: Request, action: Callable[["SharedNotebook"], T]) -> T:
    async with context.files.leased("notebook", api_path(request.path_params["path"])) as lease:
        result = await lease.room.edit(lambda document: action(document.sheet))
        if request.method != "GET":
            await lease.save()
    return result


def _model(cell: Json) -> Json:
    return cell | {
        "version": hashlib.sha256(jsontext.dump([cell["cell_type"], cell["source"]])).hexdigest()[:12]
    }


def _find(notebook: "SharedNotebook", cell_id: str) -> Json:
    if not (cell := notebook.cell(cell_id)):
        raise NotFound(f"The notebook has no cell {cell_id!r}.")
    return _model(cell)


def _unchanged_cell(notebook: "SharedNotebook", request: Request) -> str:
    cell_id, version = (jsontext.required(dict(request.query_params), key, str) for key in ("id", "version"))
    if _find(notebook, cell_id)["version"] != version:
        raise Conflict(f"Cell {cell_id} has changed since it was read. Read it again.")
    return cell_id


@routes.on("GET", "/api/cells/{path:path}")
async def read(context: Context, request: Request) -> Response:
    def cells(notebook: "SharedNotebook") -> list[Json]:
        return [_find(notebook, cell_id) for cell_id in request.query_params.getlist("id") or notebook.ids()]

    return json_response({"cells": await _in_room(context, request, cells)})


@routes.on("POST", "/api/cells/{path:path}")
async def add(context: Context, request: Request) -> Response:
    body = await read_json(request)
    cell_type, before = body.get("cell_type", "code"), jsontext.optional(body, "before", str)
    if cell_type not in ("code", "markdown", "raw"):
        raise BadInput('"cell_type" must be code, markdown or raw')
    cell = ipynb.new_cell(secrets.token_hex(6), cell_type, jsontext.required(body, "source", str))

    def insert(notebook: "SharedNotebook") -> Json:
        notebook.insert(cell, _find(notebook, before)["id"] if before else None)
        return _find(notebook, cell["id"])

    return json_response(await _in_room(context, request, insert), 201)


@routes.on("PATCH", "/api/cells/{path:path}")
async def edit(context: Context, request: Request) -> Response:
    source = jsontext.required(await read_json(request), "source", str)

    def rewrite(notebook: "SharedNotebook") -> Json:
        notebook.set_source(cell_id := _unchanged_cell(notebook, request), source)
        return _find(notebook, cell_id)

    return json_response(await _in_room(context, request, rewrite))


@routes.on("DELETE", "/api/cells/{path:path}")
async def delete(context: Context, request: Request) -> Response:
    await _in_room(context, request, lambda notebook: notebook.delete(_unchanged_cell(notebook, request)))
    return no_content()
