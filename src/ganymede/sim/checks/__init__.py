"""The invariants. They are judged from a history alone, and import nothing from the actors."""

from collections import defaultdict
from collections.abc import Sequence

from ganymede.sim.checks import callers, delivery, host_rules, jobs, requests, restarts
from ganymede.sim.checks.terms import Settings, Story, Violation
from ganymede.sim.history import Entry

__all__ = ["Violation", "find_violation"]

_OF_EACH_KERNEL = (
    host_rules.check_runs,
    requests.check,
    delivery.check,
    restarts.check,
    jobs.check,
    callers.check_settled,
)


def find_violation(history: Sequence[Entry], settings: Settings) -> Violation | None:
    by_kernel = defaultdict[str, list[Entry]](list)
    for entry in history:
        by_kernel[entry.kernel].append(entry)
    of_server = by_kernel.pop("", [])
    try:
        callers.check_no_faults(history)
        for entries in by_kernel.values():
            story = Story(entries, of_server, settings)
            for check in _OF_EACH_KERNEL:
                check(story)
        callers.check_answers(history, settings)
        jobs.check_marks(history)
        host_rules.check_release(history)
    except Violation as violation:
        return violation
    return None
