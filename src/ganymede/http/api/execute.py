"""Running cells on the server, and Restore."""

import json
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.execution.job import Job
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.errors import BadInput, Refusal
from ganymede.http.api.kernels import named_kernel
from ganymede.http.api.rooms import read_room_id
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, read_json
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

routes = Routes()


@routes.on("POST", "/api/kernels/{kernel_id}/execute")
async def execute(context: Context, request: Request) -> Response:
    kernel = await named_kernel(context, request)
    return _accepted(context, kernel.id, await _hand_in(context, kernel, await read_json(request)))


async def _hand_in(context: Context, kernel: KernelHandle, body: Json) -> Job:
    if "cells" in body:
        path = api_path(jsontext.required(body, "path", str))
        cells = body["cells"] if body["cells"] in ("all", "executed") else _cell_ids(body)
        sources = jsontext.optional(body, "sources", dict) or {}
        return await context.desk.run_cells(
            kernel, path, cells, {id: jsontext.required(sources, id, str) for id in sources}
        )
    about = (jsontext.optional(body, "metadata", dict) or {}) | body
    code, cell_id, room_id, path = (
        jsontext.optional(about, key, str) or ""
        for key in ("code", "cell_id", "document_id", "document_path")
    )
    if cell_id and (room_id or path):
        path = read_room_id(context, room_id)[1] if room_id else api_path(path)
        return await context.desk.run_cell(kernel, path, cell_id, code if "code" in body else None)
    if "code" not in body:
        raise BadInput('Give "code", or "cell_id" and "document_id", or "path" and "cells".')
    return await context.desk.run_code(kernel, code)


def _cell_ids(body: Json) -> list[str]:
    if not isinstance(body["cells"], list):
        raise BadInput('"cells" must be a list of ids')
    return jsontext.strings(body, "cells")


@routes.on("GET", "/api/kernels/{kernel_id}/execute")
async def list_requests(context: Context, request: Request) -> Response:
    kernel = await context.kernels.find(request.path_params["kernel_id"], even_if_dead=True)
    return json_response([_model(context, kernel.id, job) for job in context.desk.unfinished(kernel.id)])


@routes.on("GET", "/api/kernels/{kernel_id}/requests/{job_id}")
async def poll(context: Context, request: Request) -> Response:
    kernel_id = request.path_params["kernel_id"]
    job = context.desk.find(kernel_id, request.path_params["job_id"])
    outputs: list[Json] = []
    if not job.order.is_batch and not job.done.is_set():
        with suppress(Refusal):
            outputs = await job.outputs_so_far()
    model = _model(context, kernel_id, job)
    if not job.order.is_batch:  # As text, which is how jupyter-server-nbmodel's clients expect them.
        model["outputs"] = jsontext.dump(job.outputs or outputs).decode()
    if job.prompt:
        return json_response(
            model, 300, {"location": f"{context.config.base_url}api/kernels/{kernel_id}/input"}
        )
    return json_response(model, 200 if job.done.is_set() else 202)


@routes.on("DELETE", "/api/kernels/{kernel_id}/requests/{job_id}")
async def cancel(context: Context, request: Request) -> Response:
    kernel_id = request.path_params["kernel_id"]
    await context.desk.cancel(kernel_id, context.desk.find(kernel_id, request.path_params["job_id"]))
    return no_content()


@routes.on("POST", "/api/kernels/{kernel_id}/input")
async def answer_prompt(context: Context, request: Request) -> Response:
    value = jsontext.required(await read_json(request), "input", str)
    await context.desk.answer_prompt(await named_kernel(context, request), value)
    return Response(status_code=201)


async def _notebook_of(context: Context, request: Request) -> str | None:
    return (
        (await context.kernels.find(request.path_params["kernel_id"], even_if_dead=True)).snapshot().notebook
    )


@routes.on("GET", "/api/kernels/{kernel_id}/restore")
async def review_restore(context: Context, request: Request) -> Response:
    return json_response(await context.desk.review_restore(await _notebook_of(context, request)))


@routes.on("POST", "/api/kernels/{kernel_id}/restore")
async def restore(context: Context, request: Request) -> Response:
    kernel, body = await named_kernel(context, request), await read_json(request)
    return _accepted(
        context, kernel.id, await context.desk.restore(kernel, _cell_ids(body) if "cells" in body else None)
    )


@routes.on("DELETE", "/api/kernels/{kernel_id}/restore")
async def dismiss_restore(context: Context, request: Request) -> Response:
    if notebook := await _notebook_of(context, request):
        await context.desk.dismiss_restore(notebook)
    return no_content()


def _accepted(context: Context, kernel_id: str, job: Job) -> Response:
    model = _model(context, kernel_id, job)
    return json_response(model, 202, {"location": model["request_url"]})


def _model(context: Context, kernel_id: str, job: Job) -> Json:
    model = {
        "request_id": job.id,
        "request_url": f"{context.config.base_url}api/kernels/{kernel_id}/requests/{job.id}",
        "status": job.status,
        "path": job.order.lease.path,
        "is_restore": job.order.restores is not None,
        "total": len(job.order.cells),
        "current": job.current,
        "has_begun": job.has_begun,
        "ran": job.ran,
        "failed": job.failed,
        "error": job.error,
        "execution_count": job.execution_count,
        "next_inputs": job.next_inputs,
        "save_error": job.save_error,
    }
    if job.prompt:
        return model | {
            "input_request": job.prompt.read_content(),
            "parent_header": json.loads(job.prompt.header),
        }
    return model
