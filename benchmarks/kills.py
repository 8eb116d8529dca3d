"""Kills a real server many times while it is in use, and fails if an edit is lost or doubled."""

import argparse
import os
import tempfile
from pathlib import Path

from support.kills import kill_repeatedly

parser = argparse.ArgumentParser(prog="benchmarks.kills", description=__doc__)
parser.add_argument("--kills", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    os.environ.update({f"JUPYTER_{name}_DIR": f"{folder}/{name.lower()}" for name in ("DATA", "RUNTIME")})
    report = kill_repeatedly(Path(folder), options.kills, options.seed)
print(f"{report.kills} kills. {report.typed} words typed, {report.typed_offline} offline: all kept, once.")
print(f"{report.checked} typed or printed words were checked before any client returned.")
print(f"The oldest that a kill took from the server had been there {report.oldest_lost_secs * 1e3:.0f} ms.")
