"""Which parts of a text to replace to get another, and how two sides' replacements are merged."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

LINES_COMPARED = 2000
"""Comparing takes their square. Past this many, all from the first change to the last is replaced."""

_PIECES = re.compile(r"[^\n]+|\n")
_LAST_WORD = re.compile(r"\S*")


class Change(NamedTuple):
    start: int
    end: int
    text: str


def changes(old: str, new: str) -> Iterator[Change]:
    """Small ones, so that cursors stay put. They come last first, so that their positions hold."""
    whole = _narrowed(old, Change(0, len(old), new))
    before, after = _PIECES.findall(old[whole.start : whole.end]), _PIECES.findall(whole.text)
    if max(len(before), len(after)) > 2 * LINES_COMPARED:
        yield whole
        return
    starts = list(accumulate(map(len, before), initial=whole.start))
    for kind, first, last, new_first, new_last in reversed(
        SequenceMatcher(None, before, after).get_opcodes()
    ):
        if kind != "equal":
            yield _narrowed(old, Change(starts[first], starts[last], "".join(after[new_first:new_last])))


def merged_text(base: str, this: str, that: str) -> str | None:
    """None if both sides changed the same line, or two that are next to each other."""
    if this in (base, that) or that == base:
        return this if that == base else that
    ours, theirs = (list(changes(base, side))[::-1] for side in (this, that))
    for own, other, other_text in ((ours, set(theirs), that), (theirs, set(ours), this)):
        added = (change.text.strip() for change in own if change not in other)
        if any(text in other_text and text not in base for text in added):
            return None  # One side may have been made from the other, and merging would double this.
    pieces, position, last_line_end = list[str](), 0, -2
    for start, end, text in sorted({*_by_line(base, ours), *_by_line(base, theirs)}):
        if start <= last_line_end + 1:
            return None
        pieces += (base[position:start], text)
        position = last_line_end = end
    return "".join([*pieces, base[position:]])


def _by_line(old: str, in_order: list[Change]) -> list[Change]:
    """Each widened to the whole of its lines, less the last line break. Those that then touch are joined."""
    widened: list[Change] = []
    position = 0
    for start, end, text in in_order:
        line_start, line_end = old.rfind("\n", 0, start) + 1, old.find("\n", end) % (len(old) + 1)
        before = old[line_start:start]
        if widened and line_start <= widened[-1].end + 1:
            line_start, earlier_end, earlier = widened.pop()
            before = earlier[: len(earlier) - (earlier_end - position)] + old[position:start]
        widened.append(Change(line_start, line_end, before + text + old[end:line_end]))
        position = end
    return widened


def _narrowed(whole: str, change: Change) -> Change:
    old, new = whole[change.start : change.end], change.text
    same_start = _same_words(old, new)
    same_end = _same_words(old[same_start:][::-1], new[same_start:][::-1])
    return Change(change.start + same_start, change.end - same_end, new[same_start : len(new) - same_end])


def _same_words(this: str, that: str) -> int:
    """How much they begin with alike. A word that changes is replaced whole, so nothing lands inside it."""
    same = os.path.commonprefix([this, that])
    if len(same) == min(len(this), len(that)):
        return len(same)
    found = _LAST_WORD.match(same[::-1])
    return len(same) - (found.end() if found else 0)
