"""The invariants. They are judged from a history alone, and import nothing from the actors."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ganymede.sim.checks import background, callers, delivery, host_rules, jobs, requests, restarts
from ganymede.sim.checks.terms import Settings, Story, Violation
from ganymede.sim.history import Entry, Saw

__all__ = ["Violation", "find_violation"]

_OF_EACH_KERNEL = (
    host_rules.check_runs,
    requests.check,
    delivery.check,
    restarts.check,
    jobs.check,
    callers.check_settled,
    background.check_deadlines,
)


def find_violation(history: Sequence[Entry], settings: Settings) -> Violation | None:
    timed = list(background.in_the_foreground(history))
    lives = background.lives_of_the_server(timed)
    try:
        callers.check_no_faults(timed)
        for life in lives:
            _check_life(life, settings)
        for killed, following in pairwise(lives):
            background.check_sessions(killed, following, settings.restart_limit)
        host_rules.check_release(lives[-1])
        background.check_nothing_is_left(timed)
    except Violation as violation:
        originals = (entry for entry, copy in zip(history, timed, strict=True) if copy is violation.at)
        return Violation(violation.rule, next(originals, violation.at))
    return None


def _check_life(life: Sequence[Entry], settings: Settings) -> None:
    by_kernel = defaultdict[str, list[Entry]](list)
    for entry in life:
        by_kernel[entry.kernel].append(entry)
    of_server = by_kernel.pop("", [])
    background.check_launches(life)
    for entries in by_kernel.values():
        story = Story(entries, of_server, settings)
        for check in _OF_EACH_KERNEL if story.all(Saw.STATE) else ():  # A kill may come before its first.
            check(story)
    callers.check_answers(life, settings)
    jobs.check_marks(life)
