import os
import threading
from contextlib import suppress
from urllib.parse import urlencode

import click
import httpx
import trio

from ganymede import jupyter_dirs
from ganymede.cli.options import CHOSEN, with_config
from ganymede.cli.serve import daemon, settings_of
from ganymede.config import Config, require_mcp
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json


@click.command()
@with_config(port=0)
def mcp(config: Config) -> None:
    """Serve MCP tools on stdio, through the server that runs for root_dir, or else one of its own."""
    require_mcp()
    from ganymede.extensions.mcp.tools import build_server

    if found := _running_server(config):
        url, theirs = found
        _check_settings(config, theirs)
        trio.run(build_server(lambda: url).run_stdio_async)
        return
    with daemon(config) as running:

        def serve_stdio() -> None:
            try:
                trio.run(build_server(lambda: running.server.url).run_stdio_async)
            finally:
                running.stopping.set()

        threading.Thread(target=serve_stdio, daemon=True).start()
        running.wait()


def _check_settings(config: Config, theirs: Json) -> None:
    chosen = click.get_current_context().meta[CHOSEN]
    for name, value in settings_of(config).items():
        if name in chosen and value != theirs.get(name):
            raise click.ClickException(
                f"{name} cannot be {value}: a server with {name} = {theirs.get(name)} already runs for"
                f" {config.root_dir}. Restart that server with this setting, or stop it."
            )


def _running_server(config: Config) -> tuple[str, Json] | None:
    """Its URL and its settings."""
    for path in sorted(jupyter_dirs.writable_runtime_dir(config.state_dir).glob("jpserver-*.json")):
        with suppress(OSError, ValueError, KeyError, httpx.HTTPError):  # One that was killed leaves its file.
            info = jsontext.parse_object(path.read_bytes(), "")
            if info["server"] == "ganymede" and info["root_dir"] == str(config.root_dir):
                os.kill(info["pid"], 0)
                query = urlencode({"token": info["token"]})
                httpx.get(f"{info['url']}api/status?{query}", trust_env=False).raise_for_status()
                return f"{info['url']}?{query}", info.get("settings", {})
    return None
