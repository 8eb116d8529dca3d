import json
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import click
import httpx
from attrs import define, evolve
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ganymede.cli.options import with_config
from ganymede.cli.run_parameters import TakesParameters, gather
from ganymede.cli.serve import Daemon, daemon
from ganymede.config import Config
from ganymede.errors import Refusal
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.storage import drafts
from ganymede.storage.database import SqliteFile
from ganymede.storage.disk import explained
from ganymede.storage.ledger import Ledger
from ganymede.storage.os_disk import OsDisk
from ganymede.storage.rewrites import Rewrites
from ganymede.storage.root import Root

LONGEST_WAIT_SECS = 3600.0
REFRESH_SECS = 2.0
RESTS_PER_REFRESH = 50


@click.command(cls=TakesParameters)
@click.argument("notebook", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output", required=False, type=click.Path(dir_okay=False, writable=True, path_type=Path))
@click.option(
    *("-p", "--param", "--parameters", "pairs"),
    multiple=True,
    metavar="NAME=VALUE",
    help="JSON, a number, True, False, None, or else text. -p NAME VALUE is read as papermill reads it.",
)
@click.option(
    "-r", "--parameters_raw", "raw", nargs=2, multiple=True, metavar="NAME TEXT", help="Always text."
)
@click.option("-f", "--parameters_file", "files", type=click.File("rb"), multiple=True, help="A YAML file.")
@click.option("-y", "--parameters_yaml", "texts", multiple=True, help="Parameters as YAML.")
@click.option("-b", "--parameters_base64", "encoded", multiple=True, help="The same, in base64.")
@click.option("-k", "--kernel", help="By default, the one that the notebook names.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The kernel's folder. By default the notebook's, or with OUTPUT the current one, as in papermill.",
)
@click.option("--timeout", type=float, metavar="SECS", help="For the whole run.")
@click.option("--progress-bar/--no-progress-bar", "shows_progress", default=True)
@with_config(port=0)
def run(
    config: Config,
    notebook: Path,
    output: Path | None,
    kernel: str | None,
    cwd: Path | None,
    timeout: float | None,
    shows_progress: bool,
    files: Sequence[BinaryIO],
    **parameters: Any,
) -> None:
    """Run a copy of a notebook on a fresh kernel, record it, and print its results as JSON.

    The executed copy is also written to OUTPUT, if that is given.
    """
    params = gather(files=[file.read() for file in files], **parameters)
    output = output and _output_path(output, params)
    location = notebook.resolve()
    path = location.relative_to(config.root_dir) if location.is_relative_to(config.root_dir) else None
    if path is None or any(part.startswith(".") for part in path.parts):
        config, path = evolve(config, root_dir=location.parent), Path(location.name)
    if folder := cwd or config.run_dir or (output and Path()):
        config = evolve(config, run_dir=folder.resolve())
    request = {"path": path.as_posix(), "params": params, "kernel": kernel, "timeout": timeout}
    with daemon(config, is_for_one_job=True) as running:
        copy = _CopyFile(config.state_dir, output)
        record = _follow(running, config.token, request, copy, shows_progress)
    copy.write(record["id"])
    click.echo(json.dumps(record["results"]))
    if error := record["error"]:
        if error.get("cell"):
            click.echo(f"In the cell with the id {error['cell']}:", err=True)
        click.echo("\n".join(error["traceback"]) or f"{error['ename']}: {error['evalue']}", err=True)
    click.echo(f"Run {record['id']}: {record['status']}", err=True)
    sys.exit(record["status"] != "ok")


def _output_path(given: Path, params: Json) -> Path:
    try:
        path = Path(str(given).format(**params))
    except (LookupError, ValueError, AttributeError) as error:
        raise click.BadParameter(
            f"its braces must name parameters ({error!r})", param_hint="OUTPUT"
        ) from None
    if str(path) == "-":
        raise click.BadParameter(
            "stdout has the results; use `ganymede runs ID --notebook`", param_hint="OUTPUT"
        )
    if not path.parent.is_dir():
        raise click.BadParameter("it must be in a folder that exists", param_hint="OUTPUT")
    return path


@define
class _CopyFile:
    _state_dir: Path
    _path: Path | None
    _due: float = 0

    def write(self, run_id: str) -> None:
        if not self._path:
            return
        data = Ledger(self._state_dir, None).copy(run_id)
        with explained(f"write {self._path}"):
            if _is_stream(self._path):
                self._path.write_bytes(data)
                return
            # As any save is made, since it may be the source notebook.
            location, disk = self._path.resolve(), OsDisk()
            rewrites = Rewrites(SqliteFile(self._state_dir, location.parent), disk, location.parent)
            drafts.write(Root(location.parent, disk, rewrites), location, data)

    def secs_to_refresh(self) -> float:
        is_refreshed = self._path and not _is_stream(self._path)
        return max(self._due - time.monotonic(), 0) if is_refreshed else LONGEST_WAIT_SECS

    def refresh(self, run_id: str) -> None:
        """So that a kill leaves what had run, and never an earlier run's copy."""
        path, began = self._path, time.monotonic()
        if path and began >= self._due and not _is_stream(path):
            with suppress(Refusal):  # The last write reports it.
                self.write(run_id)
            self._due = time.monotonic() + max(REFRESH_SECS, (time.monotonic() - began) * RESTS_PER_REFRESH)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _follow(running: Daemon, token: str, request: Json, copy: _CopyFile, shows_progress: bool) -> Json:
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
            *columns,
            console=console,
            disable=not (shows_progress and console.is_terminal),
            redirect_stdout=False,
        ) as progress,
    ):
        accepted = _answer(client.post(address, content=jsontext.dump(request)))
        address += "/" + accepted["id"]
        for warning in accepted["warnings"]:
            click.echo(f"Warning: {warning}", err=True)
        task = progress.add_task(request["path"], total=None)
        threading.Thread(target=_cancel_at_a_signal, args=(running, address, headers), daemon=True).start()
        done = -1
        while True:
            query = {"wait": copy.secs_to_refresh()} | ({} if progress.disable else {"done": done})
            if (record := _answer(client.get(address, params=query)))["status"] not in ("queued", "running"):
                break
            copy.refresh(record["id"])
            if (counts := record.get("progress")) and not progress.disable:
                done = counts["done"]
                progress.update(task, completed=done, total=counts["total"])
        if record["status"] == "ok":
            total = progress.tasks[0].total or 1
            progress.update(task, completed=total, total=total)
    return record


def _cancel_at_a_signal(running: Daemon, address: str, headers: dict[str, str]) -> None:
    running.stopping.wait()
    with suppress(httpx.TransportError):  # The run has just ended, and the server with it.
        httpx.delete(address, headers=headers, timeout=None, trust_env=False, verify=False)


def _answer(response: httpx.Response) -> Json:
    if response.is_error:
        raise click.ClickException(response.json()["message"])
    return dict(response.json())
