"""An exhaustive walk of the lifecycle's table and the restart policy, with no actors."""

import itertools

import attrs
import pytest
from support.programs import PROJECT

from ganymede.actors.kernel.lifecycle import TABLE, Effect, Event, ImpossibleEvent, Phase, step
from ganymede.actors.supervisor.policy import Tally, forgive, judge
from ganymede.config import Policy
from ganymede.sim.diagram import regenerate

HAS_RUN = {
    Phase.LAUNCHING,
    Phase.PROBING,
    Phase.ADOPTING,
    Phase.IDLE,
    Phase.BUSY,
    Phase.RESTARTING,
    Phase.STOPPING,
}
ASKED_TO_END = {Phase.RESTARTING, Phase.STOPPING}
READY = {Phase.IDLE, Phase.BUSY, Phase.ADOPTING}  # An adopted run was ready for the server before.
ALIVE = set(Phase) - {Phase.NEW, Phase.DEAD}  # Mail is read only after START, and until death.
ENDS = {Event.ENDED_AS_ASKED, Event.ENDED_RELAUNCH, Event.ENDED_GIVE_UP}

CAN_HAPPEN_IN = {
    Event.START: {Phase.NEW},
    Event.FOUND_LOST: {Phase.NEW},
    Event.FOUND_ALIVE: {Phase.NEW},
    Event.SUSPEND: ALIVE | {Phase.NEW},
    Event.RESUME: ALIVE,
    Event.LAUNCHED: {Phase.LAUNCHING, Phase.ADOPTING},  # A run that has been killed is not listened to.
    Event.READY: {Phase.PROBING, Phase.ADOPTING},
    Event.WORK_BEGAN: {Phase.IDLE},
    Event.WORK_ENDED: {Phase.BUSY},
    Event.SHUTDOWN_ANSWERED: ASKED_TO_END,
    Event.ENDED_AS_ASKED: ASKED_TO_END,
    Event.ENDED_RELAUNCH: HAS_RUN - ASKED_TO_END,
    Event.ENDED_GIVE_UP: HAS_RUN - ASKED_TO_END,
    Event.TIMEOUT: ALIVE - READY,
    Event.CULL: {Phase.IDLE, Phase.RECOVERING},
    Event.DEMAND: ALIVE,
    Event.INTERRUPT: ALIVE,
    Event.RESTART: ALIVE,
    Event.SHUTDOWN: ALIVE,
}


def test_every_pair_is_handled_or_refused_on_purpose():
    for phase, event in itertools.product(Phase, Event):
        if phase in CAN_HAPPEN_IN[event]:
            assert step(phase, event).target in Phase
        else:
            with pytest.raises(ImpossibleEvent, match=f"{event.name} .* {phase.name}"):
                step(phase, event)


def test_every_edge_accounts_for_its_run():
    for phase, edges in TABLE.items():
        for event, edge in edges.items():
            keeps_run = phase in HAS_RUN and event not in ENDS
            launches = Effect.LAUNCH in edge.effects or Effect.ADOPT in edge.effects
            assert keeps_run + launches == (edge.target in HAS_RUN), (phase, event)
            assert (Effect.BURY in edge.effects) == (edge.target is Phase.DEAD), (phase, event)
            if event in ENDS and phase in READY | ASKED_TO_END:
                assert edge.effects[0] is Effect.SETTLE, (phase, event)


def successors(policy, phase, tally):
    """As the kernel's actor joins the table and the policy."""
    for event, edge in TABLE[phase].items():
        if event is Event.FOUND_LOST and not policy.restart_limit:
            continue
        if event not in (Event.ENDED_RELAUNCH, Event.ENDED_GIVE_UP):
            yield event, edge.target, forgive(tally) if event is Event.RESTART else tally
            continue
        for lost, secs in itertools.product((True, False), (0, 10, 60) if phase in READY else [None]):
            verdict = judge(policy, tally, lost=lost, ready_secs=secs)
            if (verdict.relaunch_after is None) == (event is Event.ENDED_GIVE_UP):
                # These two grow for ever, and past this make no difference.
                quick_losses = min(verdict.tally.quick_losses, 9)
                yield event, edge.target, attrs.evolve(verdict.tally, losses=0, quick_losses=quick_losses)


def closure(start, neighbours):
    seen, unvisited = {start}, [start]
    while unvisited:
        new = set(neighbours(unvisited.pop())) - seen
        seen |= new
        unvisited += new
    return seen


@pytest.mark.parametrize("after_loss", ["now", "on_demand"])
@pytest.mark.parametrize("limit", [0, 1, 5])
def test_every_reachable_state_is_within_bounds_and_can_die(limit, after_loss):
    policy = Policy(limit, after_loss)
    reachable = closure(
        (Phase.NEW, Tally()), lambda state: [after[1:] for after in successors(policy, *state)]
    )
    assert {phase for phase, _ in reachable} == set(Phase) - ({Phase.RECOVERING} if limit == 0 else set())

    def with_no_help_from_the_kernel(state):
        ours = (Event.START, Event.SHUTDOWN, Event.TIMEOUT, Event.ENDED_AS_ASKED)
        return [after[1:] for after in successors(policy, *state) if after[0] in ours]

    for phase, tally in reachable:
        assert phase is Phase.DEAD or (tally.crashes <= limit and tally.failed_launches < 3)
        assert Phase.DEAD in {end for end, _ in closure((phase, tally), with_no_help_from_the_kernel)}


def test_the_diagram_and_the_table_in_the_design_are_current():
    page = (PROJECT / "design/lifecycle.md").read_text()
    assert page == regenerate(page), "run `make design`"
