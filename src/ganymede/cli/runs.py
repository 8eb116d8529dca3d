import json
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Column, Table

from ganymede.config import read_config, read_config_file
from ganymede.errors import Refusal
from ganymede.storage.ledger import Ledger


@click.command()
@click.argument("run_id", required=False)
@click.option("--notebook", is_flag=True, help="With RUN_ID: print its executed copy.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
@click.option("--before", metavar="RUN_ID", help="List the page after this run.")
@click.option("--json", "as_json", is_flag=True, help="List as JSON.")
@click.option("--prune", type=click.FloatRange(0), metavar="DAYS", help="Delete runs that ended longer ago.")
@click.option("--state-dir", type=click.Path(), help="As for serve.")
@click.option("--config", "config_file", type=click.Path(path_type=Path), help="As for serve.")
def runs(state_dir: str | None, config_file: Path | None, **options: Any) -> None:
    """List the ledger's runs, newest first, or show one."""
    try:
        keys = read_config_file(config_file) if config_file else {}
        _act(
            Ledger(read_config(keys | ({"state_dir": state_dir} if state_dir else {})).state_dir, None),
            **options,
        )
    except Refusal as refusal:
        raise click.ClickException(str(refusal)) from None


def _act(
    ledger: Ledger,
    run_id: str | None,
    notebook: bool,
    limit: int,
    before: str | None,
    as_json: bool,
    prune: float | None,
) -> None:
    if (prune is not None and run_id) or (notebook and not run_id):
        raise click.UsageError("--notebook needs a RUN_ID, and --prune takes none.")
    if prune is not None:
        click.echo(f"Runs deleted: {ledger.prune(prune * 24 * 3600)}")
    elif run_id and notebook:
        click.echo(ledger.copy(run_id), nl=False)
    elif run_id or as_json:
        click.echo(json.dumps(ledger.find(run_id) if run_id else ledger.page(limit, before), indent=1))
    else:
        page = ledger.page(limit, before)
        table = Table(
            Column("Run", min_width=36),
            "Created (UTC)",
            "Status",
            "Kernel",
            Column("Notebook", overflow="fold"),
            box=None,
        )
        for run in page["runs"]:
            path = run["path"] if run["path"].isprintable() else ascii(run["path"])
            table.add_row(
                run["id"], run["created"][:16].replace("T", " "), run["status"], run["kernel"], path
            )
        console = Console(markup=False, emoji=False, highlight=False)
        (console if console.is_terminal else Console(markup=False, emoji=False, width=10_000)).print(table)
        if page["next"]:
            click.echo(f"More: ganymede runs --before {page['next']}", err=True)
