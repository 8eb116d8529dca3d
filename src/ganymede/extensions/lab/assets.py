"""Where JupyterLab's files and its prebuilt extensions are installed. Blocking."""

import logging
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from ganymede import jupyter_dirs
from ganymede.config import ConfigError
from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

logger = logging.getLogger(__name__)

OWN_PLUGIN = "@ganymede/lab"


@frozen
class Extension:
    name: str
    folder: Path
    build: Json
    disables: list[str]


def app_folder() -> Path:
    for folder in jupyter_dirs.search_path("lab"):
        if (folder / "static/index.html").is_file():
            return folder
    remedy = (
        "Make the bundle with --lab" if jupyter_dirs.IS_BUNDLED else 'Install Ganymede with its "lab" extra'
    )
    raise ConfigError(f"lab needs JupyterLab's files, from the package jupyterlab-js. {remedy}.")


def extensions() -> dict[str, Extension]:
    """The earlier directory wins a name. A broken extension spoils only itself."""
    found: dict[str, Extension] = {}
    for manifest in _manifests():
        try:
            package = jsontext.parse_object(manifest.read_bytes(), "it")
            name, lab = (
                jsontext.required(package, "name", str),
                jsontext.required(package, "jupyterlab", dict),
            )
            build, disables = (
                jsontext.required(lab, "_build", dict),
                jsontext.strings(lab, "disabledExtensions"),
            )
            found.setdefault(name, Extension(name, manifest.parent, build, disables))
        except (OSError, BadInput) as error:
            logger.warning("Cannot use %s: %s", manifest, error)
    return found


def _manifests() -> Iterator[Path]:
    yield Path(__file__).with_name("plugin") / "package.json"
    for folder in jupyter_dirs.search_path("labextensions"):
        yield from sorted((*folder.glob("[!@]*/package.json"), *folder.glob("@*/*/package.json")))
