"""Runs seeds, and cuts a failing one down to the steps that matter."""

import multiprocessing
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from attrs import evolve, frozen

from ganymede.actors.kernel.lifecycle import TABLE
from ganymede.sim import checks
from ganymede.sim.checks import Violation
from ganymede.sim.checks import documents as document_checks
from ganymede.sim.checks import restore as restore_checks
from ganymede.sim.documents import scenario as documents
from ganymede.sim.documents import world as document_world
from ganymede.sim.kernels import scenario as kernels
from ganymede.sim.kernels import world as kernel_world
from ganymede.sim.playing import Outcome
from ganymede.sim.restore import scenario as restore
from ganymede.sim.restore import world as restore_world

Scenario = kernels.Scenario | documents.Scenario | restore.Scenario

TO_REACH = {
    "kernels": frozenset(
        kernel_world.edge_name(phase, event) for phase, edges in TABLE.items() for event in edges
    ),
    "documents": document_world.ALL_FAULTS,
    "restore": restore_world.ALL_FAULTS,
}
"""By part of the simulation."""


@frozen
class Summary:
    seed: int
    events: int
    reached: set[str]
    broken_rule: str | None


def scenario_of(part: str, seed: int, pinned: Mapping[str, Any]) -> Scenario:
    if part == "kernels":
        return kernels.scenario_of(seed, pinned)
    return documents.scenario_of(seed) if part == "documents" else restore.scenario_of(seed)


def judge(scenario: Scenario) -> tuple[Outcome, Violation | None]:
    if isinstance(scenario, kernels.Scenario):
        outcome = kernel_world.play(scenario)
        return outcome, checks.find_violation(outcome.history, scenario.policy)
    if isinstance(scenario, restore.Scenario):
        outcome = restore_world.play(scenario)
        return outcome, restore_checks.find_violation(outcome.history)
    outcome = document_world.play(scenario)
    return outcome, document_checks.find_violation(outcome.history)


def summarize(part: str, pinned: Mapping[str, Any], seed: int) -> Summary:
    outcome, violation = judge(scenario_of(part, seed, pinned))
    return Summary(seed, len(outcome.history), outcome.reached, violation.rule if violation else None)


def run_seeds(part: str, count: int, pinned: Mapping[str, Any], jobs: int = 1) -> Iterator[Summary]:
    """In the seeds' order, however many processes run them."""
    if jobs == 1:
        yield from map(partial(summarize, part, pinned), range(count))
        return
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        yield from pool.imap(partial(summarize, part, pinned), range(count), chunksize=10)


def shrink(scenario: Scenario, rule: str) -> Scenario:
    """Drops ever smaller runs of steps, then faults, for as long as the same rule is still broken."""

    def breaks_it(candidate: Scenario) -> bool:
        violation = judge(candidate)[1]
        return violation is not None and violation.rule == rule

    size = len(scenario.steps)
    while size := size // 2:
        start = 0
        while start < len(scenario.steps):
            fewer: Any = scenario.steps[:start] + scenario.steps[start + size :]
            if breaks_it(candidate := evolve(scenario, steps=fewer)):
                scenario = candidate
            else:
                start += size
    if isinstance(scenario, kernels.Scenario):
        for fault in scenario.fault_rates:
            if breaks_it(calmer := evolve(scenario, fault_rates={**scenario.fault_rates, fault: 0})):
                scenario = calmer
    return scenario
