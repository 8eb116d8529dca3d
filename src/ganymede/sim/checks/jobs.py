"""The execute queue and Restore, judged from which cells the app began and finished."""

import math
from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from ganymede.sim.checks.terms import Story, require
from ganymede.sim.history import Entry, Saw


@frozen
class Execution:
    cell: str
    began: Entry
    finished: Entry | None

    @property
    def succeeded(self) -> bool:
        return self.finished is not None and self.finished.what == "ok"


def spans(story: Story) -> list[tuple[Entry, Entry]]:
    ends = {end.id: end for end in story.all(Saw.JOB_END)}
    return [(job, ends.get(job.id, job._replace(time=math.inf))) for job in story.all(Saw.JOB)]


def check(story: Story) -> None:
    finished = {entry.id: entry for entry in story.all(Saw.FINISH)}
    began = (entry for entry in story.all(Saw.BEGIN) if " " in entry.what)
    executions = [Execution(entry.what.split()[1], entry, finished.get(entry.id)) for entry in began]
    asked_for = Counter(cell for job in story.all(Saw.JOB) for cell in job.what.split())
    for execution in executions:
        asked_for[execution.cell] -= 1
        require(
            asked_for[execution.cell] >= 0, "A cell runs only as often as it is asked to", execution.began
        )
    for job, end in spans(story):
        require(end.time < story.settled.time, "Every accepted request ends", job)
        _check_job(story, job, end, executions)
    for plan in story.all(Saw.PLAN):
        _check_plan(story, plan, executions)


def check_marks(history: Sequence[Entry]) -> None:
    for entry in history:
        require(entry.saw is not Saw.MARKED, "No cell is left marked as running", entry)


def _check_job(story: Story, job: Entry, end: Entry, executions: list[Execution]) -> None:
    cells = job.what.split()
    require(end.what != "ok" or end.number == len(cells), "A batch is ok only if all of it ran", end)
    during = [execution for execution in executions if job.time <= execution.began.time <= end.time]

    def ran_whole_on(run: int) -> bool:
        remaining = iter(e.cell for e in during if e.began.run == run and e.succeeded)
        return all(cell in remaining for cell in cells[: end.number])

    whole = not end.number or any(ran_whole_on(execution.began.run) for execution in during)
    require(whole, "A batch runs in order, on one run", end)
    if job.reason != "restore":
        firsts = {e.cell: e for e in reversed(executions) if e.cell in cells}  # Later ones are restores.
        own = sorted(firsts.values(), key=executions.index)
        require([e.cell for e in own] == cells[: len(own)], "A batch runs in order, on one run", end)
        require(all(e.succeeded for e in own[:-1]), "A batch stops at its first error", end)
        for time in story.times_asked("interrupt"):
            for execution in own:
                require(
                    not job.time < time < execution.began.time - _held_for(story, execution),
                    "An interrupt empties the queue",
                    execution.began,
                )


def _held_for(story: Story, execution: Execution) -> float:
    """A cell that the kernel already has may begin after an interrupt that another cell took."""
    sent = [
        entry.time
        for entry in story.all(Saw.SEND)
        if entry.run == execution.began.run and entry.id == execution.began.id
    ]
    return execution.began.time - sent[0]


def _check_plan(story: Story, plan: Entry, executions: list[Execution]) -> None:
    """Judged for what this kernel ran. Its plan may also hold cells from the notebook's earlier kernels."""
    listed, states = plan.what.split(), [state for state in story.all(Saw.STATE) if state.time <= plan.time]
    require(len(listed) == len(set(listed)), "A plan lists a cell once", plan)
    ended = {state.run: state.time for state in states if state.reason in ("lost", "exited", "culled")}
    ours = {cell for job in story.all(Saw.JOB) if job.reason != "restore" for cell in job.what.split()}
    worked = {
        e.cell: e for e in reversed(executions) if e.succeeded and e.began.run in ended and e.cell in ours
    }
    require(
        all(cell in worked for cell in listed if cell in ours),
        "A plan holds only what ran well on a run that ended unasked",
        plan,
    )

    wiped = story.times_asked(
        "restart",
        "shutdown_request(restart)",
        "shutdown_request",
        "delete",
        "change kernel",
        "stop the server",
    )
    wiped += [end.time for job, end in spans(story) if job.reason == "restore" and end.what == "ok"]
    wiped_at = max((time for time in wiped if time <= plan.time), default=-1)
    stopped_at = {stop.time for stop in story.all(Saw.STOP)}
    rerun = {e.cell for e in executions if e.began.time <= plan.time and not e.succeeded}
    owed = [
        e.cell
        for e in sorted(worked.values(), key=executions.index)
        if e.finished
        and e.finished.time not in stopped_at
        and wiped_at < e.began.time
        and ended[e.began.run] < plan.time
        and not (e.cell in rerun and wiped_at >= 0)
    ]
    require(
        [cell for cell in listed if cell in owed] == owed, "A plan keeps every cell that ran, in order", plan
    )
