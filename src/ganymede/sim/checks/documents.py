"""No edit is lost, doubled or misplaced, judged from the words that went in and the bytes that came out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ganymede.sim.checks.callers import check_no_faults
from ganymede.sim.checks.terms import Violation, require
from ganymede.sim.history import Entry, Saw

STORED_WITHIN_SECS = 0.2
DISK_RECOVERS_WITHIN_SECS = 20
"""A slow call that was begun before the disk got well may still be under way."""


def find_violation(history: Sequence[Entry]) -> Violation | None:
    by_kind = defaultdict[Saw, list[Entry]](list)
    for entry in history:
        by_kind[entry.saw].append(entry)
    try:
        check_no_faults(history)
        _check_writes(by_kind)
        _check_nothing_is_lost(history, by_kind)
        _check_stored_in_time(by_kind)
        _check_rest(by_kind)
    except Violation as violation:
        return violation
    return None


def _documents(words: str) -> set[str]:
    return {word.partition(":")[0] for word in words.split()}


def _saves_over_http(by_kind: dict[Saw, list[Entry]]) -> set[str]:
    return {edit.id for edit in by_kind[Saw.EDIT] if "over HTTP" in edit.what}


def _check_writes(by_kind: dict[Saw, list[Entry]]) -> None:
    held: dict[str, set[str]] = {}
    puts = _saves_over_http(by_kind)
    for write in by_kind[Saw.WROTE]:
        words, documents = write.what.split(), _documents(write.what)
        require(len(words) == len(set(words)), "No edit is doubled", write)
        if write.client == "server" and "conflict" not in write.id:
            was = held.get(write.id) or documents
            is_own = len(documents) <= 1 and (documents <= was or not puts.isdisjoint(words))
            require(is_own, "No file gets another's cells", write)
        held[write.id] = documents


def _check_nothing_is_lost(history: Sequence[Entry], by_kind: dict[Saw, list[Entry]]) -> None:
    kept = {word for found in by_kind[Saw.FOUND] if ".draft" not in found.id for word in found.what.split()}
    puts = _saves_over_http(by_kind)
    # A save over HTTP replaces what is in the file on purpose, and a running cell's outputs with it.
    for replaced in by_kind[Saw.DISCARDED]:
        if (set(replaced.id.split()) - set(replaced.what.split())) & puts:
            kept |= set(replaced.what.split())
            overwritten = _documents(f"{replaced.what} {replaced.id}")
            kept |= {
                e.id for e in by_kind[Saw.EDIT] if e.what == "output" and _documents(e.id) <= overwritten
            }
    for write in by_kind[Saw.OUTSIDE]:
        require(
            write.what != "writes" or kept >= set(write.id.split()), "An outside write is never lost", write
        )
    deleted = set(_deleted_by_callers(by_kind))
    for stored in by_kind[Saw.STORED]:
        owed = {word for word in stored.what.split() if not _documents(word) & deleted}
        require(kept >= owed, "Every edit that was stored is in the file or in a conflict copy", stored)
    gone = {document for e in by_kind[Saw.OUTSIDE] if e.what == "deletes" for document in _documents(e.id)}
    unsent: dict[str, list[Entry]] = defaultdict(list)
    for entry in history:
        if entry.saw is Saw.TYPE:
            unsent[entry.client].append(entry)
        elif entry.saw is Saw.CLOSE_TAB:
            unsent[entry.client].clear()
    back = {view.client for view in by_kind[Saw.VIEW]}
    for typed in (typed for client, entries in unsent.items() if client in back for typed in entries):
        # A word on its way to a cell that is being deleted has only the server to keep it.
        is_excused = _documents(typed.id) & (deleted | gone) or (
            typed.what != "offline" and _met_trouble(typed, by_kind)
        )
        require(typed.id in kept or is_excused, "What an open tab typed, even offline, is kept", typed)


def _deleted_by_callers(by_kind: dict[Saw, list[Entry]]) -> Iterator[str]:
    paths = {edit.id for edit in by_kind[Saw.EDIT] if edit.what == "a delete"}
    for write in by_kind[Saw.WROTE]:
        if write.id in paths:
            yield from _documents(write.what)


def _met_trouble(typed: Entry, by_kind: dict[Saw, list[Entry]]) -> bool:
    """Whether anything could have kept the server from storing it in time."""
    disk = [change for change in by_kind[Saw.DISK] if change.time <= typed.time + STORED_WITHIN_SECS]
    if any(change.what != "is well" for change in disk) and (
        disk[-1].what != "is well" or disk[-1].time > typed.time - DISK_RECOVERS_WITHIN_SECS
    ):
        return True
    troubles = [e for e in by_kind[Saw.SERVER] if e.what != "starts" and "about to" not in e.what]
    troubles += [e for e in (*by_kind[Saw.LEAVE], *by_kind[Saw.CLOSE_TAB]) if e.client == typed.client]
    return any(abs(trouble.time - typed.time) <= STORED_WITHIN_SECS for trouble in troubles)


def _check_stored_in_time(by_kind: dict[Saw, list[Entry]]) -> None:
    copies = [write for write in by_kind[Saw.WROTE] if "conflict" in write.id]
    latest_first = sorted((*by_kind[Saw.STORED], *copies), key=lambda kept: -kept.time)
    stored_at = {word: kept.time for kept in latest_first for word in kept.what.split()}
    deleted = set(_deleted_by_callers(by_kind))
    # A room whose file has become another document sends its tabs away, and they come back a moment later.
    replaced = [e.time for e in by_kind[Saw.OUTSIDE] if e.what == "deletes"]
    for typed in by_kind[Saw.TYPE]:
        due = typed.time + STORED_WITHIN_SECS
        if typed.what == "online" and stored_at.get(typed.id, due + 1) > due:
            is_excused = _documents(typed.id) & deleted or any(time <= due for time in replaced)
            require(is_excused or _met_trouble(typed, by_kind), "An edit is stored within 200 ms", typed)


def _check_rest(by_kind: dict[Saw, list[Entry]]) -> None:
    (settled,) = by_kind[Saw.SETTLED]
    files = {write.id: write.what for write in by_kind[Saw.WROTE] if write.time <= settled.time}
    for view in by_kind[Saw.VIEW]:
        require(
            view.what == (files.get(view.id) or view.what), "When the faults stop, all copies agree", view
        )
    last_words = {entry.kernel: entry for entry in by_kind[Saw.SERVER]}
    for last in last_words.values():
        require(last.what == "has stopped", "A server that is asked to stop does", last)
    for found in by_kind[Saw.FOUND]:
        require(".draft" not in found.id, "What a killed server left is cleared", found)
