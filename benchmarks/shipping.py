"""Bundles beside the installed package, and managed kernels beside a host that speaks the whole protocol."""

import json
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from support.programs import BUILD, PROJECT, TESTS, build_c, running
from support.programs import run as run_program
from support.shipping import bundle, mebibytes, with_swift

from benchmarks.measuring import Targets, median_ms, timed
from benchmarks.servers import Server, c_program, scratch

FLOOD = 20_000


@contextmanager
def app(command, **config):
    with scratch() as (root, env):
        config |= {"root_dir": str(root), "state_dir": str(root.parent / "state"), "local_kernels": False}
        began = time.perf_counter()
        with running([*command, json.dumps(config)], env=env) as (process, url):
            server = Server(url, process, root)
            server.began = began
            yield server


def first_result_secs(command):
    with app(command, lab=True) as server:
        server.attach(server.open_session("echo")).run("x")
        return time.perf_counter() - server.began


def kernel_costs(command, name, small_cell):
    """Milliseconds for a round trip, and microseconds for each line of a flood."""
    with app(command) as server:
        kernel = server.attach(server.open_session(name))
        kernel.run(small_cell)
        round_trip = median_ms(lambda: kernel.run(small_cell), 300)
        return round_trip, timed(kernel.run, f"flood {FLOOD}") / FLOOD * 1e6


def managed_hosts(lab_bundle, folder):
    hosts = {
        "C": [build_c("c/managed_host.c", folder, "-O2", "-Wl,--no-as-needed", "-ljansson")],
        "Python": [sys.executable, "-P", TESTS / "support/managed_subject.py"],
    }
    build = ["swift", "build", "-c", "release", "--product", "ConformanceHost"]
    run_program(*with_swift(*build, "--scratch-path", BUILD / "swift"), cwd=PROJECT)
    return hosts | {"Swift": with_swift(BUILD / "swift/release/ConformanceHost", lab_bundle)}


def run(rounds):
    targets, installed = Targets(), [c_program("c/echo_host.c")]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        targets.add("A bundle, MiB", 50, mebibytes(bundle(folder / "bundle")))
        shutil.rmtree(folder / "bundle")
        targets.add("Making one with JupyterLab, s", None, timed(bundle, folder / "bundle", "--lab"))
        targets.add("A bundle with JupyterLab, MiB", 70, mebibytes(folder / "bundle"))
        flags = [f"-L{folder}/bundle/lib", f"-Wl,-rpath,{folder}/bundle/lib", "-lganymede", "-pthread"]
        bundled = [build_c("c/echo_host.c", folder, "-O2", libs=flags)]
        hosts = managed_hosts(folder / "bundle", folder)
        for _ in range(rounds):
            pairs = [(first_result_secs(bundled), first_result_secs(installed)) for _ in range(3)]
            ours, theirs = map(median, zip(*pairs, strict=True))
            targets.add("From spawning a bundled app to its first result, ms", None, ours * 1e3)
            targets.add("That, as a multiple of the installed package's", 1.2, ours / theirs)
            whole = kernel_costs(installed, "echo", "x")
            for language, command in hosts.items():
                trip, line = kernel_costs(command, "subject", "add 1")
                targets.add(f"Managed, in {language}: round trip", None, trip / whole[0])
                targets.add(f"Managed, in {language}: each line of a flood", None, line / whole[1])
    return targets.table(), None
