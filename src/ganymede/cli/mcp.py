import os
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import click
import httpx
import trio
from jupyter_core.paths import jupyter_runtime_dir

from ganymede.cli.options import with_config
from ganymede.cli.serve import daemon
from ganymede.config import Config, require_mcp
from ganymede.protocol import jsontext


@click.command()
@with_config(port=0)
def mcp(config: Config) -> None:
    """Serve MCP tools on stdio, through the server that runs for root_dir, or else one of its own."""
    require_mcp()
    from ganymede.extensions.mcp.tools import build_server

    if url := _running_server(config.root_dir):
        trio.run(build_server(url).run_stdio_async)
        return
    with daemon(config) as running:

        def serve_stdio() -> None:
            try:
                trio.run(build_server(running.server.url).run_stdio_async)
            finally:
                running.stopping.set()

        threading.Thread(target=serve_stdio, daemon=True).start()
        running.wait()


def _running_server(root: Path) -> str | None:
    for path in sorted(Path(jupyter_runtime_dir()).glob("jpserver-*.json")):
        with suppress(OSError, ValueError, KeyError, httpx.HTTPError):  # One that was killed leaves its file.
            info = jsontext.parse_object(path.read_bytes(), "")
            if info["server"] == "ganymede" and info["root_dir"] == str(root):
                os.kill(info["pid"], 0)
                query = urlencode({"token": info["token"]})
                httpx.get(f"{info['url']}api/status?{query}", trust_env=False).raise_for_status()
                return f"{info['url']}?{query}"
    return None
