"""The execute queue, judged from which cells the app began and finished."""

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
    began = (entry for entry in story.all(Saw.BEGIN) if " " in entry.what and not entry.reason)
    executions = [Execution(entry.what.split()[1], entry, finished.get(entry.id)) for entry in began]
    asked_for = Counter(cell for job in story.all(Saw.JOB) if not job.reason for cell in job.what.split())
    for execution in executions:
        asked_for[execution.cell] -= 1
        require(
            asked_for[execution.cell] >= 0, "A cell runs only as often as it is asked to", execution.began
        )
    for job, end in spans(story):
        require(end.time < story.settled.time or story.is_cut_short, "Every accepted request ends", job)
        if job.reason != "restore":
            _check_job(story, job, end, executions)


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
    own = [execution for execution in executions if execution.cell in cells]
    require([e.cell for e in own] == cells[: len(own)], "A batch runs in order, on one run", end)
    require(all(e.succeeded for e in own[:-1]), "A batch stops at its first error", end)
    for time in story.times_asked("interrupt"):
        for execution in own:
            is_too_late = job.time < time < execution.began.time - _held_for(story, execution)
            require(not is_too_late, "An interrupt empties the queue", execution.began)


def _held_for(story: Story, execution: Execution) -> float:
    """A cell that the kernel already has may begin after an interrupt that another cell took."""
    sent = [
        entry.time
        for entry in story.all(Saw.SEND)
        if entry.run == execution.began.run and entry.id == execution.began.id
    ]
    return execution.began.time - sent[0]
