"""The restart rules, restated from the manual and judged from the outside.

The numbers are written out again on purpose: sharing the policy's would share its mistakes.
"""

import math

from attrs import Factory, define

from ganymede.sim.checks.jobs import spans
from ganymede.sim.checks.terms import Story, require
from ganymede.sim.history import Entry, Saw


@define
class Life:
    """What was seen of one run."""

    launched: Entry
    ready_at: float | None = None
    has_answered: bool = False
    ended_unasked: Entry | None = None
    true_reasons: list[str] = Factory(list)


def check(story: Story) -> None:
    lives = _lives(story)
    restarts = story.times_asked("restart", "shutdown_request(restart)")
    restarts += [
        state.time
        for state in story.all(Saw.STATE)
        if (state.what, state.reason) == ("restarting", "requested")
        and any(job.reason == "restore" and job.time <= state.time <= end.time for job, end in spans(story))
    ]
    _check_reasons(story, lives, restarts)
    _check_launches(story, lives, restarts)
    _check_deaths(story, lives, restarts)


def _lives(story: Story) -> list[Life]:
    lives: list[Life] = []
    for state in story.all(Saw.STATE):
        if state.run > len(lives):
            lives.append(Life(state))
            if story.is_inherited and state.run == 1:
                lives[0].ready_at = state.time
                lives[0].true_reasons += ["lost"] if state.what == "restarting" else []
        if state.what == "idle" and not lives[-1].has_answered:
            lives[-1].ready_at, lives[-1].has_answered = state.time, True
        elif state.reason in ("lost", "exited"):
            lives[-1].ended_unasked = state
    for ended in story.all(Saw.ENDED):
        lives[ended.run - 1].true_reasons.append(ended.what)
    for life in lives:
        for reason in ("lost", "exited"):
            if life.ended_unasked and life.ended_unasked.time in story.times_asked(
                f"end the run as {reason}"
            ):
                life.true_reasons.append(reason)
    return lives


def _check_reasons(story: Story, lives: list[Life], restarts: list[float]) -> None:
    rule = "A run's end carries the reason that the app gave"
    for life in lives:
        if end := life.ended_unasked:
            require(end.reason in life.true_reasons, rule, end)
            require(life.ready_at is not None, "A run that was never ready is a failed launch", end)
    for status in story.all(Saw.RESTARTING):
        end = lives[status.run - 1].ended_unasked
        require(end and end.what == "restarting", "Only a run that ended unasked sends restarting", status)
        require(end and end.reason == status.what, rule, status)
    for error in story.all(Saw.ERROR):
        if error.what == "KernelLost":
            require(any("lost" in life.true_reasons for life in lives), rule, error)
    deletes = story.times_asked("delete", "change kernel", "shutdown_request", "stop the server")
    for state in story.all(Saw.STATE):
        if state.reason == "requested":
            asked = (
                state.time in restarts
                if state.what == "restarting"
                else min(deletes, default=math.inf) <= state.time
            )
            require(asked, "Only what was requested is called requested", state)


def _check_launches(story: Story, lives: list[Life], restarts: list[float]) -> None:
    """A restart at the very instant of a launch may have come before or after it, so we count both ways."""
    fewest = most = 0
    previous: Life | None = None
    for life in lives:
        at = life.launched.time
        if previous is None or previous.ready_at is not None:
            fewest = most = 1
        else:
            since = previous.launched.time
            fewest = 1 if any(since <= time <= at for time in restarts) else fewest + 1
            most = 1 if any(since < time < at for time in restarts) else most + 1
            require(fewest <= 3, "There is never a fourth launch", life.launched)
            require(fewest == 1 or at - since >= (0.5, 2)[fewest - 2], "Launches are spaced", life.launched)
        previous = life
    if (last := story.all(Saw.STATE)[-1]).reason == "launch_failed":
        require(most >= 3, "A kernel gets three launches", last)


def _check_deaths(story: Story, lives: list[Life], restarts: list[float]) -> None:
    limit = story.settings.restart_limit
    crashes: list[float] = []
    losses: list[float] = []
    for life, following in zip(lives, [*lives[1:], None], strict=True):
        if not (end := life.ended_unasked) or life.ready_at is None:
            continue
        forgiven_at = max((time for time in restarts if time < end.time), default=-1)
        lasted = end.time - life.ready_at
        crashes = [time for time in crashes if time > forgiven_at and lasted < 10]
        losses = [time for time in losses if time > forgiven_at and lasted < 60]
        if end.reason == "exited":
            crashes.append(end.time)
            require(len(crashes) <= limit or end.what == "dead", "Crashes never pass the limit", end)
            require(len(crashes) > limit or end.what != "dead", "Only crashes in a row count", end)
            wait = 0.0
        else:
            require((end.what == "dead") == (limit == 0), "A loss is survived unless restarts are off", end)
            wait = min(0.125 * 2.0 ** min(len(losses), 10), 30) if losses else 0
            wait = math.inf if story.waits_for_demand(end.run) else wait
            losses += [] if end is life.launched else [end.time]  # A kill of the server slows no relaunch.
        if following:
            _check_wait(story, end, following.launched, wait, restarts)


def _check_wait(story: Story, end: Entry, launched: Entry, wait: float, restarts: list[float]) -> None:
    require(launched.time <= end.time + wait, "A relaunch comes when it is due", launched)
    demands = [*restarts, *story.times_asked("execute_request", "run cells", "restore")]
    done = {sent.id for sent in story.all(Saw.SEND) if sent.run <= end.run}
    done |= {reply.id for reply in story.all(Saw.REPLY) if reply.time < end.time}
    executes = (request for request in story.all(Saw.SUBMIT) if request.what == "execute_request")
    was_held = any(request.time <= end.time and request.id not in done for request in executes)
    was_held |= any(job.time <= end.time <= job_end.time for job, job_end in spans(story))
    on_demand = launched.time in demands or (was_held and launched.time == end.time)
    require(launched.time == end.time + wait or on_demand, "Only demand ends the wait after a loss", launched)
    asked_meanwhile = any(end.time < time < launched.time for time in story.times_asked("execute_request"))
    require(not asked_meanwhile, "Demand ends the wait after a loss", launched)
