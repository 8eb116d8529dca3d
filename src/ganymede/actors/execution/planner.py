"""Puts a history and its notebook together: to list the plan, and to choose what a Restore runs."""

from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve, frozen

from ganymede.actors.execution.handle import RunRestore
from ganymede.actors.execution.notebook import Notebook
from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.restore.handle import HistorySnapshot, Outcome, ReadHistory, Restore
from ganymede.actors.rooms.handle import Rooms
from ganymede.errors import BadInput, Conflict, NotFound
from ganymede.notebooks.history import Loss
from ganymede.notebooks.plan import Plan, Planned, make_plan
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage.storage import Threads


@frozen
class Choice:
    """What one Restore runs."""

    loss: Loss | None
    mode: str
    steps: Sequence[Planned] = ()
    skip: frozenset[int] = frozenset()
    left_out: Sequence[Json] = ()
    differs: Sequence[Json] = ()
    """Found by the Restore that this one goes on from."""


@frozen
class Planner:
    _restore: Restore
    _rooms: Rooms
    _threads: Threads

    async def history_of(self, owner: KernelHandle | str) -> HistorySnapshot:
        return await self._restore.ask(ReadHistory(owner if isinstance(owner, str) else owner.for_restore))

    async def review(self, owner: KernelHandle | str) -> Json:
        history, cells = await self.history_of(owner), list[Json]()
        if history.path and history.steps:
            with suppress(NotFound):
                async with self._rooms.leased("notebook", history.path) as lease:
                    cells = await lease.cells()
        language = None if isinstance(owner, str) else owner.spec.language.lower()
        return await self._threads.run(_listing, history, cells, language)

    async def choose(self, request: RunRestore, history: HistorySnapshot, notebook: Notebook) -> Choice:
        """Refuses a request that does not fit the plan."""
        plan = await self._plan(request.kernel, history, notebook)
        if request.version not in (None, plan.version):
            raise Conflict("The plan has changed or ended since it was listed. Read it again.")
        if unknown := request.skip - {step.number for step in history.steps} if history.loss else None:
            raise BadInput(f"The plan has no step {min(unknown)}.")
        return _choice(request, history, plan)

    async def prepare(self, request: RunRestore, notebook: Notebook, epoch: int) -> tuple[int, Choice] | None:
        """Once it is the Restore's turn. Returns the epoch to run in, or None if the request's is over.

        The steps are chosen last, so that they include all that the run before had time to finish.
        """
        kernel, fresh_epoch = request.kernel, epoch
        if request.start is None and (await self.history_of(kernel)).loss:
            if (freshened := await kernel.freshen(epoch)) is None:
                return None
            fresh_epoch = freshened
        history = await self.history_of(kernel)
        choice = _choice(request, history, await self._plan(kernel, history, notebook))
        steps = [planned for planned in choice.steps if planned.step.number not in history.run_since]
        return fresh_epoch, evolve(choice, steps=steps)

    async def _plan(self, kernel: KernelHandle, history: HistorySnapshot, notebook: Notebook) -> Plan:
        cells = await notebook.cells() if history.steps else []
        return await self._threads.run(
            make_plan, history.steps, history.loss, cells, kernel.spec.language.lower()
        )


def _choice(request: RunRestore, history: HistorySnapshot, plan: Plan) -> Choice:
    choice = Choice(history.loss, request.mode or "history", skip=request.skip)
    if request.start is not None:
        if not (_can_go_on(history) and (last := history.last)):
            raise Conflict(
                "No Restore has stopped on the kernel's present run. Start one from the beginning."
            )
        skip = request.skip | last.skip | _done_by_hand(history, last)
        choice = Choice(history.loss, last.mode, skip=skip, differs=last.differs)
    steps = plan.latest if choice.mode == "latest" else plan.steps
    choice = evolve(choice, left_out=_left_out(plan))
    numbers = [planned.step.number for planned in steps]
    if request.start is None:
        start = 0
    elif request.start in numbers:
        start = numbers.index(request.start)
    elif choice.mode != "latest" and any(step.number == request.start for step in history.steps):
        start = sum(number < request.start for number in numbers)  # It has been left out since.
    else:
        raise BadInput(f"The plan has no step {request.start}.")
    if history.last and request.start is not None and history.last.stopped_at in numbers[start + 1 :]:
        raise Conflict(
            f"Step {request.start} has run already. The Restore stopped at step {history.last.stopped_at}."
        )
    return evolve(
        choice, steps=[planned for planned in steps[start:] if planned.step.number not in choice.skip]
    )


def _done_by_hand(history: HistorySnapshot, last: Outcome) -> set[int]:
    """The step that a Restore stopped at, if its cell has since been run and has succeeded."""
    done = {
        step.cell_id for step in history.steps if step.number in history.run_since and step.outcome == "ok"
    }
    return {
        step.number
        for step in history.steps
        if step.number == last.stopped_at and step.cell_id in done - {None}
    }


def _left_out(plan: Plan) -> list[Json]:
    return [{"step": step.number, "id": step.cell_id, "why": why} for step, why in plan.left_out]


def _can_go_on(history: HistorySnapshot) -> bool:
    return bool(history.loss and history.is_last_current and history.last and history.last.stopped_at)


def _listing(history: HistorySnapshot, cells: Sequence[Json], language: str | None) -> Json:
    loss, plan = history.loss, make_plan(history.steps, history.loss, cells, language)
    return {
        "path": history.path,
        "reason": loss and loss.reason,
        "detail": loss.detail if loss else "",
        "last_lines": history.last_lines,
        "ended_at": loss and timestamp(loss.at),
        "kernel_id": loss and loss.kernel_id,
        "kernel_name": loss and loss.kernel_name,
        "gave_up": bool(loss and loss.has_given_up),
        "version": plan.version,
        "is_cut": history.is_cut,
        "steps": [
            _about(planned)
            | {"gone": planned.is_gone, "failed": planned.may_fail, "seconds": planned.step.seconds}
            for planned in plan.steps
        ],
        "left_out": _left_out(plan),
        "cells": [_as_cell(planned) for planned in plan.latest],
        "cell_steps": [planned.step.number for planned in plan.latest],
        "skipped": [{"id": cell_id, "why": why} for cell_id, why in plan.skipped],
        "cut_off": loss and loss.cut_off,
        "last": history.last and _outcome(history, history.last),
    }


def _as_cell(planned: Planned) -> Json:
    step = planned.step
    return {
        "id": step.cell_id,
        "execution_count": step.execution_count,
        "source": planned.source,
        "edited": planned.is_edited,
    }


def _about(planned: Planned) -> Json:
    return {"step": planned.step.number} | _as_cell(planned)


def _outcome(history: HistorySnapshot, last: Outcome) -> Json:
    return {
        "request_id": last.request_id,
        "status": last.status,
        "ran": [cell_id for cell_id in last.ran if cell_id],
        "steps_run": len(last.ran),
        "total": last.total,
        "failed": last.failed or None,
        "error": last.error,
        "stopped_at": last.stopped_at,
        "differs": last.differs,
        "left_out": last.left_out,
        "is_current": history.is_last_current,
    }
