"""Nobody is left waiting, every kernel comes to rest, and none is culled in use."""

import math
from collections.abc import Sequence

from ganymede.sim.checks.terms import Settings, Story, require
from ganymede.sim.history import Entry, Saw


def check_no_faults(history: Sequence[Entry]) -> None:
    for entry in history:
        require(entry.saw is not Saw.FAULT, "No actor fails", entry)


def check_answers(history: Sequence[Entry], settings: Settings) -> None:
    answers = {entry.number: entry for entry in history if entry.saw is Saw.RETURN}
    settled_at = next((entry.time for entry in history if entry.saw is Saw.SETTLED), math.inf)
    for call in (entry for entry in history if entry.saw is Saw.CALL):
        if call.number not in answers and history[-1].saw is Saw.KILL:
            continue
        require(call.number in answers, "Each caller has its answer", call)
        answer = answers[call.number]
        require(answer.time < settled_at or call.time >= settled_at, "Each caller has its answer", call)
        if call.what in ("delete", "stop the server"):
            require(
                answer.time <= call.time + settings.shutdown_grace_secs, "A stop takes only the grace", answer
            )
        elif call.what == "interrupt":
            require(answer.time == call.time, "An interrupt never waits", answer)


def check_settled(story: Story) -> None:
    states = story.all(Saw.STATE)
    if not story.is_cut_short:
        at_rest = [state for state in states if state.time < story.settled.time][-1]
        is_parked = at_rest.reason == "lost" and story.waits_for_demand(at_rest.run)
        is_settled = at_rest.what in ("idle", "dead") or is_parked
        require(is_settled, "Once the faults stop, each kernel settles", at_rest)
        require(states[-1].what == "dead", "No kernel outlives the server", states[-1])
    for deleted_at in story.times_asked("delete"):
        for start in story.all(Saw.START):
            require(start.time <= deleted_at, "Delete beats everything", start)
    if culled := next((state for state in states if state.reason == "culled"), None):
        _check_cull(story, culled)


def _check_cull(story: Story, culled: Entry) -> None:
    idle_secs = story.settings.cull_idle_secs
    before = [entry for entry in story.entries if entry.time < culled.time]
    cells = {entry.id for entry in story.all(Saw.BEGIN)}
    worked_at = max(
        (entry.time for entry in before if entry.saw in (Saw.BEGIN, Saw.FINISH) and entry.id in cells),
        default=0,
    )
    require(
        idle_secs and culled.time >= worked_at + idle_secs, "Idle time counts from the end of work", culled
    )
    last_moves = {entry.client: entry.saw for entry in before if entry.saw in (Saw.ATTACH, Saw.LEAVE)}
    require(Saw.ATTACH not in last_moves.values(), "A kernel with a client is not culled", culled)
