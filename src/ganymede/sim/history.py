"""What hosts, clients and callers did and saw, in order. The checker knows nothing else."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import trio


class Saw(Enum):
    """Each value is who the entry is about, and how it reads."""

    START = "app", "is told to start run {run}"
    REFUSE = "app", "refuses to start run {run}"
    SEND = "app", "is sent {what} {id}"
    INFO = "app", "answers kernel_info_request for run {run}"
    FAREWELL = "app", "answers shutdown_request for run {run}"
    BEGIN = "app", "begins {what} cell {id}"
    PRINT = "app", "prints line {number} of {id}"
    FINISH = "app", "answers {id}: {what}"
    LATE = "app", "delivers {what} late, for run {run}"
    ENDED = "app", "reports that run {run} ended: {what}"
    STOP = "app", "is told to stop run {run}"
    RELEASE = "app", "is released"
    SUSPEND = "app", "suspends the server"
    RESUME = "app", "resumes the server"
    FREEZE = "app", "is frozen"
    THAW = "app", "is thawed"
    KILL = "app", "is killed, and launched again"
    SESSION = "caller", "has session {id} for {what}"
    INHERITED = "caller", "finds session {id} back, for {what}"
    LEFT = "server", "has left in its store: {what}"
    ATTACH = "{client}", "connects"
    LEAVE = "{client}", "{what}"
    SUBMIT = "{client}", "sends {what} {id}"
    OUTPUT = "{client}", "gets line {number} of {id}"
    GAP = "{client}", "is told that {number} messages were dropped"
    PROMPT = "{client}", "is asked for input by {id}"
    ERROR = "{client}", "gets {what} in {id}"
    REPLY = "{client}", "gets the reply to {id}: {what}"
    IDLE = "{client}", "gets idle for {id}"
    RESTARTING = "{client}", "gets status restarting, reason {what}"
    DEAD = "{client}", "gets status dead, reason {what}"
    JOB = "caller", "has the server run {id}: {what}"
    CANCEL = "caller", "cancels {id}"
    JOB_END = "caller", "learns that {id} ended {what}, after {number} cells"
    EFFECT = "app", "adds {what} to its state, for cell {id}"
    HOLDS = "app", "holds this state {reason}: {what}"
    CELL = "caller", "finds that cell {id} holds: {what}"
    RESTORE = "caller", "restores, leaving out: {what}"
    OVERWRITTEN = "caller", "finds that these cells have lost their saved outputs: {what}"
    MARKED = "caller", "finds these cells still marked as running: {what}"
    CALL = "caller", "asks to {what}"
    RETURN = "caller", "has its answer to {what}: {id}"
    STATE = "server", "{what} (run {run}{why})"
    TYPE = "{client}", "types {id}, {what}"
    CLOSE_TAB = "{client}", "closes its tab, and with it its copy"
    VIEW = "{client}", "shows {id} as: {what}"
    EDIT = "caller", "has the server take {id}: {what}"
    OUTSIDE = "other", "{what} {id}"
    DISK = "disk", "{what}"
    SERVER = "server", "{what}"
    STORED = "server", "has stored {what}"
    WROTE = "{client}", "leaves {id} holding: {what}"
    DISCARDED = "caller", "has thrown away: {what}"
    FOUND = "disk", "ends with {id} holding: {what}"
    FAULT = "server", "FAILS: {what}"
    HEAL = "-", "the faults stop"
    SETTLED = "-", "all should have settled by now"


class Entry(NamedTuple):
    time: float
    saw: Saw
    kernel: str = ""
    run: int = 0
    client: str = ""
    id: str = ""
    what: str = ""
    reason: str = ""
    number: int = 0

    def __str__(self) -> str:
        fields = self._asdict() | {"why": f", {self.reason}" if self.reason else ""}
        who, text = (part.format_map(fields) for part in self.saw.value)
        return f"{self.time:10.3f}  {self.kernel:<4} {who:<7} {text.rstrip()}"


class History(list[Entry]):
    now: Callable[[], float] = staticmethod(trio.current_time)
    is_muted = False
    """While a killed server's tasks unwind, which a real one's would not."""

    def note(
        self,
        saw: Saw,
        kernel: str = "",
        *,
        run: int = 0,
        client: str = "",
        id: str = "",
        what: str = "",
        reason: str = "",
        number: int = 0,
    ) -> None:
        if not self.is_muted:
            self.append(Entry(self.now(), saw, kernel, run, client, id, what, reason, number))
