"""Samples, and the tables that they are reported in."""

import time
from statistics import median


def timed(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def median_ms(action, times):
    return median(timed(action) for _ in range(times)) * 1e3


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(samples):
    """The median, and the least and the most."""
    return f"{figure(median(samples))} ({figure(min(samples))}-{figure(max(samples))})" if samples else "-"


def verdict(value, target):
    return f"{figure(target)}: {'met' if value <= target else '**missed**'}"


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


class Targets:
    """Figures that must each stay under a limit."""

    def __init__(self):
        self._samples = {}

    def add(self, what, limit, value):
        self._samples.setdefault((what, limit), []).append(value)

    def table(self):
        rows = [
            [what, spread(samples), "" if limit is None else verdict(median(samples), limit)]
            for (what, limit), samples in self._samples.items()
        ]
        return table(["", "Measured", "At most"], rows)
