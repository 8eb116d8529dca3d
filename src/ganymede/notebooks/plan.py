"""Restore plans: which cells would rebuild the state of a kernel that ended unasked."""

from collections.abc import Sequence

from attrs import frozen

from ganymede.notebooks.cells import CodeCell
from ganymede.protocol.jsontext import Json


@frozen
class Ran:
    """A cell's latest execution on one run."""

    id: str
    code: str
    execution_count: int | None
    succeeded: bool
    was_restoring: bool = False


@frozen
class Chapter:
    """One notebook's part of a run."""

    cells: list[Ran]
    cut_off: str | None


@frozen(eq=False)
class Plan:
    cells: tuple[Ran, ...] = ()
    cut_off: str | None = None
    reason: str | None = None
    detail: str = ""
    kernel_id: str | None = None


def extend(earlier: Sequence[Ran], newly: Sequence[Ran]) -> tuple[Ran, ...]:
    """The plan's cells keep their order, and stay in it even if they have since failed."""
    cells = {cell.id: cell for cell in earlier}
    for cell in newly:
        known = cells.get(cell.id)
        if known and not known.succeeded and not cell.was_restoring:
            del cells[cell.id]  # It was being skipped, so it has no place to keep.
        if cell.succeeded or cell.id not in cells:
            cells[cell.id] = cell
    return tuple(cells.values())


def review(plan: Plan, document: Sequence[CodeCell]) -> Json:
    """What a Restore would run now, and what it would not."""
    sources = {cell.id: cell.source for cell in document}
    cells, skipped = [], []
    for ran in plan.cells:
        source = sources.get(ran.id)
        if source is None or (source == ran.code and not ran.succeeded):
            skipped.append({"id": ran.id, "why": "missing" if source is None else "failed"})
        else:
            edited = source != ran.code
            cells.append(
                {"id": ran.id, "execution_count": ran.execution_count, "source": source, "edited": edited}
            )
    about = {"reason": plan.reason, "detail": plan.detail, "kernel_id": plan.kernel_id}
    return about | {"cells": cells, "skipped": skipped, "cut_off": plan.cut_off}
