"""Compiles libganymede and installs it, with its header, into the environment's lib/ and include/."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileLibrary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources = Path(self.root, "src/ganymede/abi/c")
        self._scratch = tempfile.TemporaryDirectory()
        if sys.platform in ("darwin", "ios"):
            name, linking = "libganymede.dylib", ["-install_name", "@rpath/libganymede.dylib"]
        else:
            # Threads and an exit handler point into the library, so it must never be unloaded.
            name, linking = "libganymede.so", ["-Wl,-soname,libganymede.so", "-Wl,-z,nodelete", "-ldl"]
        library = Path(self._scratch.name, name)
        compiler = shlex.split(os.environ.get("CC", "cc"))
        flags = ["-std=c11", "-O2", "-Wall", "-Wextra", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"]
        subprocess.run([*compiler, *flags, "-o", library, *sorted(sources.glob("*.c")), *linking], check=True)

        pkg_config = Path(self._scratch.name, "ganymede.pc")
        template = (sources / "installed/ganymede.pc.in").read_text()
        pkg_config.write_text(template.replace("@VERSION@", self.metadata.version))

        build_data["shared_data"] = {
            str(library): f"lib/{name}",
            str(sources / "ganymede.h"): "include/ganymede/ganymede.h",
            str(sources / "installed/module.modulemap"): "include/ganymede/module.modulemap",
            str(pkg_config): "lib/pkgconfig/ganymede.pc",
        }
        # The library includes no Python header, so one wheel serves every Python 3.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
