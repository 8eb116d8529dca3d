"""Runs seeds, and cuts a failing one down to the steps that matter."""

import multiprocessing
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from attrs import evolve, frozen

from ganymede.actors.kernel.lifecycle import TABLE, Event, Phase
from ganymede.sim.checks import Violation, find_violation
from ganymede.sim.history import History
from ganymede.sim.scenario import Scenario, scenario_of
from ganymede.sim.world import play

ALL_EDGES = frozenset((phase, event) for phase, edges in TABLE.items() for event in edges)


@frozen
class Summary:
    seed: int
    events: int
    edges: set[tuple[Phase, Event]]
    broken_rule: str | None


def judge(scenario: Scenario) -> tuple[History, Violation | None]:
    history = play(scenario).history
    return history, find_violation(history, scenario.policy)


def summarize(pinned: Mapping[str, Any], seed: int) -> Summary:
    scenario = scenario_of(seed, pinned)
    outcome = play(scenario)
    violation = find_violation(outcome.history, scenario.policy)
    return Summary(seed, len(outcome.history), outcome.edges, violation.rule if violation else None)


def run_seeds(count: int, pinned: Mapping[str, Any], jobs: int = 1) -> Iterator[Summary]:
    """In the seeds' order, however many processes run them."""
    if jobs == 1:
        yield from map(partial(summarize, pinned), range(count))
        return
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        yield from pool.imap(partial(summarize, pinned), range(count), chunksize=10)


def shrink(scenario: Scenario, rule: str) -> Scenario:
    """Drops ever smaller runs of steps, then faults, for as long as the same rule is still broken."""

    def breaks_it(candidate: Scenario) -> bool:
        violation = judge(candidate)[1]
        return violation is not None and violation.rule == rule

    size = len(scenario.steps)
    while size := size // 2:
        start = 0
        while start < len(scenario.steps):
            candidate = evolve(scenario, steps=scenario.steps[:start] + scenario.steps[start + size :])
            if breaks_it(candidate):
                scenario = candidate
            else:
                start += size
    for fault in scenario.fault_rates:
        if breaks_it(candidate := evolve(scenario, fault_rates={**scenario.fault_rates, fault: 0})):
            scenario = candidate
    return scenario
