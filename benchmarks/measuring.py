"""Samples, and the tables that they are reported in."""

import time
from collections import defaultdict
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


class Comparison:
    """The same figures from Ganymede and from its peers. `others` are shown, and not compared with."""

    def __init__(self, ours, peer_titles, *others):
        self._ours, self._titles = ours, peer_titles
        self.samples = {name: defaultdict(list) for name in (ours, *peer_titles, *others)}

    def share(self, what, of=None):
        peers = (self.samples[name][of or what] for name in self._titles)
        return median(self.samples[self._ours][what]) / min(median(samples) for samples in peers if samples)

    def table(self, targets, shares_of=None):
        """`shares_of` names the peers' figure, for one of ours that is not compared with its like."""
        rows = []
        for what, target in targets.items():
            share = self.share(what, (shares_of or {}).get(what))
            figures = [spread(own[what]) for own in self.samples.values()]
            rows.append([what, *figures, figure(share), verdict(share, target)])
        names = ["Ganymede", *(self._titles.get(name, name) for name in list(self.samples)[1:])]
        return table(["", *names, "Share of the better peer", "At most"], rows)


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
