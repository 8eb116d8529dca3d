"""Puts a bundle's parts together."""

import py_compile
import shutil
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

from ganymede import jupyter_dirs
from ganymede.bundle import licences, packages, python
from ganymede.bundle.target import Target
from ganymede.errors import BadInput

_MARK = f"lib/python3.*/site-packages/ganymede/{jupyter_dirs.BUNDLE_MARK.name}"
_MADE_BY_THE_SYSTEM = {".DS_Store", "__pycache__"}


def write_bundle(out: Path, target: Target, *, has_lab: bool, wheel_folder: Path | None) -> list[str]:
    """Returns warnings. An earlier bundle there is replaced, but only once the new one is whole."""
    out = out.resolve()
    written = {line for mark in out.glob(_MARK) for line in mark.read_text("utf-8").splitlines()}
    if stray := next((name for name in _names_in(out) if name not in written), None):
        raise BadInput(
            f"{out} has {stray}, which is not a bundle's and would be lost. Move it, or name a new folder."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}-") as scratch:
        (draft := Path(scratch, "new")).mkdir()
        problems = _fill(
            draft, target, has_lab, packages.wheels_in(wheel_folder, target) if wheel_folder else {}
        )
        next(draft.glob(_MARK)).write_text("\n".join(sorted(_names_in(draft))), "utf-8")
        if out.exists():
            out.rename(Path(scratch, "old"))
        draft.rename(out)
    return problems


def _names_in(folder: Path) -> Iterable[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    return (str(path) for path in paths if _MADE_BY_THE_SYSTEM.isdisjoint(path.parts))


def _fill(out: Path, target: Target, has_lab: bool, wheels: dict[str, Path]) -> list[str]:
    for package in packages.needed(target, has_lab, given=wheels):
        packages.copy(package, out, target)
    system_libraries = []
    if target.is_phone:
        shutil.copytree(
            packages.OWN_FOLDER / "abi/c", out / "src", ignore=shutil.ignore_patterns("installed", "swift")
        )
    else:
        system_libraries = python.copy(out)

    # Bytecode alone takes half the space. An app's own wheels keep their source, which they may read.
    for source in _compile(out.glob("lib/**/*.py"), out, is_beside_source=False):
        source.unlink()
    for wheel in wheels.values():
        packages.unpack(wheel, out)
    _compile(out.glob("lib/**/*.py"), out, is_beside_source=True)

    unlicensed = licences.gather(out, system_libraries)
    return [
        *packages.unmet(out, target),
        *(f"No licence was found for {name}. Add it to the licenses folder." for name in unlicensed),
    ]


def _compile(sources: Iterable[Path], out: Path, *, is_beside_source: bool) -> list[Path]:
    """Those that compiled. Bytecode is never checked against its source, whose time a copy would change."""
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    with warnings.catch_warnings(action="ignore"):
        return [
            source
            for source in list(sources)
            if py_compile.compile(
                str(source),
                None if is_beside_source else f"{source}c",
                str(source.relative_to(out)),
                optimize=0,
                invalidation_mode=mode,
                quiet=2,
            )
        ]
