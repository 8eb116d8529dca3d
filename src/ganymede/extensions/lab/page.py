"""JupyterLab's page, its static files, and the routes that it needs only an empty answer from."""

import html
import json
import os
import re
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from trio.to_thread import run_sync

from ganymede.errors import NotFound
from ganymede.extensions.lab import assets
from ganymede.http.api.about import JUPYTER_SERVER_API
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response
from ganymede.notebooks.paths import api_path
from ganymede.protocol.jsontext import Json

ROOMS_FRONTEND = "@jupyter/docprovider-extension"

routes = Routes()
front_door = Routes()

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<title>JupyterLab</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="{icon}">
<script id="jupyter-config-data" type="application/json">{config}</script>
<script>
{{
  const address = new URL(location);
  if (address.searchParams.has('token')) {{
    address.searchParams.delete('token');
    history.replaceState({{}}, '', address);
  }}
}}
</script>
<script defer src="{main}"></script>
</head>
<body class="jp-ThemedContainer"></body>
</html>
"""


@front_door.on("GET", "/")
async def enter(context: Context, request: Request) -> Response:
    return RedirectResponse(context.config.base_url + "lab", 302)


@routes.on("GET", "/lab")
@routes.on("GET", "/lab/tree")
@routes.on("GET", "/lab/tree/{path:path}")
@routes.on("GET", "/lab/workspaces/{workspace}")
@routes.on("GET", "/lab/workspaces/{workspace}/tree/{path:path}")
@routes.on("GET", "/doc")
@routes.on("GET", "/doc/tree/{path:path}")
@routes.on("GET", "/doc/workspaces/{workspace}")
@routes.on("GET", "/doc/workspaces/{workspace}/tree/{path:path}")
async def page(context: Context, request: Request) -> Response:
    ancestors = " ".join(["'self'", *(origin for origin in context.config.allow_origins if "://" in origin)])
    headers = {"cache-control": "no-store", "content-security-policy": f"frame-ancestors {ancestors}"}
    return HTMLResponse(await run_sync(_render, context, request), headers=headers)


def _render(context: Context, request: Request) -> str:
    base_url = context.config.base_url
    if not (
        main := re.search(r'/(main\.[^"]+)"', (assets.app_folder() / "static/index.html").read_text("utf-8"))
    ):
        raise NotFound("JupyterLab's index.html names no main script.")
    return _PAGE.format(
        config=json.dumps(_page_config(context, request)).replace("<", "\\u003c"),
        main=html.escape(f"{base_url}static/lab/{main[1]}"),
        icon=html.escape(f"{base_url}lab/extensions/{assets.OWN_PLUGIN}/icon.svg"),
    )


def _page_config(context: Context, request: Request) -> Json:
    """It has no token: the page has the cookie, which script cannot read."""
    base_url, extensions = context.config.base_url, assets.extensions().values()
    disabled = [plugin for extension in extensions for plugin in extension.disables]
    return {
        "appName": "JupyterLab",
        "appUrl": "/lab",
        "baseUrl": base_url,
        "fullStaticUrl": f"{base_url}static/lab",
        "fullLabextensionsUrl": f"{base_url}lab/extensions",
        "themesUrl": "/lab/api/themes",
        "federated_extensions": [{"name": extension.name} | extension.build for extension in extensions],
        "disabledExtensions": disabled + ([] if context.actors.rooms.can_share else [ROOMS_FRONTEND]),
        "mode": "single-document" if request.url.path.startswith(f"{base_url}doc") else "multiple-document",
        "workspace": request.path_params.get("workspace", "default"),
        "treePath": request.path_params.get("path", ""),
        "preferredPath": "/",
        "serverRoot": str(context.config.root_dir),
        "notebookVersion": json.dumps([int(part) for part in JUPYTER_SERVER_API.split(".")]),
        "delete_to_trash": True,
        "exposeAppInBrowser": context.config.testing,
        "ganymedeTesting": context.config.testing,
    }


@routes.on("GET", "/static/lab/{path:path}")
async def app_file(context: Context, request: Request) -> Response:
    return await run_sync(lambda: _file([assets.app_folder() / "static"], request.path_params["path"]))


@routes.on("GET", "/lab/api/themes/{path:path}")
async def theme_file(context: Context, request: Request) -> Response:
    def find() -> Response:
        owners = (assets.app_folder(), *(extension.folder for extension in assets.extensions().values()))
        return _file([folder / "themes" for folder in owners], request.path_params["path"])

    return await run_sync(find)


@routes.on("GET", "/lab/extensions/{path:path}")
async def extension_file(context: Context, request: Request) -> Response:
    def find() -> Response:
        parts = request.path_params["path"].split("/")
        size = 2 if parts[0].startswith("@") else 1
        extension = assets.extensions().get("/".join(parts[:size]))
        return _file([extension.folder] if extension else [], "/".join(parts[size:]))

    return await run_sync(find)


def _file(folders: list[Path], path: str) -> Response:
    for location in (folder / api_path(path) for folder in folders):
        if os.path.isfile(location):
            is_fingerprinted = re.search(r"(^|\.)[0-9a-f]{16,}\.", location.name)
            caching = "max-age=31536000, immutable" if is_fingerprinted else "no-cache"
            return FileResponse(location, headers={"cache-control": caching})
    raise NotFound(f"JupyterLab has no file {path}")


@routes.on("GET", "/lab/api/translations")
@routes.on("GET", "/lab/api/translations/{locale}")
async def no_translations(context: Context, request: Request) -> Response:
    return json_response({"data": {}, "message": ""})


@routes.on("GET", "/api/nbconvert")
@routes.on("GET", "/api/config/{section}")
async def nothing(context: Context, request: Request) -> Response:
    return json_response({})


@routes.on("GET", "/lsp/status")
async def no_language_servers(context: Context, request: Request) -> Response:
    return json_response({"version": 2, "sessions": {}, "specs": {}})
