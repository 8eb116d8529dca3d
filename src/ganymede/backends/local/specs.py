"""Finds the kernels that are installed in Jupyter's directories. Blocking: call it on a thread."""

import contextlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from ganymede import jupyter_dirs
from ganymede.backends.resources import with_resources
from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.kernelspec import Catalog, Kernelspec, read_kernelspec

_NEEDS_ZMQ = (
    "local kernels need the package pyzmq, which is not installed. Set local_kernels to false to hide them."
)


def scan() -> Catalog:
    """A spec that cannot be used spoils only itself. The earlier directory wins a name."""
    specs: dict[str, Kernelspec] = {}
    problems: dict[str, str] = {}
    for folder in _spec_folders():
        name = folder.name.lower()
        if name in specs or name in problems:
            continue
        try:
            specs[name] = _read(folder)
            _check_provisioner(specs[name])
        except (BadInput, OSError) as error:
            problems[name] = f"{folder / 'kernel.json'}: {error}"
    if not importlib.util.find_spec("zmq"):
        return Catalog(problems=dict.fromkeys([*specs, *problems], _NEEDS_ZMQ))
    usable = sorted(name for name in specs if name not in problems)
    default = "python3" if "python3" in usable else next(iter(usable), None)
    return Catalog(dict(sorted(specs.items())), default, problems)


def _spec_folders() -> Iterator[Path]:
    for directory in jupyter_dirs.search_path("kernels"):
        with contextlib.suppress(OSError):
            yield from sorted(found.parent for found in directory.glob("*/kernel.json"))


def _read(folder: Path) -> Kernelspec:
    keys = jsontext.parse_object((folder / "kernel.json").read_bytes(), "the file")
    return with_resources(read_kernelspec(folder.name, keys, "local"), folder)


def _check_provisioner(spec: Kernelspec) -> None:
    provisioner = jsontext.optional(spec.metadata, "kernel_provisioner", dict) or {}
    name = provisioner.get("provisioner_name", "local-provisioner")
    if name != "local-provisioner" or "process_proxy" in spec.metadata:
        raise BadInput(
            f"it needs {'a process proxy' if name == 'local-provisioner' else name}, which Ganymede does not "
            "load. Run it on a kernel gateway, and set gateway_url to that."
        )
    if not spec.argv:
        raise BadInput('"argv" is missing')
