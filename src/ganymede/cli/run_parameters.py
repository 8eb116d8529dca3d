"""Parameters on the command line: papermill's flags, and `-p NAME=VALUE`."""

import base64
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

_CONSTANTS = {"True": True, "False": False, "None": None}


class TakesParameters(click.Command):
    """click gives a flag a fixed number of values, so `-p NAME VALUE` is made into `-p NAME=VALUE` first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [option for option in self.params if isinstance(option, click.Option)]
        widths = {flag: option.nargs for option in options if not option.is_flag for flag in option.opts}
        (ours,) = (option.opts for option in options if option.name == "pairs")
        joined, rest = [], list(args)
        while rest:
            flag = rest.pop(0)
            if flag in ours and len(rest) > 1 and "=" not in rest[0]:
                rest[:2] = [f"{rest[0]}={json.dumps(_as_papermill_types(rest[1]))}"]
            width = len(rest) if flag == "--" else widths.get(flag, 0)
            joined += [flag, *rest[:width]]
            del rest[:width]
        return super().parse_args(ctx, joined)


def gather(
    encoded: Sequence[str],
    files: Sequence[bytes],
    texts: Sequence[str],
    pairs: Sequence[str],
    raw: Sequence[tuple[str, str]],
) -> Json:
    """Later kinds win, in papermill's order."""
    params: Json = {}
    for document in (*map(_from_base64, encoded), *files, *map(os.fsencode, texts)):
        params |= _read_yaml(document)
    params |= dict(map(_read_pair, pairs)) | dict(raw)
    for name, value in params.items():
        with suppress(TypeError, ValueError, RecursionError):
            if isinstance(name, str) and json.loads(jsontext.dump(value)) == value:
                continue
        raise click.UsageError(
            f"The parameter {name!r} is {value!r}, which JSON cannot hold. Quote its keys, or use -r."
        )
    return params


def _read_pair(pair: str) -> tuple[str, Any]:
    name, equals, text = pair.partition("=")
    if not (name and equals):
        raise click.BadParameter(f"{pair!r} is neither NAME=VALUE nor NAME VALUE", param_hint="-p")
    with suppress(ValueError, RecursionError):
        return name, json.loads(text)
    return name, _as_papermill_types(text)


def _as_papermill_types(text: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _CONSTANTS.get(text, text)


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not base64: {error}", param_hint="-b") from None


def _read_yaml(document: bytes) -> Json:
    try:
        import yaml
    except ImportError:
        raise click.UsageError("YAML parameters need the package pyyaml, which is not installed.") from None

    class Loader(yaml.SafeLoader):
        """It leaves dates as text, as papermill's does."""

    yaml.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value, Loader)
    try:
        params = yaml.load(document, Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise click.UsageError(f"The parameters are not valid YAML: {error}") from None
    if not isinstance(params, dict):
        raise click.UsageError("YAML parameters must map names to values, as in `year: 2020`.")
    return params
