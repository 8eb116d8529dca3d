"""Copies Ganymede and the packages that it needs, and unpacks the app's own wheels."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from ganymede import jupyter_dirs
from ganymede.bundle.target import PYTHON, Target
from ganymede.errors import BadInput

SITE = f"lib/{PYTHON}/site-packages"
OWN_FOLDER = jupyter_dirs.BUNDLE_MARK.parent

_FOR_COMMANDS = {"click", "packaging", "pyyaml", "rich"}
_FOR_LOCAL_KERNELS = {"ipykernel", "pyzmq"}
_OWN_UNUSED = ("bundle", "cli", "sim", "c", "__main__.py", "flags.py", "__pycache__")
_UNUSED_FOLDERS = {"__pycache__", "tests", "_tests"}
_UNUSED_SUFFIXES = (".map", ".pyi", "RECORD", "direct_url.json")


def needed(target: Target, has_lab: bool, given: Iterable[str]) -> list[metadata.Distribution]:
    """Those installed here that an embedded server uses, Ganymede first. `given` come from elsewhere."""
    found = {"ganymede": metadata.distribution("ganymede")}
    left_out = {*_FOR_COMMANDS, *_FOR_LOCAL_KERNELS, *given}
    waiting = list(_requirements(found["ganymede"], target, "lab" if has_lab else ""))
    while waiting:
        name = canonicalize_name(waiting.pop().name)
        if name not in found and name not in left_out:
            try:
                found[name] = metadata.distribution(name)
            except metadata.PackageNotFoundError:
                extra = ' Install Ganymede with its "lab" extra.' if has_lab else ""
                raise BadInput(f"The package {name} is not installed.{extra}") from None
            waiting += _requirements(found[name], target)
    return list(found.values())


def copy(package: metadata.Distribution, out: Path, target: Target) -> None:
    is_own = package.name == "ganymede"
    if is_own:  # An editable install does not list its files.
        shutil.copytree(OWN_FOLDER, out / SITE / "ganymede", ignore=shutil.ignore_patterns(*_OWN_UNUSED))
        (out / SITE / "ganymede" / jupyter_dirs.BUNDLE_MARK.name).touch()
    if package.files is None:
        raise BadInput(f"The package {package.name} does not list its files. Use a virtual environment.")
    for file in package.files:
        inside = Path(os.path.normpath(Path(SITE, file)))
        if file.name.endswith(_UNUSED_SUFFIXES) or _UNUSED_FOLDERS.intersection(file.parts):
            continue
        if target.is_phone and file.suffix == ".so" and not is_own:
            raise BadInput(
                f"{package.name} is compiled for this machine. Give --wheels one for {target.name}."
            )
        if (
            (file.parts[0] != ".." and (not is_own or file.parts[0].endswith(".dist-info")))
            or inside.is_relative_to("share/jupyter")
            or (is_own and _is_for_hosts(inside, target))
        ):
            _copy_file(file, out / inside)


def wheels_in(folder: Path, target: Target) -> dict[str, Path]:
    """Those that suit the target, by package. The folder may also have wheels for other platforms."""
    suited: dict[str, Path] = {}
    names = set()
    for wheel in sorted(folder.glob("*.whl")):
        try:
            name, _, _, tags = parse_wheel_filename(wheel.name)
        except InvalidWheelFilename as error:
            raise BadInput(str(error)) from None
        names.add(name)
        if name == "ganymede":
            raise BadInput(f"Take {wheel.name} out of {folder}: a bundle has the Ganymede that made it.")
        if tags & target.wheel_tags and suited.setdefault(name, wheel) != wheel:
            raise BadInput(f"{folder} has two wheels of {name}: {suited[name].name} and {wheel.name}.")
    if unsuited := sorted(names - suited.keys()):
        raise BadInput(f"No wheel of {', '.join(unsuited)} in {folder} suits {PYTHON} on {target.name}.")
    if not suited:
        raise BadInput(f"{folder} has no wheels.")
    return suited


def unpack(wheel: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            shutil.unpack_archive(wheel, scratch, "zip")
        except (shutil.ReadError, zipfile.BadZipFile) as error:
            raise BadInput(f"{wheel} cannot be read: {error}") from None
        for data in list(Path(scratch).glob("*.data")):
            for scheme, place in (("purelib", SITE), ("platlib", SITE), ("data/share", "share")):
                if (data / scheme).is_dir():
                    shutil.copytree(data / scheme, out / place, dirs_exist_ok=True)
            shutil.rmtree(data)
        for entry in Path(scratch).iterdir():
            if entry.is_dir():
                shutil.copytree(entry, out / SITE / entry.name, dirs_exist_ok=True)
            else:
                shutil.copyfile(entry, out / SITE / entry.name)


def unmet(out: Path, target: Target) -> Iterator[str]:
    """What a bundled package asks for and lacks. It may do without: a JupyterLab extension often can."""
    bundled = {canonicalize_name(each.name): each for each in metadata.distributions(path=[str(out / SITE)])}
    for name, package in sorted(bundled.items()):
        for wanted in _requirements(package, target):
            if other := bundled.get(canonicalize_name(wanted.name)):
                if not wanted.specifier.contains(other.version, prereleases=True):
                    yield f"{name} needs {wanted.name}{wanted.specifier}, and the bundle has {other.version}."
            elif name != "ganymede":
                yield f"{name} needs {wanted.name}, which is not in the bundle."


def _requirements(package: metadata.Distribution, target: Target, extra: str = "") -> Iterator[Requirement]:
    for requirement in map(Requirement, package.requires or ()):
        if not requirement.marker or requirement.marker.evaluate(target.markers | {"extra": extra}):
            yield requirement


def _is_for_hosts(path: Path, target: Target) -> bool:
    return path.parts[0] == "include" or (path.parts[0] == "lib" and not target.is_phone)


def _copy_file(file: metadata.PackagePath, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(Path(file.locate()), to)
