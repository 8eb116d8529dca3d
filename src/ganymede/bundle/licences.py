"""Gathers the licences of all that a bundle has, into its `licenses` folder."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ganymede.bundle.packages import SITE
from ganymede.bundle.target import PYTHON

_LICENCE = re.compile(r"licen[cs]e|copying|notice|authors", re.IGNORECASE)


def gather(out: Path, system_libraries: list[Path]) -> Iterator[str]:
    """Gives the name of each part whose licence was not found."""
    parts = {
        info.stem: [file for file in info.rglob("*") if _LICENCE.search(str(file.relative_to(info)))]
        or [info / "METADATA"]  # It names the licence, or quotes it.
        for info in (out / SITE).glob("*.dist-info")
    }
    for listing in (out / "share").rglob("third-party-licenses.json"):
        parts[f"{listing.parents[1].name}-javascript"] = [listing]
    if (out / "lib" / PYTHON / "native").exists():
        parts[PYTHON] = [out / "lib" / PYTHON / "LICENSE.txt"]
    for library in system_libraries:
        parts[library.name.partition(".so")[0]] = [*_from_conda(library)] or [*_from_debian(library)]

    for name, candidates in sorted(parts.items()):
        if not (files := [file for file in candidates if file.is_file()]):
            yield name
            continue
        (out / "licenses").mkdir(exist_ok=True)
        (out / "licenses" / f"{name}.txt").write_bytes(b"\n\n".join(map(Path.read_bytes, sorted(files))))


def _from_conda(library: Path) -> Iterator[Path]:
    for path in Path(sys.base_prefix).glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        if f"lib/{library.name}" in record.get("files", ()) and (
            source := record.get("link", {}).get("source")
        ):
            yield from Path(source, "info/licenses").rglob("*")


def _from_debian(library: Path) -> Iterator[Path]:
    if shutil.which("dpkg"):
        search = ["dpkg", "--search", f"*/{library.parent.name}/{library.name}"]
        if owner := subprocess.run(search, capture_output=True, text=True).stdout.partition(":")[0]:
            yield (notice := Path("/usr/share/doc", owner, "copyright"))
            if notice.is_file():  # It only names a licence that many packages share.
                yield from map(
                    Path, set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text("utf-8")))
                )
