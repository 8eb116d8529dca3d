import mimetypes
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from ganymede.errors import NotFound
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec

routes = Routes()


@routes.on("GET", "/api/kernelspecs")
async def list_specs(context: Context, request: Request) -> Response:
    catalog = await context.actors.kernels.specs.catalog()
    models = {name: _model(context, spec) for name, spec in catalog.specs.items()}
    return json_response({"default": catalog.default or "", "kernelspecs": models})


@routes.on("GET", "/api/kernelspecs/{name}")
async def get_spec(context: Context, request: Request) -> Response:
    return json_response(_model(context, await _listed_spec(context, request)))


@routes.on("GET", "/kernelspecs/{name}/{file_name}")
async def get_resource(context: Context, request: Request) -> Response:
    spec, file_name = await _listed_spec(context, request), request.path_params["file_name"]
    if file_name not in spec.resources.values():
        raise NotFound(f"The kernel {spec.name!r} has no file {file_name!r}.")
    data = await context.actors.kernels.specs.resource(spec, file_name)
    # A logo may be an SVG, and one from a gateway is not ours to trust.
    return Response(data, 200, {"content-security-policy": "sandbox"}, mimetypes.guess_type(file_name)[0])


async def _listed_spec(context: Context, request: Request) -> Kernelspec:
    catalog, name = await context.actors.kernels.specs.catalog(), request.path_params["name"].lower()
    return catalog.specs.get(name) or catalog.choose(name)


def _model(context: Context, spec: Kernelspec) -> Json:
    folder = f"{context.config.base_url}kernelspecs/{spec.name}/"
    resources = {key: folder + quote(file_name) for key, file_name in spec.resources.items()}
    return {"name": spec.name, "spec": spec.to_json(), "resources": resources, "origin": spec.origin}
