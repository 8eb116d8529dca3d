"""Optional parts of the server. Each is a package whose `extension.py` has `check()` and `build(context)`."""

import importlib
from collections.abc import Callable

from ganymede.config import Config
from ganymede.http.context import Context
from ganymede.http.extension import Extension


def enabled(config: Config) -> list[Callable[[Context], Extension]]:
    """Each is turned on by the setting of its name. Raises ConfigError if one lacks what it needs."""
    names = [name for name in ("lab", "mcp") if getattr(config, name)]
    modules = [importlib.import_module(f"{__name__}.{name}.extension") for name in names]
    for module in modules:
        module.check()
    return [module.build for module in modules]
