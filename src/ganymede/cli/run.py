import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import httpx
from attrs import evolve
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ganymede.cli.options import with_config
from ganymede.cli.serve import Daemon, daemon
from ganymede.config import Config
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

POLL_SECS = 0.05


@click.command()
@click.argument("notebook", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-p", "--param", "pairs", multiple=True, metavar="NAME=VALUE", help="JSON if it parses, else text."
)
@click.option("--kernel", help="By default, the one that the notebook names.")
@click.option("--timeout", type=float, metavar="SECS", help="For the whole run.")
@with_config(port=0)
def run(
    config: Config, notebook: Path, pairs: tuple[str, ...], kernel: str | None, timeout: float | None
) -> None:
    """Run a copy of a notebook on a fresh kernel, record it, and print its results as JSON."""
    location = notebook.resolve()
    path = location.relative_to(config.root_dir) if location.is_relative_to(config.root_dir) else None
    if path is None or any(part.startswith(".") for part in path.parts):
        config, path = evolve(config, root_dir=location.parent), Path(location.name)
    request = {
        "path": path.as_posix(),
        "params": dict(map(_read_pair, pairs)),
        "kernel": kernel,
        "timeout": timeout,
    }
    with daemon(config, is_listed=False) as running:
        record = _follow(running, config.token, request)
    click.echo(json.dumps(record["results"]))
    if error := record["error"]:
        click.echo("\n".join(error["traceback"]) or f"{error['ename']}: {error['evalue']}", err=True)
    click.echo(f"Run {record['id']}: {record['status']}", err=True)
    sys.exit(record["status"] != "ok")


def _read_pair(pair: str) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not (name and equals):
        raise click.BadParameter(f"{pair!r} is not NAME=VALUE", param_hint="-p")
    with suppress(ValueError, RecursionError):
        jsontext.dump(value := json.loads(text))  # This refuses NaN and Infinity, which are not JSON.
        return name, value
    return name, text


def _follow(running: Daemon, token: str, request: Json) -> Json:
    address = running.server.url.partition("?")[0] + "api/runs"
    headers = {"authorization": f"token {token}"} if token else {}
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with (
        httpx.Client(headers=headers, timeout=None, trust_env=False, verify=False) as client,
        Progress(
            *columns, console=console, disable=not console.is_terminal, redirect_stdout=False
        ) as progress,
    ):
        address += "/" + _answer(client.post(address, content=jsontext.dump(request)))["id"]
        task = progress.add_task(request["path"], total=None)
        while (record := _answer(client.get(address)))["status"] in ("queued", "running"):
            if counts := record.get("progress"):
                progress.update(task, completed=counts["done"], total=counts["total"])
            if running.stopping.wait(POLL_SECS):
                client.delete(address)
        if record["status"] == "ok":
            total = progress.tasks[0].total or 1
            progress.update(task, completed=total, total=total)
    return record


def _answer(response: httpx.Response) -> Json:
    if response.is_error:
        raise click.ClickException(response.json()["message"])
    return dict(response.json())
