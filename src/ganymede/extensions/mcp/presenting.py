"""Cells and outputs in a form and a size that a model can read."""

import json
from collections.abc import Iterator

from mcp.server.mcpserver import Image

from ganymede.extensions.mcp.outputs import bounded_image, images_in, output_text
from ganymede.protocol.jsontext import Json

CHARACTERS_PER_CELL = 4000
CHARACTERS_PER_ANSWER = 40_000
CHARACTERS_PER_STEP = 1000
CHARACTERS_PER_LINE = 200
ENTRIES_PER_LIST = 100
IMAGES_PER_ANSWER = 8

Content = list[str | Image]


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def present(facts: Json, cells: list[Json]) -> Content:
    """One JSON text, then the cells' images. What is cut says how to read on."""
    shown: list[Json] = []
    room = CHARACTERS_PER_ANSWER
    for cell in cells:
        if room <= 0:
            facts = facts | {
                "more": f"{len(cells) - len(shown)} more cells: read_notebook with from_cell={cell['id']!r}"
            }
            break
        shown.append(describe(cell))
        room -= len(as_text(shown[-1]))
    return [as_text(facts | {"cells": shown}), *images_of(cells[: len(shown)])]


def describe(cell: Json) -> Json:
    described: Json = {
        key: cell[key] for key in ("id", "version", "cell_type", "execution_count") if key in cell
    }
    described |= excerpt("source", cell["source"], 0, CHARACTERS_PER_CELL)
    if cell.get("outputs"):
        described |= excerpt("output", text := output_text(cell), 0, CHARACTERS_PER_CELL)
        if end := text[CHARACTERS_PER_CELL:][-CHARACTERS_PER_STEP:]:  # An error would be there.
            described["output_end"] = end
    return described


def excerpt(part: str, text: str, offset: int, length: int) -> Json:
    end = offset + length
    more = f"{len(text) - end} more characters: read_cell with part={part!r}, offset={end}"
    return {part: text[offset:end]} | ({f"{part}_cut": more} if end < len(text) else {})


def plan(listing: Json, offset: int) -> Json:
    """As many steps as fit, from `offset`, with those that are gone first."""
    if not listing["reason"]:
        return {"reason": None, "detail": "There is nothing to restore.", "steps": [], "cells": []}
    steps = sorted(listing["steps"], key=lambda step: not step["gone"])
    shown = _as_many_as_fit(_short_step(step) for step in steps[offset:])
    told = {
        key: listing[key] for key in ("path", "reason", "detail", "kernel_id", "version", "cut_off", "is_cut")
    }
    told |= {
        "last_lines": [line[:CHARACTERS_PER_LINE] for line in listing["last_lines"]],
        "total": len(steps),
        "seconds": round(sum(step["seconds"] for step in steps), 1),
        "steps": shown,
    }
    for key in ("left_out", "skipped"):
        told[key] = listing[key][-ENTRIES_PER_LIST:]
    told["cells"] = [
        {"id": cell["id"], "edited": cell["edited"]} for cell in listing["cells"][:ENTRIES_PER_LIST]
    ]
    if (last := listing["last"]) and last["is_current"]:
        told["stopped_at"] = last["stopped_at"]
    if (end := offset + len(shown)) < len(steps):
        told["more"] = f"{len(steps) - end} more steps: plan_restore with offset={end}"
    return told


def restore_progress(job: Json) -> Json:
    differs = (
        {"step": entry["step"], "id": entry["id"], "new_output": output_text(entry)[:CHARACTERS_PER_STEP]}
        for entry in job["differs"]
    )
    told: Json = {"steps_run": job["steps_run"], "total": job["total"]}
    if job["status"] in ("ok", "error", "aborted"):
        told |= {"cells_that_differ": len(job["differs"]), "differs": _as_many_as_fit(differs)}
        told["left_out"] = job["left_out"][-ENTRIES_PER_LIST:]
    if job["status"] in ("error", "aborted") and job["step"]:
        told["stopped_at"] = job["step"]
        told["next"] = f"run_restore with from_step={job['step']}, after mending the cause or with it in skip"
    return told


def _short_step(step: Json) -> Json:
    source = step["source"]
    cut = {"source": source[:CHARACTERS_PER_STEP], "source_cut": max(len(source) - CHARACTERS_PER_STEP, 0)}
    return {key: value for key, value in (step | cut).items() if value}


def _as_many_as_fit(entries: Iterator[Json]) -> list[Json]:
    shown, room = [], CHARACTERS_PER_ANSWER // 2
    while room > 0 and (entry := next(entries, None)):
        shown.append(entry)
        room -= len(as_text(entry))
    return shown


def images_of(cells: list[Json], first: int = 0) -> Content:
    found = images_in(cells)
    shown: Content = [bounded_image(*image) for image in found[first : first + IMAGES_PER_ANSWER]]
    if (rest := len(found) - first - len(shown)) > 0:
        shown.append(f"[{rest} more images: read_cell gives a cell's, from its `first_image` on.]")
    return shown
