"""Turns a history into a plan: what would rebuild a kernel's state, given the notebook as it is now."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from attrs import frozen

from ganymede.notebooks import ipynb
from ganymede.notebooks.cells import OPT_OUT_TAG, code_cells
from ganymede.notebooks.history import Loss, Step
from ganymede.notebooks.yvalues import editable_text
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json


class Planned(NamedTuple):
    """A step as a Restore would run it."""

    step: Step
    source: str
    is_edited: bool = False
    is_gone: bool = False

    @property
    def may_fail(self) -> bool:
        return self.step.outcome == "failed" and not self.is_edited


@frozen
class Plan:
    version: str | None
    """None if there is nothing to restore from."""
    steps: list[Planned]
    left_out: list[tuple[Step, str]]
    latest: list[Planned]
    """Each cell once, with its current source."""
    skipped: list[tuple[str, str]]
    """The cells that `latest` lacks, and why."""


def make_plan(
    history: Sequence[Step], loss: Loss | None, cells: Sequence[Json], language: str | None
) -> Plan:
    """For a kernel of this `language`, or of any."""
    if loss is None:
        return Plan(None, [], [], [], [])
    present = code_cells(cells)
    sources = {cell.id: cell.source for cell in present if cell.source.strip()}
    history = _with_present_cells(history, sources)
    opted_out: set[str | None] = {cell.id for cell in present if cell.is_opted_out}
    opted_out |= {step.cell_id for step in history if step.is_opted_out and step.cell_id not in sources}
    last_of_cell = {step.cell_id: step for step in history}
    steps, left_out = [], list[tuple[Step, str]]()
    for step in history:
        if language is not None and step.language != language:
            left_out.append((step, "language"))
        elif step.cell_id in opted_out:
            left_out.append((step, OPT_OUT_TAG))
        elif step.outcome not in ("ok", "failed"):
            left_out.append((step, step.outcome))
        elif step.lacked_a_name and step.losses > history[0].losses:
            left_out.append((step, "state_was_lost"))  # With the state back, it would do what it never did.
        else:
            planned = _planned(step, sources.get(step.cell_id or ""), last_of_cell[step.cell_id] is step)
            was_split = planned.is_edited and _was_split(step, sources)
            steps.append(Planned(step, step.code) if was_split else planned)
    listed = [loss.at, [(planned.step.number, planned.source, planned.is_gone) for planned in steps]]
    version = hashlib.sha256(jsontext.dump(listed)).hexdigest()[:16]
    return Plan(version, steps, left_out, *_latest(steps, left_out, sources))


def _with_present_cells(history: Sequence[Step], sources: dict[str, str]) -> list[Step]:
    """A cell is found by its code if its id is gone, or only stands for a position in an old file."""
    by_code = {editable_text(source): cell_id for cell_id, source in sources.items()}

    def placed(step: Step) -> Step:
        if step.cell_id is None or (source := sources.get(step.cell_id)) == step.code:
            return step
        if source is not None and not ipynb.is_positional(step.cell_id):
            return step
        return step._replace(cell_id=by_code.get(editable_text(step.code), step.cell_id))

    return [placed(step) for step in history]


def _planned(step: Step, source: str | None, is_latest: bool) -> Planned:
    if source is not None and (source == step.code or editable_text(source) == editable_text(step.code)):
        return Planned(step, step.code)
    if source is not None and is_latest:
        return Planned(step, source, is_edited=True)
    return Planned(step, step.code, is_gone=True)


def _was_split(step: Step, sources: dict[str, str]) -> bool:
    """Whether its code is now spread over its cell and that cell's neighbours."""
    whole, own = ("".join(text.split()) for text in (step.code, sources[step.cell_id or ""]))
    if own not in whole:
        return False
    parts = ["".join(source.split()) for source in sources.values()]
    first = last = list(sources).index(step.cell_id or "")
    while first > 0 and parts[first - 1] + own in whole:
        first, own = first - 1, parts[first - 1] + own
    while last + 1 < len(parts) and own + parts[last + 1] in whole:
        last, own = last + 1, own + parts[last + 1]
    return first < last and own == whole


def _latest(
    steps: list[Planned], left_out: list[tuple[Step, str]], sources: dict[str, str]
) -> tuple[list[Planned], list[tuple[str, str]]]:
    """In the order in which cells last ran. One that ran well before a loss keeps that place."""
    places: dict[str | None, Step] = {}
    for _, of_one_run in groupby((planned.step for planned in steps), lambda step: step.losses):
        for step in sorted(
            {step.cell_id: step for step in of_one_run}.values(), key=lambda step: step.number
        ):
            if (known := places.get(step.cell_id)) and known.outcome != "ok":
                del places[step.cell_id]
            if step.outcome == "ok" or step.cell_id not in places:
                places[step.cell_id] = step
    latest = []
    skipped = {
        step.cell_id: "failed" if why in ("interrupted", "state_was_lost") else why
        for step, why in left_out
        if step.cell_id and step.cell_id not in places and why not in ("running", "cut_off")
    }
    for cell_id, step in places.items():
        if cell_id is None:
            continue
        planned = _planned(step, sources.get(cell_id), is_latest=True)
        if planned.is_gone or planned.may_fail:
            skipped[cell_id] = "missing" if planned.is_gone else "failed"
        else:
            latest.append(planned)
    return latest, list(skipped.items())
