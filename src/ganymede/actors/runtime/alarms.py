"""An actor's deadlines. It waits for mail only until the next, so one that is cleared never fires late."""

import math
from typing import Generic, TypeVar

import trio

K = TypeVar("K")


class Alarms(Generic[K]):
    def __init__(self) -> None:
        self._deadlines: dict[K, float] = {}

    @property
    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def set_after(self, name: K, seconds: float) -> None:
        self.set_at(name, trio.current_time() + seconds)

    def set_within(self, name: K, seconds: float) -> None:
        """One that is already set for sooner stays so."""
        self.set_at(name, min(self._deadlines.get(name, math.inf), trio.current_time() + seconds))

    def set_at(self, name: K, deadline: float) -> None:
        if deadline == math.inf:
            self.clear(name)
        else:
            self._deadlines[name] = deadline

    def clear(self, name: K) -> None:
        self._deadlines.pop(name, None)

    def pop_due(self) -> K | None:
        if not self._deadlines or self.next_deadline > trio.current_time():
            return None
        name = min(self._deadlines, key=self._deadlines.__getitem__)
        del self._deadlines[name]
        return name
