import os
import sys
from typing import Any, NoReturn

import attrs
import click

from ganymede.cli.options import Command, option_for
from ganymede.config import Config, ConfigError, Policy, read_config
from ganymede.sim.campaign import TO_REACH, Scenario, judge, run_seeds, scenario_of, shrink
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
@click.option(
    "--part", type=click.Choice(list(TO_REACH)), help="Only this.  [default: all; with --seed, kernels]"
)
@click.option(
    "--all-edges", is_flag=True, help="Fail unless every lifecycle edge and every fault is reached."
)
@_policy_options
def simulate(
    seeds: int,
    seed: int | None,
    shrinks: bool,
    jobs: int | None,
    part: str | None,
    all_edges: bool,
    **flags: Any,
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
        _replay(scenario_of(part or "kernels", seed, pinned), shrinks)
    jobs = jobs or min(os.cpu_count() or 1, 1 + seeds // 100)
    reached_all = [_run_part(name, seeds, pinned, jobs) for name in ([part] if part else TO_REACH)]
    sys.exit(all_edges and not all(reached_all))


def _run_part(part: str, seeds: int, pinned: dict[str, Any], jobs: int) -> bool:
    events, reached, wanted = 0, set(), TO_REACH[part]
    for summary in run_seeds(part, seeds, pinned, jobs):
        if summary.broken_rule:
            pins = "".join(f" --{name.replace('_', '-')} {value}" for name, value in pinned.items())
            command = f"ganymede simulate --part {part} --seed {summary.seed} --shrink{pins}"
            _replay(scenario_of(part, summary.seed, pinned), True, f"Replay it with: {command}")
        events += summary.events
        reached |= summary.reached & wanted
    click.echo(f"{part.capitalize()}: {seeds} seeds, {events} events, no invariant broken.")
    what = f"the table's {len(wanted)} edges" if part == "kernels" else f"{len(wanted)} faults"
    click.echo(f"Reached {len(reached)} of {what}.")
    for missed in sorted(wanted - reached):
        click.echo(f"  not reached: {missed}")
    return reached == wanted


def _replay(scenario: Scenario, shrinks: bool, *last_lines: str) -> NoReturn:
    outcome, violation = judge(scenario)
    history = outcome.history
    if violation and shrinks:
        scenario = shrink(scenario, violation.rule)
        outcome, violation = judge(scenario)
        assert violation
        history = leading_to(violation.at, scenario, outcome.history)
    verdict = f"Broken: {violation}" if violation else "No invariant is broken."
    click.echo("\n".join([*timeline(scenario, history), "", verdict, *last_lines]))
    sys.exit(bool(violation or last_lines))
