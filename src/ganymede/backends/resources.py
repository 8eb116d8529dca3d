"""The logos and scripts in a kernelspec's folder."""

from pathlib import Path

import trio
from attrs import evolve

from ganymede.errors import NotFound
from ganymede.protocol.kernelspec import Kernelspec


def with_resources(spec: Kernelspec, folder: Path) -> Kernelspec:
    """It blocks."""
    resources = {path.stem: path.name for path in sorted(folder.glob("logo-*"))}
    resources |= {name: name for name in ("kernel.js", "kernel.css") if (folder / name).is_file()}
    return evolve(spec, resource_dir=str(folder), resources=resources)


async def read_resource(spec: Kernelspec, file_name: str) -> bytes:
    try:
        return await trio.to_thread.run_sync(Path(spec.resource_dir, file_name).read_bytes)
    except OSError as error:
        raise NotFound(f"Cannot read {file_name}: {error.strerror}") from None
