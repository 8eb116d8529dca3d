"""A flag for each key of the config."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import attrs
import click

from ganymede.config import Config, read_config, read_config_file
from ganymede.errors import Refusal

Command = Callable[..., None]

CHOSEN = "ganymede.chosen"
"""The key, in the context's `meta`, of the names of the settings that the user gave."""


def with_config(**defaults: object) -> Callable[[Command], Command]:
    """Passes the command one `config`, in which flags beat the file and the file beats `defaults`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config_file: Path | None, **options: Any) -> None:
            flags = {key.name: options.pop(key.name) for key in attrs.fields(Config)}
            given = {name: value for name, value in flags.items() if value is not None and value != ()}
            try:
                from_file = read_config_file(config_file) if config_file else {}
                click.get_current_context().meta[CHOSEN] = {*from_file, *given}
                command(config=read_config(defaults | from_file | given), **options)
            except Refusal as refusal:
                raise click.ClickException(str(refusal)) from None

        decorated: Command = run
        for key in reversed(attrs.fields(Config)):
            decorated = option_for(key)(decorated)
        file_help = "A TOML file with these keys, spelled with underscores. Flags beat it."
        return click.option("--config", "config_file", type=click.Path(path_type=Path), help=file_help)(
            decorated
        )

    return decorate


def option_for(key: "attrs.Attribute[Any]", show_default: bool = True) -> Callable[[Command], Command]:
    flag = key.name.replace("_", "-")
    meaning = key.metadata["meaning"]
    if show_default and isinstance(key.default, str | int | float | Path) and key.type is not bool:
        meaning += f"  [default: {key.default}]"
    if key.type is bool:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=meaning)
    if get_origin(key.type) is Literal:
        return click.option(f"--{flag}", type=click.Choice(get_args(key.type)), help=meaning)
    kind = next(iter(get_args(key.type)), key.type)
    is_list = get_origin(key.type) is tuple
    return click.option(
        f"--{flag}", type=click.Path() if kind is Path else kind, multiple=is_list, help=meaning
    )
