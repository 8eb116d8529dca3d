"""Which parts of a text to replace to get another, so that cursors and others' typing elsewhere stay put."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

LINES_COMPARED = 2000
"""Comparing takes their square. Past this many, all from the first change to the last is replaced."""

_LAST_WORD = re.compile(r"\S*")


class Change(NamedTuple):
    start: int
    end: int
    text: str


def changes(old: str, new: str) -> Iterator[Change]:
    """The last first, so that each one's positions hold when it is made."""
    whole = _narrowed(old, Change(0, len(old), new))
    before, after = old[whole.start : whole.end].splitlines(True), whole.text.splitlines(True)
    if not 1 < min(len(before), len(after)) <= max(len(before), len(after)) <= LINES_COMPARED:
        yield from [whole] if old != new else []
        return
    starts = list(accumulate(map(len, before), initial=whole.start))
    for kind, first, last, new_first, new_last in reversed(
        SequenceMatcher(None, before, after).get_opcodes()
    ):
        if kind != "equal":
            yield _narrowed(old, Change(starts[first], starts[last], "".join(after[new_first:new_last])))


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
