"""Running cells on the server."""

import json
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.execution import handle as execution
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.errors import BadInput
from ganymede.http.api.kernels import named_kernel
from ganymede.http.api.rooms import read_room_id
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, read_json, wait_as_asked
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

routes = Routes()


@routes.on("POST", "/api/kernels/{kernel_id}/execute")
async def execute(context: Context, request: Request) -> Response:
    kernel = await named_kernel(context, request)
    job = await context.actors.execution.ask(_submission(kernel, await read_json(request)))
    return accepted(context, job)


def _submission(kernel: KernelHandle, body: Json) -> execution.Submission:
    metadata = jsontext.optional(body, "metadata", dict) or {}
    about = metadata | body
    run_cells = partial(
        execution.RunCells,
        kernel,
        records_timing=bool(jsontext.optional(about, "record_timing", bool)),
        saves_widgets=bool(jsontext.optional(body, "save_widgets", bool)),
        saves_if_large=jsontext.optional(body, "save_if_large", bool) is not False,
    )
    if "cells" in body:
        path = api_path(jsontext.required(body, "path", str))
        cells = body["cells"] if body["cells"] in ("all", "executed") else cell_ids(body)
        sources = jsontext.optional(body, "sources", dict) or {}
        return run_cells(
            path, cells, {id: jsontext.required(sources, id, str) for id in sources}, metadata=metadata
        )
    code, cell_id, room_id, path = (
        jsontext.optional(about, key, str) or ""
        for key in ("code", "cell_id", "document_id", "document_path")
    )
    if cell_id and (room_id or path):
        file = read_room_id(room_id)[1] if room_id else api_path(path)
        return run_cells(file, [cell_id], {cell_id: code} if "code" in body else {}, is_batch=False)
    if "code" not in body:
        raise BadInput('Give "code", or "cell_id" and "document_id", or "path" and "cells".')
    return execution.RunCode(kernel, code)


def cell_ids(body: Json) -> list[str]:
    if not isinstance(body["cells"], list):
        raise BadInput('"cells" must be a list of ids')
    return jsontext.strings(body, "cells")


@routes.on("GET", "/api/kernels/{kernel_id}/execute")
async def list_requests(context: Context, request: Request) -> Response:
    kernel = await context.actors.kernels.find(request.path_params["kernel_id"], even_if_dead=True)
    jobs = await context.actors.execution.ask(execution.ListJobs(kernel.id))
    return json_response([_model(context, job.snapshot()) for job in jobs])


@routes.on("GET", "/api/kernels/{kernel_id}/requests/{job_id}")
async def read_request(context: Context, request: Request) -> Response:
    kernel_id, job_id = request.path_params["kernel_id"], request.path_params["job_id"]
    found = await context.actors.execution.ask(execution.FindJob(kernel_id, job_id))
    await wait_as_asked(request, partial(found.wait_until_wanted, None))
    job, outputs = await context.actors.execution.ask(execution.ReadJob(kernel_id, job_id))
    model = _model(context, job)
    if not job.is_batch:  # As text, which is how jupyter-server-nbmodel's clients expect them.
        model["outputs"] = jsontext.dump(outputs).decode()
    if job.prompt:
        return json_response(
            model, 300, {"location": f"{context.config.base_url}api/kernels/{kernel_id}/input"}
        )
    return json_response(model, 200 if job.has_ended else 202)


@routes.on("DELETE", "/api/kernels/{kernel_id}/requests/{job_id}")
async def cancel(context: Context, request: Request) -> Response:
    await context.actors.execution.ask(
        execution.CancelJob(request.path_params["kernel_id"], request.path_params["job_id"])
    )
    return no_content()


@routes.on("POST", "/api/kernels/{kernel_id}/input")
async def answer_prompt(context: Context, request: Request) -> Response:
    value = jsontext.required(await read_json(request), "input", str)
    await context.actors.execution.ask(execution.AnswerPrompt(await named_kernel(context, request), value))
    return Response(status_code=201)


def accepted(context: Context, job: execution.JobHandle) -> Response:
    model = _model(context, job.snapshot())
    return json_response(model, 202, {"location": model["request_url"]})


def news_model(context: Context, job: execution.JobNews) -> Json:
    model: Json = {
        "request_id": job.id,
        "request_url": f"{context.config.base_url}api/kernels/{job.kernel_id}/requests/{job.id}",
        "kernel_id": job.kernel_id,
        "status": job.status,
        "path": job.path,
        "is_restore": job.is_restore,
        "total": job.total,
        "steps_run": job.steps_run,
        "current": job.current or None,
        "has_begun": job.has_begun,
        "failed": job.failed or None,
        "error": job.error,
        "next_inputs": job.next_inputs,
    }
    if job.is_restore:
        model["step"] = job.step
    if job.prompt:
        model |= {"input_request": job.prompt.read_content(), "parent_header": json.loads(job.prompt.header)}
    return model


def _model(context: Context, job: execution.JobSnapshot) -> Json:
    model = news_model(context, job) | {
        "ran": [cell_id for cell_id in job.ran if cell_id],
        "execution_count": job.execution_count,
        "incomplete": job.incomplete,
        "save_error": job.save_error,
    }
    if job.is_restore:
        model |= (
            {"differs": job.differs, "left_out": job.left_out}
            if job.has_ended
            else {"differs": [], "left_out": []}
        )
    return model
