"""Runs the benchmarks and prints their tables. Run nothing else meanwhile."""

import argparse
import compileall
import importlib
import re

from support.programs import PROJECT

SUITES = [
    "peers",
    "collaboration",
    "page",
    "growth",
    "in_app",
    "shipping",
    "notebooks",
    "rooms",
    "restore",
    "runs",
    "background",
]
PAGE = PROJECT / "docs/performance.md"

parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
options = parser.parse_args()

compileall.compile_dir(PROJECT / "src", quiet=1)  # As the peers' installers do for them.
for suite in options.suites or SUITES:
    table, chart = importlib.import_module(f"benchmarks.{suite}").run(options.rounds)
    print(f"\n{table}", flush=True)
    if options.write:
        before, _, after = re.split(
            rf"(?s)(?<=<!-- {suite} -->\n)(.*?)(?=<!-- end -->)", PAGE.read_text(), maxsplit=1
        )
        PAGE.write_text(f"{before}{table}\n{after}")
        if chart:
            PAGE.with_suffix(".svg").write_text(chart)
