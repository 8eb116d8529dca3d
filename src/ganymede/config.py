"""The server's settings: one set of keys for TOML files, flags, Python and the C ABI."""

import difflib
import functools
import getpass
import importlib.util
import ipaddress
import math
import operator
import os
import re
import secrets
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import cattrs
from attrs import Factory, evolve, field, frozen

from ganymede import jupyter_dirs
from ganymede.errors import BadInput

USUAL_PORTS = range(8888, 8938)


@frozen
class Policy:
    restart_limit: int = 5
    restart_after_loss: Literal["now", "on_demand"] = "now"
    startup_timeout_secs: float = 60
    shutdown_grace_secs: float = 5
    cull_idle_secs: float = 0


_POLICY = Policy()


class ConfigError(BadInput):
    """An unknown key or a bad value. The message names it."""


class RandomToken(str):
    """One that nobody chose."""

    __slots__ = ()


def _key(
    default: Any, meaning: str, must: tuple[str, Callable[[Any], object]] | None = None, is_shown: bool = True
) -> Any:
    return field(default=default, repr=is_shown, metadata={"meaning": meaning, "must": must})


def _secret(default: Callable[[], str | None], meaning: str) -> Any:
    printable = ("be printable ASCII with no spaces", re.compile("[!-~]*").fullmatch)
    return field(factory=default, repr=False, metadata={"meaning": meaning, "must": printable})


def _is_address(text: str) -> bool:
    try:
        return text == "localhost" or bool(ipaddress.ip_address(text))
    except ValueError:
        return False


def _usual_state_dir() -> Path:
    if not (folder := jupyter_dirs.data_dir()):
        raise ConfigError("state_dir must be set, because there is no home folder.")
    return folder / "ganymede"


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container or a phone may have no account.
        return "user"


def require_mcp() -> None:
    if not importlib.util.find_spec("mcp"):
        remedy = (
            "Give its wheels to --wheels"
            if jupyter_dirs.IS_BUNDLED
            else 'Install Ganymede with its "mcp" extra'
        )
        raise ConfigError(f"mcp needs the MCP SDK, the package mcp. {remedy}.")


def is_loopback(host: str) -> bool:
    return host == "localhost" or (_is_address(host) and ipaddress.ip_address(host).is_loopback)


_ORIGIN = re.compile(r"\*|null|[a-z][a-z0-9+.-]*://[^/\s]+/?", re.IGNORECASE)
_A_FOLDER = ("be a folder that exists", os.path.isdir)
_NOT_NEGATIVE = ("be 0 or more", lambda number: 0 <= number < math.inf)


@frozen(kw_only=True)
class Config:
    ip: str = _key("127.0.0.1", "The address to listen on.", ("be an IP address", _is_address))
    port: int | None = _key(
        None,
        "The port; 0 for any free one. Unset: 8888 or the next free.",
        ("be from 0 to 65535", lambda port: 0 <= port <= 65535),
    )
    base_url: str = _key(
        "/",
        "The path that all routes are under.",
        ("be a path of letters, digits and - . _ ~ @", re.compile(r"[\w.~@/-]*", re.ASCII).fullmatch),
    )
    token: str = _secret(
        lambda: os.environ.get("JUPYTER_TOKEN") or RandomToken(secrets.token_hex(24)),
        "What clients must present. Unset: $JUPYTER_TOKEN, or random. Empty turns auth off.",
    )
    root_dir: Path = _key(Path(), "The folder of notebooks.", _A_FOLDER)
    state_dir: Path = _key(Factory(_usual_state_dir), "Where the server keeps what it stores.")
    static_dir: Path | None = _key(None, "The app's own page, served at / with no token.", _A_FOLDER)
    allow_origins: tuple[str, ...] = _key(
        (),
        "Other origins that may call the server.",
        ("be origins, such as https://example.org", lambda origins: all(map(_ORIGIN.fullmatch, origins))),
    )
    local_kernels: bool = _key(True, "Run the kernels installed on this machine, as subprocesses.")
    tcp_kernels: tuple[str, ...] = _key(
        (), "Local kernels that can use only plain TCP, where other users can read their output; * for all."
    )
    default_kernel: str | None = _key(None, "The kernel of a client that names none.")
    gateway_url: str | None = _key(
        None,
        "A kernel gateway, whose kernels take the place of local ones.",
        (
            "be an http or https URL with no password or query",
            re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%@/-]*)?", re.ASCII).fullmatch,
        ),
        is_shown=False,
    )
    gateway_token: str | None = _secret(
        lambda: os.environ.get("JUPYTER_GATEWAY_AUTH_TOKEN"),
        "The gateway's token. Unset: $JUPYTER_GATEWAY_AUTH_TOKEN.",
    )
    restart_limit: int = _key(
        _POLICY.restart_limit, "Restarts in a row after crashes; 0 turns all restarts off.", _NOT_NEGATIVE
    )
    restart_after_loss: Literal["now", "on_demand"] = _key(
        _POLICY.restart_after_loss, "Restart a lost kernel now, or when it is next needed."
    )
    startup_timeout_secs: float = _key(
        _POLICY.startup_timeout_secs,
        "How long a launch may take to answer.",
        ("be more than 0", lambda seconds: 0 < seconds < math.inf),
    )
    shutdown_grace_secs: float = _key(
        _POLICY.shutdown_grace_secs, "How long a kernel may take to shut down.", _NOT_NEGATIVE
    )
    cull_idle_secs: float = _key(
        _POLICY.cull_idle_secs,
        "Shut down a kernel with no work or client for this long; 0 never.",
        _NOT_NEGATIVE,
    )
    max_concurrent_runs: int = _key(
        4, "How many notebooks may run as programs at once.", ("be 1 or more", lambda n: n > 0)
    )
    run_dir: Path | None = _key(
        None, "The working folder of notebooks that run as programs. Unset: each one's own.", _A_FOLDER
    )
    mcp: bool = _key(False, "Serve MCP tools at /mcp.")
    lab: bool = _key(False, "Serve JupyterLab at /lab.")
    testing: bool = _key(False, "Turn on /api/testing, which can end any kernel.")

    @property
    def policy(self) -> Policy:
        return Policy(**{key.name: getattr(self, key.name) for key in attrs.fields(Policy)})


