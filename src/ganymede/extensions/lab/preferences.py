"""JupyterLab's settings and workspaces, kept under state_dir.

Format 1 is the folder lab/1. settings/ has the user's own text for each plugin, and workspaces/ has one
JSON file for each root_dir and name, since a layout names that root's files.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from trio.to_thread import run_sync

from ganymede.errors import BadInput, NotFound
from ganymede.extensions.lab import assets
from ganymede.http.context import Context
from ganymede.http.routing import Routes, json_response, no_content, read_json
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage import drafts
from ganymede.storage.database import key_of
from ganymede.storage.disk import explained
from ganymede.storage.moving import workspaces_folder
from ganymede.storage.os_disk import OsDisk
from ganymede.storage.root import Root

routes = Routes()


def _store(context: Context) -> Path:
    return context.config.state_dir / "lab/1"


def _write(location: Path, data: bytes) -> None:
    disk = OsDisk()
    with explained(f"save {location.name}"):
        disk.make_folder(location.parent, is_private=True)
        drafts.write(Root(location.parent, disk), location, data)


@routes.on("GET", "/lab/api/settings")
async def list_settings(context: Context, request: Request) -> Response:
    def read() -> list[Json]:
        ids_only = request.query_params.get("ids_only") == "true"
        return [
            {"id": id} if ids_only else _settings_model(context, id, path) for id, path in _schemas().items()
        ]

    return json_response({"settings": await run_sync(read)})


@routes.on("GET", "/lab/api/settings/{id:path}")
async def get_settings(context: Context, request: Request) -> Response:
    id = request.path_params["id"]
    return json_response(await run_sync(lambda: _settings_model(context, id, _schema_of(id))))


@routes.on("PUT", "/lab/api/settings/{id:path}")
async def put_settings(context: Context, request: Request) -> Response:
    id, raw = request.path_params["id"], jsontext.required(await read_json(request), "raw", str)
    await run_sync(lambda: (_schema_of(id), _parse_settings(raw)))
    await run_sync(_write, _settings_file(context, id), raw.encode("utf-8", "backslashreplace"))
    return no_content()


def _schemas() -> dict[str, Path]:
    owners = (assets.app_folder(), *(extension.folder for extension in assets.extensions().values()))
    return {
        f"{path.parent.relative_to(owner / 'schemas').as_posix()}:{path.stem}": path
        for owner in owners
        for path in sorted((owner / "schemas").rglob("*.json"))
    }


def _schema_of(id: str) -> Path:
    if not (path := _schemas().get(id)):
        raise NotFound(f"No plugin has the settings {id!r}.")
    return path


def _settings_file(context: Context, id: str) -> Path:
    return _store(context) / "settings" / f"{quote(id, safe='')}.jupyterlab-settings"


def _parse_settings(raw: str) -> Json:
    import json5

    try:
        return jsontext.parse_object(json.dumps(json5.loads(raw)), "The settings")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The settings cannot be read: {error}") from None


def _settings_model(context: Context, id: str, schema: Path) -> Json:
    raw, settings, version = "{}", {}, "N/A"
    with suppress(OSError, BadInput):
        version = jsontext.parse_object(schema.with_name("package.json.orig").read_bytes(), "").get(
            "version", version
        )
    with suppress(FileNotFoundError):
        raw = _settings_file(context, id).read_text("utf-8-sig", "replace")
        with suppress(BadInput):  # The page gets the text all the same, and shows what is wrong with it.
            settings = _parse_settings(raw)
    described = jsontext.parse_object(schema.read_bytes(), str(schema))
    return {"id": id, "schema": described, "version": version, "raw": raw, "settings": settings}


def _workspaces_folder(context: Context) -> Path:
    return workspaces_folder(context.config.state_dir, key_of(context.config.root_dir))


def _workspace_file(context: Context, name: str) -> Path:
    return _workspaces_folder(context) / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"


def _read_workspaces(paths: Iterable[Path]) -> Iterator[Json]:
    for path in paths:
        with suppress(OSError, BadInput):
            yield jsontext.parse_object(path.read_bytes(), "")


@routes.on("GET", "/lab/api/workspaces")
async def list_workspaces(context: Context, request: Request) -> Response:
    values = await run_sync(
        lambda: list(_read_workspaces(sorted(_workspaces_folder(context).glob("*.json"))))
    )
    return json_response(
        {"workspaces": {"ids": [value["metadata"]["id"] for value in values], "values": values}}
    )


@routes.on("GET", "/lab/api/workspaces/{name:path}")
async def get_workspace(context: Context, request: Request) -> Response:
    name = request.path_params["name"]
    stored = await run_sync(list, _read_workspaces([_workspace_file(context, name)]))
    return json_response(stored[0] if stored else {"data": {}, "metadata": {"id": name}})


@routes.on("PUT", "/lab/api/workspaces/{name:path}")
async def put_workspace(context: Context, request: Request) -> Response:
    name, data = request.path_params["name"], jsontext.required(await read_json(request), "data", dict)
    metadata = {"id": name, "last_modified": timestamp(context.author.now())}
    await run_sync(
        _write, _workspace_file(context, name), jsontext.dump({"data": data, "metadata": metadata})
    )
    return no_content()


@routes.on("DELETE", "/lab/api/workspaces/{name:path}")
async def delete_workspace(context: Context, request: Request) -> Response:
    with explained("delete the workspace"):
        await run_sync(_workspace_file(context, request.path_params["name"]).unlink)
    return no_content()
