"""Output reaches each client in order and once, across its absences, or the client is told."""

from collections.abc import Iterator
from itertools import pairwise

from attrs import Factory, define

from ganymede.sim.checks.terms import Story, require
from ganymede.sim.history import Entry, Saw

SURELY_KEPT_SECS = 600

_OF_CLIENTS = frozenset(saw for saw in Saw if "client" in saw.value[0])


@define
class Stay:
    """A client's time with a kernel, through any absences short enough for replay."""

    entries: list[Entry] = Factory(list)

    @property
    def heard_all(self) -> bool:
        return self.entries[-1].saw is Saw.DEAD


def unbroken_stays(story: Story) -> Iterator[Stay]:
    stays: dict[str, Stay] = {}
    for entry in story.entries:
        if entry.saw not in _OF_CLIENTS:
            continue
        stay = stays.setdefault(entry.client, Stay())
        if (
            entry.saw is Saw.ATTACH
            and stay.entries
            and entry.time - stay.entries[-1].time >= SURELY_KEPT_SECS
        ):
            yield stay
            stay = stays[entry.client] = Stay()
        stay.entries.append(entry)
    yield from stays.values()


def check(story: Story) -> None:
    printed = story.all(Saw.PRINT)
    position = {(line.id, line.number): number for number, line in enumerate(printed)}
    # What a run had yet to get across when the server stopped it may be dropped.
    stopped_at = {stop.run: stop.time for stop in story.all(Saw.STOP)}
    cut_at = set(story.times_asked("end the run as lost", "end the run as exited"))
    is_owed = [line.time != stopped_at.get(line.run) and line.time not in cut_at for line in printed]
    if story.settings.shutdown_grace_secs == 0:
        stops = {state.time for state in story.all(Saw.STATE) if state.reason in ("requested", "culled")}
        is_owed = [owed and line.time not in stops for owed, line in zip(is_owed, printed, strict=True)]

    for stay in unbroken_stays(story):
        arrived = stay.entries[0].time
        owed_from = next((number for number, line in enumerate(printed) if line.time > arrived), len(printed))
        latest, excused = -1, 0
        for entry in stay.entries:
            if entry.saw is Saw.GAP:
                excused += entry.number
            elif entry.saw is Saw.OUTPUT:
                require((entry.id, entry.number) in position, "An ended run's messages are dropped", entry)
                here = position[entry.id, entry.number]
                require(here > latest, "Output keeps its order and comes once", entry)
                excused -= sum(is_owed[max(latest + 1, owed_from) : here])
                require(excused >= 0, "No output is lost in silence", entry)
                latest = here
            elif entry.saw is Saw.DEAD:
                require(
                    sum(is_owed[max(latest + 1, owed_from) :]) <= excused,
                    "No output is lost in silence",
                    entry,
                )
        announcements = [entry for entry in stay.entries if entry.saw is Saw.RESTARTING]
        for earlier, later in pairwise(announcements):
            require(later.run > earlier.run, "restarting comes once for each run", later)
