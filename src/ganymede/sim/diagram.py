"""Writes the generated part of design/lifecycle.md."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ganymede.actors.kernel.lifecycle import TABLE, Effect, Event, Phase

MARKER = "<!-- All below is generated from actors/kernel/lifecycle.py by `make design`. -->\n"


def regenerate(page: str) -> str:
    return page.partition(MARKER)[0] + MARKER + "\n".join(_lines()) + "\n"


def _name(member: Phase | Event | Effect) -> str:
    return member.name.lower()


def _lines() -> Iterator[str]:
    yield from ("", "## Diagram", "", "Edges that stay in their phase are only in the table.", "")
    yield from ("```mermaid", "stateDiagram-v2", f"    [*] --> {_name(Phase.NEW)}")
    for phase, edges in TABLE.items():
        labels = defaultdict[Phase, list[str]](list)
        for event, edge in edges.items():
            if edge.target is not phase:
                labels[edge.target].append(_name(event))
        for target, events in labels.items():
            yield f"    {_name(phase)} --> {_name(target)}: {', '.join(events)}"
    yield from (f"    {_name(Phase.DEAD)} --> [*]", "```")

    yield from ("", "## Phases", "", "| Phase | Shown as | |", "|---|---|---|")
    yield from (f"| {_name(phase)} | `{phase.state}` | {phase.meaning} |" for phase in Phase)
    for title, members in (("Event", Event), ("Effect", Effect)):
        yield from ("", f"## {title}s", "", f"| {title} | |", "|---|---|")
        yield from (f"| {member.name.lower()} | {member.value} |" for member in members)

    yield from ("", "## Transitions", "", "| Phase | Event | Next | Effects, in order |", "|---|---|---|---|")
    for phase, edges in TABLE.items():
        for event in filter(edges.__contains__, Event):
            target, effects = edges[event].target, ", ".join(map(_name, edges[event].effects))
            following = "" if target is phase else _name(target)
            yield f"| {_name(phase)} | {_name(event)} | {following} | {effects} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(regenerate(path.read_text("utf-8")), "utf-8")
