"""What a room does when its own copy of a document meets another copy.

The *base* is what the file held when the room last read or wrote it. It tells which side changed what.
"""

from typing import Any

from attrs import frozen

from ganymede.notebooks.formats import Format


@frozen
class Decision:
    content: Any
    """What the room holds from now on."""
    loser: Any = None
    """A version that must be kept as a conflict copy."""
    is_other_document: bool = False
    """The file is no version of what the room held, so nothing meant for that may go into it."""


def meet_file(form: Format, base: Any, ours: Any, theirs: Any, *, file_wins: bool) -> Decision:
    """`base` is None if it is not known, and `ours` if the room is new.

    The file wins a clash when it was saved over HTTP. That replaces a running cell's outputs on purpose.
    """
    if ours is None:
        return Decision(theirs)
    counts = not file_wins
    if base is None or not (form.is_related(base, theirs) or form.is_related(ours, theirs)):
        is_unsaved = base is None or form.differs(ours, base, results_count=counts)
        return Decision(theirs, ours if is_unsaved and form.differs(ours, theirs) else None, True)
    winner, loser = (theirs, ours) if file_wins else (ours, theirs)
    merged, has_clashed = form.merge(base, winner, loser, results_count=counts)
    return Decision(form.guarded(merged, base, theirs), loser if has_clashed else None)


def meet_client(form: Format, base: Any, ours: Any, theirs: Any) -> Decision:
    """For a client whose copy Yjs cannot merge. `base` is None unless that copy grew from the room's base."""
    theirs = form.exact(theirs, ours)
    if base is None:
        return Decision(ours, theirs if form.differs(theirs, ours) else None)
    merged, has_clashed = form.merge(base, theirs, ours)
    return Decision(form.guarded(merged, theirs, ours), ours if has_clashed else None)
