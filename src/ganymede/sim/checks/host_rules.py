"""What ganymede.h promises an app."""

from collections.abc import Sequence

from ganymede.sim.checks.terms import Story, require
from ganymede.sim.history import Entry, Saw


def check_runs(story: Story) -> None:
    live: Entry | None = None
    is_ready = False
    for entry in story.entries:
        if entry.saw is Saw.START:
            require(not live, "A kernel has at most one live run", entry)
            live, is_ready = entry, False
        elif entry.saw in (Saw.REFUSE, Saw.ENDED, Saw.STOP):
            require(live, "Each start is closed only once", entry)
            live = None
        elif entry.saw is Saw.INFO:
            is_ready = True
        elif entry.saw is Saw.SEND:
            require(live, "Nothing is sent after stop or ended", entry)
            may_be_busy = story.is_inherited and entry.run == 1 and entry.what == "interrupt_request"
            is_allowed = is_ready or may_be_busy or entry.what == "kernel_info_request"
            require(is_allowed, "A run gets no work until it is ready", entry)
        elif entry.saw is Saw.STATE and entry.what == "idle":
            answered = any(info.run == entry.run for info in story.all(Saw.INFO))
            require(answered, "A run is ready only once it has itself answered", entry)
    if live and not story.is_cut_short:
        require(False, "Each start is closed", live)


def check_release(history: Sequence[Entry]) -> None:
    callbacks = [entry for entry in history if entry.saw in (Saw.START, Saw.SEND, Saw.STOP, Saw.RELEASE)]
    releases = [entry for entry in callbacks if entry.saw is Saw.RELEASE]
    require(len(releases) == 1, "release is called exactly once", releases[-1] if releases else history[-1])
    require(callbacks[-1] is releases[0], "No callback follows release", callbacks[-1])
