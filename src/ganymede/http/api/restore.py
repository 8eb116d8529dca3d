"""Restore: reading a plan, running it and ending it."""

from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.execution import handle as execution
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.restore.handle import EndHistory
from ganymede.errors import BadInput
from ganymede.http.api.execute import accepted, cell_ids
from ganymede.http.api.kernels import named_kernel
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, read_json
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

routes = Routes()


async def _owner(context: Context, request: Request) -> KernelHandle | str:
    if "path" in request.path_params:
        return api_path(request.path_params["path"])
    return await context.actors.kernels.find(request.path_params["kernel_id"], even_if_dead=True)


@routes.on("GET", "/api/kernels/{kernel_id}/restore")
@routes.on("GET", "/api/restore/{path:path}")
async def review(context: Context, request: Request) -> Response:
    return json_response(
        await context.actors.execution.ask(execution.ReviewRestore(await _owner(context, request)))
    )


@routes.on("POST", "/api/kernels/{kernel_id}/restore")
async def run(context: Context, request: Request) -> Response:
    kernel = await named_kernel(context, request)
    body = await read_json(request, keys=("skip", "version", "from", "mode", "cells"))
    return accepted(context, await context.actors.execution.ask(_asked(kernel, body)))


def _asked(kernel: KernelHandle, body: Json) -> execution.RunRestore:
    skip, start = jsontext.optional(body, "skip", list) or [], jsontext.optional(body, "from", int)
    if any(type(number) is not int for number in skip):
        raise BadInput('"skip" must be a list of step numbers')
    if (mode := body.get("mode")) not in (None, "history", "latest"):
        raise BadInput('"mode" must be "history" or "latest"')
    if "cells" in body and (skip or mode or start is not None):
        raise BadInput('"cells" names all that is to run, so it cannot go with "skip", "from" or "mode".')
    cells = cell_ids(body) if "cells" in body else None
    return execution.RunRestore(
        kernel, mode, frozenset(skip), jsontext.optional(body, "version", str), start, cells
    )


@routes.on("DELETE", "/api/kernels/{kernel_id}/restore")
@routes.on("DELETE", "/api/restore/{path:path}")
async def end(context: Context, request: Request) -> Response:
    owner = await _owner(context, request)
    await context.actors.restore.ask(EndHistory(owner if isinstance(owner, str) else owner.for_restore))
    return no_content()
