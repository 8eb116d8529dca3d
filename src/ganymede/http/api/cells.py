"""A room's cells, for programs that do not speak Yjs. Whoever has the notebook open sees each change."""

import secrets

from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.rooms.handle import AddCell, ChangeCell
from ganymede.errors import BadInput, NotFound, Refusal
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, query_flag, read_json
from ganymede.notebooks import ipynb
from ganymede.notebooks.cells import version_of
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

routes = Routes()


def _model(cell: Json) -> Json:
    return cell | {"version": version_of(cell)}


async def _change(context: Context, request: Request, change: AddCell | ChangeCell) -> Json:
    """A change that cannot be saved has still been made, so an error would invite a retry that doubled it."""
    saves_if_large = query_flag(request, "save_if_large", True)
    async with context.actors.rooms.leased("notebook", api_path(request.path_params["path"])) as lease:
        cell = _model(await lease.room.ask(change))
        try:
            await lease.save(unless_large=not saves_if_large)
        except Refusal as refusal:
            return cell | {"save_error": str(refusal)}
    return cell


def _named_cell(request: Request, source: str | None) -> ChangeCell:
    cell_id, version = (jsontext.required(dict(request.query_params), key, str) for key in ("id", "version"))
    return ChangeCell(cell_id, version, source)


@routes.on("GET", "/api/cells/{path:path}")
async def read(context: Context, request: Request) -> Response:
    ids = request.query_params.getlist("id")
    async with context.actors.rooms.leased("notebook", api_path(request.path_params["path"])) as lease:
        cells = await lease.cells(ids or None)
    if (unknown := set(ids) - {cell["id"] for cell in cells}) and not query_flag(
        request, "skip_missing", False
    ):
        raise NotFound(f"The notebook has no cell {min(unknown)!r}.")
    return json_response({"cells": [_model(cell) for cell in cells]})


@routes.on("POST", "/api/cells/{path:path}")
async def add(context: Context, request: Request) -> Response:
    body = await read_json(request, keys=("source", "cell_type", "before"))
    cell_type, before = body.get("cell_type", "code"), jsontext.optional(body, "before", str)
    if cell_type not in ("code", "markdown", "raw"):
        raise BadInput('"cell_type" must be code, markdown or raw')
    cell = ipynb.new_cell(secrets.token_hex(6), cell_type, jsontext.required(body, "source", str))
    return json_response(await _change(context, request, AddCell(cell, before)), 201)


@routes.on("PATCH", "/api/cells/{path:path}")
async def edit(context: Context, request: Request) -> Response:
    source = jsontext.required(await read_json(request, keys=("source",)), "source", str)
    return json_response(await _change(context, request, _named_cell(request, source)))


@routes.on("DELETE", "/api/cells/{path:path}")
async def delete(context: Context, request: Request) -> Response:
    problem = (await _change(context, request, _named_cell(request, None))).get("save_error")
    return json_response({"save_error": problem}) if problem else no_content()