def read_config(keys: Mapping[str, object]) -> Config:
    fields = attrs.fields_dict(Config)
    for name in keys.keys() - fields.keys():
        guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, fields, 1))
        raise ConfigError(f"Unknown setting: {name}.{guess}")
    converter = _strict_converter()
    config = Config(**{name: _read_value(converter, fields[name], value) for name, value in keys.items()})
    if not config.token and not is_loopback(config.ip):
        raise ConfigError(f"token may be empty only on loopback, and ip is {config.ip}.")
    return evolve(
        config,
        base_url=re.sub("/+", "/", f"/{config.base_url}/"),
        root_dir=config.root_dir.resolve(),
        state_dir=config.state_dir.resolve(),
        static_dir=config.static_dir and config.static_dir.resolve(),
        run_dir=config.run_dir and config.run_dir.resolve(),
        allow_origins=tuple(origin.lower().removesuffix("/") for origin in config.allow_origins),
    )


def read_config_file(path: Path) -> dict[str, object]:
    """Relative folders in a file are relative to that file."""
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {error}") from None
    return {
        name: path.parent / os.path.expanduser(value)
        if name.endswith("_dir") and isinstance(value, str)
        else value
        for name, value in keys.items()
    }


def _read_value(converter: cattrs.BaseConverter, key: "attrs.Attribute[Any]", given: object) -> Any:
    shown = f", not {given!r}" if key.repr else ""
    try:
        value = converter.structure(given, key.type)  # type: ignore[arg-type]
    except ConfigError as error:
        raise ConfigError(f"{key.name} must be {error}{shown}.") from None
    if value is not None and (must := key.metadata["must"]) and not must[1](value):
        raise ConfigError(f"{key.name} must {must[0]}{shown}.")
    return value


def _strict_converter() -> cattrs.BaseConverter:
    """By default cattrs would read "false" as true, and a string as a list of its letters."""

    def only(description: str, accepts: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
        def hook(value: object, _: object) -> Any:
            if not accepts(value):
                raise ConfigError(description)
            return convert(value)

        return hook

    def is_strings(value: object) -> bool:
        return isinstance(value, list | tuple) and all(type(item) is str for item in value)

    hooks = {
        bool: only("true or false", lambda value: type(value) is bool, bool),
        int: only("a whole number", lambda value: type(value) is int, int),
        float: only("a number", lambda value: type(value) in (int, float), float),
        str: only("a string", lambda value: type(value) is str, str),
        Path: only(
            "a path", lambda value: isinstance(value, str | os.PathLike), lambda p: Path(p).expanduser()
        ),
        tuple[str, ...]: only("a list of strings", is_strings, tuple),
        Literal["now", "on_demand"]: only(
            "now or on_demand", lambda value: value in ("now", "on_demand"), str
        ),
    }
    converter = cattrs.BaseConverter(detailed_validation=False)
    for kind, hook in hooks.items():
        if isinstance(kind, type):
            converter.register_structure_hook(kind, hook)
        else:
            converter.register_structure_hook_func(functools.partial(operator.eq, kind), hook)
    return converter
