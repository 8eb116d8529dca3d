"""Joins what was done to a notebook in a room with what was done to it on disk, cell by cell."""

import hashlib
from collections import defaultdict
from difflib import SequenceMatcher
from typing import Any

from ganymede.notebooks import marks
from ganymede.notebooks.text_changes import merged_text
from ganymede.protocol.jsontext import Json

_ABSENT: Any = object()


def merge(base: Json, winner: Json, loser: Json, *, keeps_results: bool = True) -> tuple[Json, bool]:
    """Both sides' changes since `base`, and whether the loser lost any of its own.

    Unless it `keeps_results`, losing a cell's outputs and count does not count.
    """
    merger = _Merger(keeps_results)
    merged = merger.keys(
        *({key: side[key] for key in side if key != "cells"} for side in (base, winner, loser))
    )
    bases, winners, losers = ({cell["id"]: cell for cell in side["cells"]} for side in (base, winner, loser))
    cells = (
        merger.cell(bases.get(id), winners.get(id), losers.get(id)) for id in _order(bases, winners, losers)
    )
    merged["cells"] = [cell for cell in cells if cell]
    return merged, merger.has_clashed


def with_ids_from(base: Json, edited: Json) -> Json:
    """Finds out which cell is which, in a file that has no ids of its own."""
    if all("id" in cell for cell in edited["cells"]):
        return edited
    known, cells = base["cells"], list(edited["cells"])
    taken = {cell["id"] for cell in cells if isinstance(cell.get("id"), str)}
    before, after = ([(cell["cell_type"], cell["source"]) for cell in side] for side in (known, cells))
    if before == after:
        spans = [("equal", 0, len(before), 0, len(after))]
    elif any(source.strip() for _, source in set(before) & set(after)):
        spans = list(SequenceMatcher(None, before, after).get_opcodes())
    else:
        spans = []  # With nothing in common, it is another notebook.
    for _, old_start, old_end, start, end in spans:
        for old, position in zip(known[old_start:old_end], range(start, end), strict=False):
            if "id" not in cells[position] and old["id"] not in taken:
                cells[position] = cells[position] | {"id": old["id"]}
    return edited | {"cells": [{"id": _new_id(position, cell)} | cell for position, cell in enumerate(cells)]}


def _new_id(position: int, cell: Json) -> str:
    return hashlib.sha256(ascii((position, cell["source"])).encode()).hexdigest()[:12]


class _Merger:
    def __init__(self, keeps_results: bool) -> None:
        self.has_clashed = False
        self._keeps_results = keeps_results

    def pick(self, base: Any, winner: Any, loser: Any) -> Any:
        if winner in (base, loser):
            return loser
        if loser != base:
            if all(isinstance(side, dict) for side in (base, winner, loser)):
                return self.keys(base, winner, loser)
            self.has_clashed = True
        return winner

    def keys(self, base: Json, winner: Json, loser: Json) -> Json:
        picked = {
            key: self.pick(*(side.get(key, _ABSENT) for side in (base, winner, loser)))
            for key in winner | loser
        }
        return {key: value for key, value in picked.items() if value is not _ABSENT}

    def cell(self, base: Json | None, winner: Json | None, loser: Json | None) -> Json | None:
        if not (winner and loser):
            # Added, or deleted. An edit beats a deletion, which loses nothing.
            only = winner or loser
            if not (only and base):
                return only
            counted = marks.unmarked if winner or self._keeps_results else without_result
            return only if counted(only) != counted(base) else None
        if winner == loser:
            return loser
        if not base or not base["cell_type"] == winner["cell_type"] == loser["cell_type"]:
            whole = [side and (marks.unmarked(side),) for side in (base, winner, loser)]
            return loser if self.pick(*whole) is whole[2] else winner
        sides = [without_result(side) for side in (base, winner, loser)]
        if (source := merged_text(*(side["source"] for side in sides))) is not None:
            sides = [side | {"source": source} for side in sides]
        merged = self.keys(*sides)
        if merged["cell_type"] != "code":
            return merged
        # Outputs, their count and the trust in them belong together.
        results = [(side["outputs"], side["execution_count"]) for side in (base, winner, loser)]
        outputs, count = (self if self._keeps_results else _Merger(False)).pick(*results)
        is_trusted = any(side["outputs"] == outputs and marks.is_marked(side) for side in (winner, loser))
        return marks.marked(merged | {"outputs": outputs, "execution_count": count}, is_trusted)


def without_result(cell: Json) -> Json:
    dropped = ("outputs", "execution_count") if cell["cell_type"] == "code" else ()
    return {key: value for key, value in marks.unmarked(cell).items() if key not in dropped}


def _order(base: dict[str, Json], winner: dict[str, Json], loser: dict[str, Json]) -> list[str]:
    """The order of the side that moved cells, with the other's own cells after those that they followed."""
    winner_moved = [id for id in winner if id in base] != [id for id in base if id in winner]
    leading, other = (winner, loser) if winner_moved else (loser, winner)
    following = defaultdict[str | None, list[str]](list)
    anchor = None
    for id in other:
        if id in leading:
            anchor = id
        else:
            following[anchor].append(id)
    return [*following[None], *(id for leader in leading for id in (leader, *following[leader]))]
