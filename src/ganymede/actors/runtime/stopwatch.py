"""Time for the deadlines that stand still while the app is suspended."""

import math

import trio
from trio.lowlevel import ParkingLot

LONGEST_SLEEP_SECS = 4.0
"""A freeze is noticed only if it is long beside the sleep that it falls in."""


class Stopwatch:
    def __init__(self) -> None:
        self._stopped_at: float | None = None
        self._stopped_secs = 0.0
        self._waiting = ParkingLot()

    @property
    def is_running(self) -> bool:
        return self._stopped_at is None

    def now(self) -> float:
        return (trio.current_time() if self._stopped_at is None else self._stopped_at) - self._stopped_secs

    def set_running(self, is_running: bool) -> None:
        if self._stopped_at is None and not is_running:
            self._stopped_at = trio.current_time()
        elif self._stopped_at is not None and is_running:
            self._stopped_secs += trio.current_time() - self._stopped_at
            self._stopped_at = None
            self._waiting.unpark_all()

    def by_trio(self, deadline: float) -> float:
        """When it will be reached on trio's clock, as things stand."""
        return deadline + self._stopped_secs if self._stopped_at is None else math.inf

    def has_reached(self, deadline: float) -> bool:
        return self.by_trio(deadline) <= trio.current_time()

    async def wait_until_running(self) -> None:
        """Yields only if it has to wait."""
        while not self.is_running:
            await self._waiting.park()

    async def sleep(self, seconds: float) -> None:
        deadline = self.now() + seconds
        while not self.has_reached(deadline):
            await self.wait_until_running()
            await trio.sleep_until(self.by_trio(min(deadline, self.now() + LONGEST_SLEEP_SECS)))
