from starlette.requests import Request
from starlette.responses import Response

from ganymede.actors.kernel.handle import KernelHandle, KernelSnapshot, Place
from ganymede.errors import BadInput
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, query_number, read_json
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import read_env
from ganymede.protocol.message import timestamp

routes = Routes()
testing_routes = Routes()


def kernel_model(kernel: KernelSnapshot) -> Json:
    return {
        "id": kernel.id,
        "name": kernel.name,
        "last_activity": timestamp(kernel.last_activity),
        "execution_state": kernel.state.on_the_wire,
        "connections": kernel.connections,
        "lifecycle": kernel.lifecycle_json(),
        "capabilities": kernel.capabilities,
    }


async def named_kernel(context: Context, request: Request) -> KernelHandle:
    return await context.actors.kernels.find(request.path_params["kernel_id"])


@routes.on("GET", "/api/kernels")
async def list_kernels(context: Context, request: Request) -> Response:
    return json_response([kernel_model(kernel.snapshot()) for kernel in await context.actors.kernels.list()])


@routes.on("POST", "/api/kernels")
async def start_kernel(context: Context, request: Request) -> Response:
    body = await read_json(request)
    # As gateways do, we take only KERNEL_* from a caller.
    env = {name: value for name, value in read_env(body).items() if name.startswith("KERNEL_")}
    if "KERNEL_GANYMEDE_PARAMS" in env:
        env["GANYMEDE_PARAMS"] = env["KERNEL_GANYMEDE_PARAMS"]
    place = Place(api_path(jsontext.optional(body, "path", str) or ""), env=env)
    spec = await context.actors.kernels.specs.find(jsontext.optional(body, "name", str))
    kernel = await context.actors.kernels.start(spec, place)
    location = f"{context.config.base_url}api/kernels/{kernel.id}"
    return json_response(kernel_model(kernel.snapshot()), 201, {"location": location})


@routes.on("GET", "/api/kernels/{kernel_id}")
async def get_kernel(context: Context, request: Request) -> Response:
    return json_response(kernel_model((await named_kernel(context, request)).snapshot()))


@routes.on("DELETE", "/api/kernels/{kernel_id}")
async def delete_kernel(context: Context, request: Request) -> Response:
    await (await named_kernel(context, request)).shut_down()
    return no_content()


@routes.on("POST", "/api/kernels/{kernel_id}/interrupt")
async def interrupt_kernel(context: Context, request: Request) -> Response:
    await (await named_kernel(context, request)).interrupt()
    return no_content()


@routes.on("POST", "/api/kernels/{kernel_id}/restart")
async def restart_kernel(context: Context, request: Request) -> Response:
    kernel = await named_kernel(context, request)
    await kernel.restart()
    return json_response(kernel_model(kernel.snapshot()))


@routes.on("GET", "/api/kernels/{kernel_id}/log")
async def get_log(context: Context, request: Request) -> Response:
    kernel = await context.actors.kernels.find(request.path_params["kernel_id"], even_if_dead=True)
    lines = kernel.log_after(query_number(request, "after", 0))
    return json_response({"lines": [line._asdict() | {"time": timestamp(line.time)} for line in lines]})


@testing_routes.on("POST", "/api/testing/kernels/{kernel_id}/end")
async def end_run(context: Context, request: Request) -> Response:
    reason = (await read_json(request)).get("reason")
    if reason not in ("lost", "exited"):
        raise BadInput('"reason" must be "lost" or "exited"')
    await (await named_kernel(context, request)).end_run(lost=reason == "lost")
    return no_content()
