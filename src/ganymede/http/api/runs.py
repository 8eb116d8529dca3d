from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.notebook_runs import handle as runs
from ganymede.errors import BadInput
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, query_number, read_json, wait_as_asked
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext

PAGE_LIMIT = 1000
LONGEST_TIMEOUT_SECS = 10**9

routes = Routes()


@routes.on("POST", "/api/runs")
async def submit(context: Context, request: Request) -> Response:
    body = await read_json(request, ("path", "params", "kernel", "timeout"))
    timeout = body.get("timeout")
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < LONGEST_TIMEOUT_SECS):
        raise BadInput('"timeout" must be a number of seconds, more than 0')
    path, params = (
        api_path(jsontext.required(body, "path", str)),
        jsontext.optional(body, "params", dict) or {},
    )
    accepted = await context.actors.notebook_runs.ask(
        runs.Submit(path, params, jsontext.optional(body, "kernel", str), timeout, context.config.run_dir)
    )
    return json_response(accepted, 202, {"location": f"{context.config.base_url}api/runs/{accepted['id']}"})


@routes.on("GET", "/api/runs")
async def list_runs(context: Context, request: Request) -> Response:
    if not 0 < (limit := query_number(request, "limit", 50)) <= PAGE_LIMIT:
        raise BadInput(f'"limit" must be from 1 to {PAGE_LIMIT}')
    return json_response(
        await context.actors.notebook_runs.ask(runs.ListPage(limit, request.query_params.get("before")))
    )


@routes.on("GET", "/api/runs/{run_id}")
async def get_run(context: Context, request: Request) -> Response:
    run_id, notebook_runs = request.path_params["run_id"], context.actors.notebook_runs
    seen_done = query_number(request, "done", 0) if "done" in request.query_params else None
    await wait_as_asked(request, partial(notebook_runs.wait, run_id, seen_done))
    return json_response(await notebook_runs.ask(runs.Find(run_id)))


@routes.on("GET", "/api/runs/{run_id}/notebook")
async def get_copy(context: Context, request: Request) -> Response:
    return Response(
        await context.actors.notebook_runs.ask(runs.ReadCopy(request.path_params["run_id"])),
        media_type="application/json",
    )


@routes.on("DELETE", "/api/runs/{run_id}")
async def cancel(context: Context, request: Request) -> Response:
    await context.actors.notebook_runs.ask(runs.Cancel(request.path_params["run_id"]))
    return no_content()
