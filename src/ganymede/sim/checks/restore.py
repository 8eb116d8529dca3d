"""Restore gives back the state that was lost, judged from what took effect in the app's kernel.

Where a mishap leaves it open whether the server heard of a step, the history is taken both ways.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ganymede.sim.checks.callers import check_no_faults
from ganymede.sim.checks.terms import Violation, require
from ganymede.sim.history import Entry, Saw

STORED_WITHIN_SECS = 0.2


class Ran(NamedTuple):
    cell: str
    code: str
    effect: str | None
    """None if it had none."""
    is_replayable: bool = True


Past = tuple[Ran, ...]


def find_violation(history: Sequence[Entry]) -> Violation | None:
    try:
        check_no_faults(history)
        judge = _Judge(history)
        for entry in history:
            judge.take(entry)
    except Violation as violation:
        return violation
    return None


class _Judge:
    def __init__(self, history: Sequence[Entry]) -> None:
        self._interrupts = {e.time for e in history if e.saw is Saw.CALL and e.what == "interrupt"}
        self._restarts = {e.time for e in history if e.saw is Saw.CALL and e.what == "restart"}
        stops = (e for e in history if e.saw is Saw.SERVER and e.what != "starts")
        self._ends = {e.time for e in (*stops, *(e for e in history if e.saw is Saw.ENDED))} | self._restarts
        self._pasts: set[Past] = {()}
        """What the history may be."""
        self._replaced: list[tuple[float, set[Past]]] = []
        self._cells: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._skipped: list[str] = []
        self._restore: Entry | None = None
        self._is_troubled = False

    def take(self, entry: Entry) -> None:
        self._is_troubled |= entry.time in self._ends or entry.time in self._interrupts
        match entry.saw:
            case Saw.SUBMIT:
                self._restore, attempt = None, Ran(entry.id, entry.what, None, False)
                self._become(entry, self._pasts | {_followed(past, attempt) for past in self._pasts})
            case Saw.EFFECT if entry.reason != "restoring":
                self._take_effect(entry)
            case Saw.CALL if entry.what == "restart":
                self._become(entry, {()})
            case Saw.SERVER if entry.what == "is killed":
                self._take_kill(entry)
            case Saw.CELL:
                self._cells[entry.id] = entry.what
            case Saw.RESTORE:
                self._restore, self._skipped = entry, entry.what.split(", ")
                self._sources, self._cells = self._cells, {}
                self._is_troubled = entry.time in self._ends
            case Saw.JOB_END:
                require(
                    entry.what == "ok" or self._is_troubled or self._has_bad_edit(),
                    "A Restore succeeds",
                    entry,
                )
            case Saw.HOLDS:
                self._check_state(entry)
            case Saw.JOB:
                require(False, "A second request joins the Restore under way", entry)
            case Saw.OVERWRITTEN:
                require(False, "A Restore leaves saved outputs alone", entry)

    def _become(self, entry: Entry, pasts: set[Past]) -> None:
        self._replaced.append((entry.time, self._pasts))
        self._pasts = pasts

    def _take_effect(self, entry: Entry) -> None:
        ran = Ran(entry.id, entry.client, entry.what)
        ways = [ran]
        if entry.time in self._interrupts or entry.time in self._ends:
            ways.append(ran._replace(is_replayable=False))
        pasts = {_followed(past, way) for past in self._pasts for way in ways}
        self._become(entry, pasts | self._pasts if entry.time in self._ends else pasts)

    def _take_kill(self, kill: Entry) -> None:
        if self._restore:  # It may have succeeded just before.
            self._pasts = self._pasts | {self._replayed(past) for past in self._pasts}
        recent = (pasts for time, pasts in self._replaced if time >= kill.time - STORED_WITHIN_SECS)
        self._pasts, self._restore = self._pasts.union(*recent), None

    def _check_state(self, entry: Entry) -> None:
        state, after_restore = entry.what.split(), entry.reason == "after a Restore"
        if (
            after_restore
            and self._restore
            and any(self._restore.time <= end <= entry.time for end in self._ends)
        ):
            self._become(entry, self._pasts | {self._replayed(past) for past in self._pasts})
            return
        if not after_restore:
            fits = entry.time in self._ends or any(_fits(past, state) for past in self._pasts)
            require(fits, "A state that is lost has a plan on offer", entry)
            return
        fitting = {replayed for replayed in map(self._replayed, self._pasts) if _fits(replayed, state)}
        require(fitting, "A Restore gives back the state that was lost", entry)
        found = {
            tuple(ran._replace(effect=word) for ran, word in zip(past, state, strict=True))
            for past in fitting
        }
        self._become(entry, found)
        self._restore = None

    def _replayed(self, past: Past) -> Past:
        latest, replayed = {ran.cell: position for position, ran in enumerate(past)}, []
        for position, ran in enumerate(past):
            source = self._sources.get(ran.cell, ran.code)
            if latest[ran.cell] == position and source != ran.code:
                ran = ran._replace(code=source, effect=source.split()[1] + "=" * source.startswith("input"))
            if ran.is_replayable and ran.code not in self._skipped:
                replayed.append(ran)
        return tuple(replayed)

    def _has_bad_edit(self) -> bool:
        """An edited step whose new code fails stops a Restore."""
        return any(
            ran.code.startswith("fail") and ran not in past
            for past in self._pasts
            for ran in self._replayed(past)
        )


def _followed(past: Past, ran: Ran) -> Past:
    return (*(earlier for earlier in past if earlier.effect or earlier.cell != ran.cell), ran)


def _fits(past: Past, state: list[str]) -> bool:
    """An effect that ends in = may have had any answer."""
    effects = [ran.effect for ran in past if ran.effect]
    return len(effects) == len(state) and all(
        word == effect or (effect.endswith("=") and word.startswith(effect))
        for word, effect in zip(state, effects, strict=True)
    )
