"""What the checks are written in."""

from collections import defaultdict
from typing import Protocol

from ganymede.sim.history import Entry, Saw


class Settings(Protocol):
    @property
    def restart_limit(self) -> int: ...
    @property
    def restart_after_loss(self) -> str: ...
    @property
    def shutdown_grace_secs(self) -> float: ...
    @property
    def cull_idle_secs(self) -> float: ...


class Violation(Exception):
    def __init__(self, rule: str, at: Entry) -> None:
        super().__init__(f"{rule}, but:\n{at}")
        self.rule = rule
        self.at = at


def require(holds: object, rule: str, at: Entry) -> None:
    if not holds:
        raise Violation(rule, at)


class Story:
    """One kernel's part of a history."""

    def __init__(self, entries: list[Entry], of_server: list[Entry], settings: Settings) -> None:
        self.entries = entries
        self.settings = settings
        self._by_kind = defaultdict[Saw, list[Entry]](list)
        for entry in (*entries, *of_server):
            self._by_kind[entry.saw].append(entry)
        (self.settled,) = self.all(Saw.SETTLED)

    def all(self, saw: Saw) -> list[Entry]:
        return self._by_kind[saw]

    def times_asked(self, *whats: str) -> list[float]:
        """By a caller, or by a client's own message."""
        return [entry.time for entry in (*self.all(Saw.CALL), *self.all(Saw.SUBMIT)) if entry.what in whats]
