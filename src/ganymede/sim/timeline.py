"""A history as text for people."""

from collections.abc import Iterator

import attrs

from ganymede.config import Policy
from ganymede.sim.campaign import Scenario
from ganymede.sim.history import Entry, History, Saw
from ganymede.sim.kernels import scenario as kernels
from ganymede.sim.restore import scenario as restore


def timeline(scenario: Scenario, history: History) -> Iterator[str]:
    if isinstance(scenario, kernels.Scenario):
        faults = [
            fault.name.lower().replace("_", " ") for fault, rate in scenario.fault_rates.items() if rate
        ]
        yield f"Seed {scenario.seed}: {_settings(scenario.policy)}"
        yield f"The app may suffer: {', '.join(faults) or 'only the losses and crashes shown'}"
        yield "k1 is a kernel, r1 a request; alpha, beta and gamma are websocket clients; a caller uses HTTP."
        yield from ("", "   seconds  kernel, who, what")
    elif isinstance(scenario, restore.Scenario):
        yield f"Seed {scenario.seed}: {_settings(scenario.policy)}"
        yield "Each cell adds its word, such as w7, to the kernel's state. What was typed follows an =."
        yield from ("", "   seconds  kernel, who, what")
    else:
        state_dirs = 1 if scenario.shares_state_dir else scenario.servers
        yield f"Seed {scenario.seed}: servers = {scenario.servers}, state_dirs = {state_dirs}"
        yield "<d0:7> is an edit of document d0; alpha, beta and gamma are tabs; other is another program."
        yield from ("", "   seconds  server, who, what")
    for entry, following in zip(history, [*history[1:], None], strict=True):
        if not _is_amid_a_flood(entry, following):
            yield str(entry)


def leading_to(culprit: Entry, scenario: Scenario, history: History) -> History:
    """Without other kernels, which no rule about one kernel depends on."""
    if not isinstance(scenario, kernels.Scenario):
        return history
    return History(entry for entry in history if not culprit.kernel or entry.kernel in (culprit.kernel, ""))


def _settings(policy: Policy) -> str:
    return ", ".join(f"{name} = {value}" for name, value in attrs.asdict(policy).items())


def _is_amid_a_flood(entry: Entry, following: Entry | None) -> bool:
    return (
        entry.saw in (Saw.PRINT, Saw.OUTPUT)
        and entry.number > 1
        and following == entry._replace(number=entry.number + 1)
    )
