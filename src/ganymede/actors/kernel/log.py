"""What a kernel printed and what became of it, in bounded memory."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from ganymede.seams import LINE_LIMIT, LogSource

LINES_KEPT = 1000
ROUTINE_LINES_KEPT = 50


class Line(NamedTuple):
    seq: int
    time: float
    source: LogSource
    text: str


class KernelLog:
    """Each kind of line has its own bound, so chatter never pushes out the record of a crash."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._kinds: dict[str, deque[Line]] = defaultdict(lambda: deque(maxlen=LINES_KEPT))
        self._kinds["routine"] = deque(maxlen=ROUTINE_LINES_KEPT)
        self.last_seq = 0

    def write(self, source: LogSource, text: str) -> None:
        for line in text.splitlines()[-LINES_KEPT:]:
            self._append(source, source, line[:LINE_LIMIT])

    def write_routine(self, text: str) -> None:
        self._append("routine", "lifecycle", text)

    def after(self, seq: int) -> list[Line]:
        return [line for line in heapq.merge(*self._kinds.values()) if line.seq > seq]

    def last_errors(self, after: int, count: int) -> list[str]:
        return [line.text for line in self._kinds.get("stderr", ()) if line.seq > after][-count:]

    def _append(self, kind: str, source: LogSource, text: str) -> None:
        self.last_seq += 1
        self._kinds[kind].append(Line(self.last_seq, self._now(), source, text))
