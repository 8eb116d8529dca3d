import os
import sys
from typing import Any, NoReturn

import attrs
import click

from ganymede.cli.options import Command, option_for
from ganymede.config import Config, ConfigError, Policy, read_config
from ganymede.sim.campaign import ALL_EDGES, judge, run_seeds, shrink
from ganymede.sim.scenario import Scenario, scenario_of
from ganymede.sim.timeline import leading_to, timeline


def _policy_options(command: Command) -> Command:
    for key in reversed(attrs.fields(Policy)):
        command = option_for(attrs.fields_dict(Config)[key.name], show_default=False)(command)
    return command


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=1000, show_default=True, help="Run seeds 0 to N-1.")
@click.option("--seed", type=click.IntRange(0), help="Print this one seed's timeline.")
@click.option("--shrink", "shrinks", is_flag=True, help="With --seed: only the steps that its failure needs.")
@click.option("--jobs", type=click.IntRange(1), help="Processes to use.  [default: one for each core]")
@click.option("--all-edges", is_flag=True, help="Fail unless every edge of the lifecycle's table is reached.")
@_policy_options
def simulate(
    seeds: int, seed: int | None, shrinks: bool, jobs: int | None, all_edges: bool, **flags: Any
) -> None:
    """Test the real actors against faults, under a virtual clock.

    The policy's flags pin what each seed would otherwise choose.
    """
    pinned = {name: flags[name] for name in attrs.fields_dict(Policy) if flags[name] is not None}
    try:
        read_config(pinned)
    except ConfigError as error:
        raise click.UsageError(str(error)) from None
    if seed is not None:
        _replay(scenario_of(seed, pinned), shrinks)

    events, reached = 0, set()
    for summary in run_seeds(seeds, pinned, jobs or min(os.cpu_count() or 1, 1 + seeds // 100)):
        if summary.broken_rule:
            pins = "".join(f" --{name.replace('_', '-')} {value}" for name, value in pinned.items())
            command = f"ganymede simulate --seed {summary.seed} --shrink{pins}"
            _replay(scenario_of(summary.seed, pinned), True, f"Replay it with: {command}")
        events += summary.events
        reached |= summary.edges
    click.echo(f"{seeds} seeds, {events} events, no invariant broken.")
    click.echo(f"Reached {len(reached)} of the table's {len(ALL_EDGES)} edges.")
    for missed in sorted(f"{phase.name} on {event.name}" for phase, event in ALL_EDGES - reached):
        click.echo(f"  not reached: {missed}")
    sys.exit(all_edges and reached != ALL_EDGES)


def _replay(scenario: Scenario, shrinks: bool, *last_lines: str) -> NoReturn:
    history, violation = judge(scenario)
    if violation and shrinks:
        scenario = shrink(scenario, violation.rule)
        history, violation = judge(scenario)
        assert violation
        history = leading_to(violation.at, history)
    verdict = f"Broken: {violation}" if violation else "No invariant is broken."
    click.echo("\n".join([*timeline(scenario, history), "", verdict, *last_lines]))
    sys.exit(bool(violation or last_lines))
