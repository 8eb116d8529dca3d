"""An actor's deadlines. It waits for mail only until the next, so one that is cleared never fires late."""

import math
from typing import Generic, TypeVar

from ganymede.actors.runtime.stopwatch import Stopwatch

K = TypeVar("K")


class Alarms(Generic[K]):
    def __init__(self, stopwatch: Stopwatch | None = None) -> None:
        self._stopwatch = stopwatch or Stopwatch()
        self._deadlines: dict[K, float] = {}

    @property
    def next_deadline(self) -> float:
        """On trio's clock."""
        return self._stopwatch.by_trio(self._earliest)

    @property
    def _earliest(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def set_after(self, name: K, seconds: float) -> None:
        self.set_at(name, self._stopwatch.now() + seconds)

    def set_within(self, name: K, seconds: float) -> None:
        """One that is already set for sooner stays so."""
        self.set_at(name, min(self._deadlines.get(name, math.inf), self._stopwatch.now() + seconds))

    def set_at(self, name: K, deadline: float) -> None:
        if deadline == math.inf:
            self.clear(name)
        else:
            self._deadlines[name] = deadline

    def clear(self, name: K) -> None:
        self._deadlines.pop(name, None)

    def pop_due(self) -> K | None:
        if not self._deadlines or not self._stopwatch.has_reached(self._earliest):
            return None
        name = min(self._deadlines, key=self._deadlines.__getitem__)
        del self._deadlines[name]
        return name
