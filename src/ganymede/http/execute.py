"""Running cells on the server, and Restore."""

import json
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.execution.job import Job
from ganymede.actors.handles import KernelHandle
from ganymede.http.kernels import named_kernel
from ganymede.http.rooms import read_room_id
from ganymede.http.routing import Routes, json_response, no_content, read_json
from ganymede.http.site import Site
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.errors import BadInput, Refusal
from ganymede.protocol.jsontext import Json

routes = Routes()


@routes.on("POST", "/api/kernels/{kernel_id}/execute")
async def execute(site: Site, request: Request) -> Response:
    kernel = await named_kernel(site, request)
    return _accepted(site, kernel.id, await _hand_in(site, kernel, await read_json(request)))


async def _hand_in(site: Site, kernel: KernelHandle, body: Json) -> Job:
    if "cells" in body:
        path = api_path(jsontext.required(body, "path", str))
        cells = body["cells"] if body["cells"] in ("all", "executed") else _cell_ids(body)
        sources = jsontext.optional(body, "sources", dict) or {}
        return await site.desk.run_cells(
            kernel, path, cells, {id: jsontext.required(sources, id, str) for id in sources}
        )
    about = (jsontext.optional(body, "metadata", dict) or {}) | body
    code, cell_id, room_id, path = (
        jsontext.optional(about, key, str) or ""
        for key in ("code", "cell_id", "document_id", "document_path")
    )
    if cell_id and (room_id or path):
        path = read_room_id(site, room_id)[1] if room_id else api_path(path)
        return await site.desk.run_cell(kernel, path, cell_id, code if "code" in body else None)
    if "code" not in body:
        raise BadInput('Give "code", or "cell_id" and "document_id", or "path" and "cells".')
    return await site.desk.run_code(kernel, code)


def _cell_ids(body: Json) -> list[str]:
    if not isinstance(body["cells"], list):
        raise BadInput('"cells" must be a list of ids')
    return jsontext.strings(body, "cells")


@routes.on("GET", "/api/kernels/{kernel_id}/execute")
async def list_requests(site: Site, request: Request) -> Response:
    kernel = await site.kernels.find(request.path_params["kernel_id"], even_if_dead=True)
    return json_response([_model(site, kernel.id, job) for job in site.desk.unfinished(kernel.id)])


@routes.on("GET", "/api/kernels/{kernel_id}/requests/{job_id}")
async def poll(site: Site, request: Request) -> Response:
    kernel_id = request.path_params["kernel_id"]
    job = site.desk.find(kernel_id, request.path_params["job_id"])
    outputs: list[Json] = []
    if not job.order.is_batch and not job.done.is_set():
        with suppress(Refusal):
            outputs = await job.outputs_so_far()
    model = _model(site, kernel_id, job)
    if not job.order.is_batch:  # As text, which is how jupyter-server-nbmodel's clients expect them.
        model["outputs"] = jsontext.dump(job.outputs or outputs).decode()
    if job.prompt:
        return json_response(model, 300, {"location": f"{site.config.base_url}api/kernels/{kernel_id}/input"})
    return json_response(model, 200 if job.done.is_set() else 202)


@routes.on("DELETE", "/api/kernels/{kernel_id}/requests/{job_id}")
async def cancel(site: Site, request: Request) -> Response:
    kernel_id = request.path_params["kernel_id"]
    await site.desk.cancel(kernel_id, site.desk.find(kernel_id, request.path_params["job_id"]))
    return no_content()


@routes.on("POST", "/api/kernels/{kernel_id}/input")
async def answer_prompt(site: Site, request: Request) -> Response:
    value = jsontext.required(await read_json(request), "input", str)
    await site.desk.answer_prompt(await named_kernel(site, request), value)
    return Response(status_code=201)


async def _notebook_of(site: Site, request: Request) -> str | None:
    return (await site.kernels.find(request.path_params["kernel_id"], even_if_dead=True)).snapshot().notebook


@routes.on("GET", "/api/kernels/{kernel_id}/restore")
async def review_restore(site: Site, request: Request) -> Response:
    return json_response(await site.desk.review_restore(await _notebook_of(site, request)))


@routes.on("POST", "/api/kernels/{kernel_id}/restore")
async def restore(site: Site, request: Request) -> Response:
    kernel, body = await named_kernel(site, request), await read_json(request)
    return _accepted(
        site, kernel.id, await site.desk.restore(kernel, _cell_ids(body) if "cells" in body else None)
    )


@routes.on("DELETE", "/api/kernels/{kernel_id}/restore")
async def dismiss_restore(site: Site, request: Request) -> Response:
    if notebook := await _notebook_of(site, request):
        await site.desk.dismiss_restore(notebook)
    return no_content()


def _accepted(site: Site, kernel_id: str, job: Job) -> Response:
    model = _model(site, kernel_id, job)
    return json_response(model, 202, {"location": model["request_url"]})


def _model(site: Site, kernel_id: str, job: Job) -> Json:
    model = {
        "request_id": job.id,
        "request_url": f"{site.config.base_url}api/kernels/{kernel_id}/requests/{job.id}",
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
