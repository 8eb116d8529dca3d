"""The flags that compile and link a C host against this installation."""

from importlib.metadata import files
from pathlib import Path


def compile_flags() -> list[str]:
    return [f"-I{_folder_of('ganymede.h')}"]


def link_flags() -> list[str]:
    folder = _folder_of("libganymede.*")
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lganymede", "-pthread"]


def _folder_of(pattern: str) -> Path:
    """The copy that was installed outside the package, wherever the installer put it."""
    installed = next(
        file for file in files("ganymede") or () if file.parts[0] == ".." and file.match(pattern)
    )
    return Path(str(installed.locate())).parent.resolve()
