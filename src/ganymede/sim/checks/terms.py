"""What the checks are written in."""

import math
from collections import defaultdict
from typing import Protocol

from ganymede.sim.history import Entry, Saw


class Settings(Protocol):
    @property
    def restart_limit(self) -> int: ...
    @property
    def restart_after_loss(self) -> str: ...
    @property
    def startup_timeout_secs(self) -> float: ...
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
    """One kernel's part of one life of the server."""

    def __init__(self, entries: list[Entry], of_server: list[Entry], settings: Settings) -> None:
        self.entries = entries
        self.settings = settings
        self._by_kind = defaultdict[Saw, list[Entry]](list)
        for entry in (*entries, *of_server):
            self._by_kind[entry.saw].append(entry)
        self.is_cut_short = bool(self.all(Saw.KILL))
        """By a kill, so what has not happened need not."""
        (self.settled,) = [Entry(math.inf, Saw.SETTLED)] if self.is_cut_short else self.all(Saw.SETTLED)

    def all(self, saw: Saw) -> list[Entry]:
        return self._by_kind[saw]

    def waits_for_demand(self, lost_run: int) -> bool:
        """A killed server's run does, unless this server had it ready."""
        was_ready = any((state.run, state.what) == (lost_run, "idle") for state in self.all(Saw.STATE))
        return self.settings.restart_after_loss == "on_demand" or (self.is_inherited and not was_ready)

    @property
    def is_inherited(self) -> bool:
        return self.all(Saw.STATE)[0].what != "starting"

    def times_asked(self, *whats: str) -> list[float]:
        """By a caller, or by a client's own message."""
        return [entry.time for entry in (*self.all(Saw.CALL), *self.all(Saw.SUBMIT)) if entry.what in whats]
