"""The simulation must catch each of these within the seeds that CI runs, and for the right reason."""

import pytest
from support.planting import Bugs, wrap

from ganymede.actors.execution import planner
from ganymede.actors.execution.job import Job
from ganymede.actors.execution.replay import Replay
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.kernel.relay.relay import Relay
from ganymede.actors.restore import actor
from ganymede.actors.restore.history import History

WRONG_STATE = "A Restore gives back the state that was lost"
NO_PLAN = "A state that is lost has a plan on offer"

bugs = Bugs("restore")


def plan_only(patch, choose):
    wrap(patch, planner, "make_plan", lambda make, steps, *rest: make(choose(steps), *rest))


@bugs.planted(WRONG_STATE)
def each_cell_runs_once(patch):
    plan_only(patch, lambda steps: list({step.cell_id: step for step in steps}.values()))


@bugs.planted(WRONG_STATE)
def failed_steps_are_left_out(patch):
    plan_only(patch, lambda steps: [step for step in steps if step.outcome != "failed"])


@bugs.planted(WRONG_STATE)
def a_second_loss_forgets_what_ran_before_the_first(patch):
    plan_only(patch, lambda steps: [step for step in steps if step.losses == steps[-1].losses])


@bugs.planted(WRONG_STATE)
def replay_goes_on_top_of_what_has_run(patch):
    async def freshen(kernel, epoch):
        return epoch

    patch.setattr(KernelHandle, "freshen", freshen)


@bugs.planted(WRONG_STATE)
def a_consoles_code_runs_between_steps(patch):
    patch.setattr(Relay, "_must_give_way", lambda *_: False)


@bugs.planted(WRONG_STATE)
def answers_are_asked_for_again(patch):
    patch.setattr(Replay, "answer_to", lambda *_: None)


@bugs.planted(WRONG_STATE, NO_PLAN, seed=11)
def replayed_steps_join_the_history_at_once(patch):
    wrap(patch, History, "note", lambda note, *given: note(*given[:4], None, given[5]))


@bugs.planted(WRONG_STATE, NO_PLAN)
def steps_are_stored_late(patch):
    patch.setattr(actor, "STORE_AFTER_SECS", 1)


@bugs.planted(WRONG_STATE, NO_PLAN)
def a_rename_leaves_the_history_behind(patch):
    wrap(patch, actor.RestoreActor, "_move", lambda move, restore, history, _: move(restore, history, None))


@bugs.planted("A Restore leaves saved outputs alone")
def every_step_replaces_its_outputs(patch):
    patch.setattr(Replay, "_replaces_saved", lambda *_: True)


@bugs.planted("A second request joins the Restore under way", seed=16)
def a_second_request_is_queued(patch):
    patch.setattr(Job, "can_be_joined", False)


@pytest.mark.parametrize("plant", bugs.rules, ids=lambda plant: plant.__name__)
def test_it_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    assert bugs.is_caught(plant)
