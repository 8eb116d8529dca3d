"""An app that is frozen, suspended or killed: what must wait for it, and what must come back."""

from collections.abc import Iterator, Sequence

from ganymede.sim.checks.terms import Story, require
from ganymede.sim.history import Entry, Saw

SURELY_STORED_SECS = 0.2

_ENDS_A_RUN = (
    "restart", "shutdown_request(restart)", "shutdown_request", "delete", "change kernel", "stop the server",
    "restore", "end the run as lost", "end the run as exited",
)  # fmt: skip


def in_the_foreground(history: Sequence[Entry]) -> Iterator[Entry]:
    """With the time in which the app was frozen or suspended left out. Every other rule is judged by this."""
    left_out = before = 0.0
    is_suspended = is_stopping = False
    for entry in history:
        if entry.saw is Saw.THAW or (is_suspended and not is_stopping):
            left_out += entry.time - before
        before = entry.time
        is_stopping |= entry.saw is Saw.CALL and entry.what == "stop the server"
        if entry.saw in (Saw.SUSPEND, Saw.RESUME):
            is_suspended = entry.saw is Saw.SUSPEND
        elif entry.saw is Saw.KILL:
            is_suspended = is_stopping = False
        yield entry._replace(time=entry.time - left_out)


def lives_of_the_server(history: Sequence[Entry]) -> list[list[Entry]]:
    lives: list[list[Entry]] = [[]]
    for entry in history:
        lives[-1].append(entry)
        if entry.saw is Saw.KILL:
            lives.append([])
    return lives


def check_launches(life: Sequence[Entry]) -> None:
    is_suspended = False
    for entry in life:
        if entry.saw in (Saw.SUSPEND, Saw.RESUME):
            is_suspended = entry.saw is Saw.SUSPEND
        require(entry.saw is not Saw.START or not is_suspended, "Nothing is launched while suspended", entry)


def check_deadlines(story: Story) -> None:
    rule = "No deadline counts time in which the app was frozen or suspended"
    states, asked = story.all(Saw.STATE), story.times_asked(*_ENDS_A_RUN)
    for stop in story.all(Saw.STOP):
        own = [state for state in states if state.run == stop.run]
        if not any(state.what == "idle" for state in own):
            was_asked = any(own[0].time <= time <= stop.time for time in asked)
            require(was_asked or stop.time >= own[0].time + story.settings.startup_timeout_secs, rule, stop)
        elif not any(answer.run == stop.run for answer in story.all(Saw.FAREWELL)):
            was_ended = stop.time in story.times_asked("end the run as lost", "end the run as exited")
            require(
                was_ended or stop.time >= _asked_to_exit(story, stop) + story.settings.shutdown_grace_secs,
                rule,
                stop,
            )


def _asked_to_exit(story: Story, stop: Entry) -> float:
    sent = (
        entry for entry in story.all(Saw.SEND) if (entry.run, entry.what) == (stop.run, "shutdown_request")
    )
    return next(sent, stop).time


def check_sessions(killed: Sequence[Entry], following: Sequence[Entry], restart_limit: int) -> None:
    """By the time that the store has surely heard of them."""
    sure_at = killed[-1].time - SURELY_STORED_SECS
    sessions = {entry.id: entry for entry in killed if entry.saw in (Saw.SESSION, Saw.INHERITED)}
    at_path = {session.what: session for session in sorted(sessions.values(), key=killed.index)}
    last_states = {entry.kernel: entry for entry in killed if entry.saw is Saw.STATE}
    back = {entry.id: entry for entry in following if entry.saw is Saw.INHERITED}
    for session in at_path.values():
        if restart_limit and session.time <= sure_at and last_states[session.kernel].what != "dead":
            is_back = session.id in back and back[session.id].kernel == session.kernel
            require(is_back, "A killed server's sessions come back under their ids", session)
    for session in back.values():
        state = last_states.get(session.kernel)
        has_ended = state and state.what == "dead" and state.time <= sure_at
        require(not has_ended, "A session that has ended does not come back", session)


def check_nothing_is_left(history: Sequence[Entry]) -> None:
    for entry in history:
        require(entry.saw is not Saw.LEFT, "A clean stop leaves no session and no orphan", entry)
