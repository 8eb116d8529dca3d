"""A kernel's lifecycle: a table of edges, and one function that looks them up.

A *run* is one life of a kernel. A kernel has at most one, and every run ends with exactly one of
the three ENDED events, raised only once the run is closed. So no edge launches while a run is open.

A pair of phase and event that is not in TABLE cannot happen, and raises. There are no guards:
where one state would need one, it is two phases.
"""

from enum import Enum, StrEnum, auto

from attrs import frozen


class State(StrEnum):
    """What users see."""

    STARTING = auto()
    AWAITING_KERNEL_INFO = auto()
    IDLE = auto()
    BUSY = auto()
    RESTARTING = auto()
    STOPPING = auto()
    DEAD = auto()

    @property
    def on_the_wire(self) -> str:
        """Clients drop a status that is not one of Jupyter's five words."""
        return {State.AWAITING_KERNEL_INFO: "starting", State.STOPPING: "busy"}.get(self, self.value)


class Phase(Enum):
    NEW = State.STARTING, "Nothing has been launched yet"
    LAUNCHING = State.STARTING, "A run is being launched"
    PROBING = State.AWAITING_KERNEL_INFO, "The run has yet to answer kernel_info_request"
    ADOPTING = State.AWAITING_KERNEL_INFO, "A killed server's run has yet to answer. It may be busy for long"
    RETRYING = State.STARTING, "A launch failed, and the next is not yet due"
    IDLE = State.IDLE, "The run is ready"
    BUSY = State.BUSY, "The run is ready and working"
    RECOVERING = State.RESTARTING, "A ready run ended unasked, and the next is not yet due"
    RESTARTING = State.RESTARTING, "The run is ending, to be replaced on request"
    STOPPING = State.STOPPING, "The run is ending for good"
    DEAD = State.DEAD, "The kernel is gone"

    def __init__(self, state: State, meaning: str) -> None:
        self.state = state
        self.meaning = meaning


class Event(Enum):
    START = "The kernel's actor has begun"
    FOUND_LOST = "The actor has begun, for a kernel whose run ended with a killed server"
    FOUND_ALIVE = "The actor has begun, for a kernel whose run may have outlived a killed server"
    LAUNCHED = "The run exists and can be sent messages"
    READY = "The run has answered kernel_info_request"
    WORK_BEGAN = "The run reports busy for real work"
    WORK_ENDED = "No work is running any more"
    SHUTDOWN_ANSWERED = "The run has answered shutdown_request"
    ENDED_AS_ASKED = "The run is closed, after a restart or shutdown was requested"
    ENDED_RELAUNCH = "The run ended unasked, and the supervisor wants another"
    ENDED_GIVE_UP = "The run ended unasked, and the supervisor gives up"
    TIMEOUT = "The phase's deadline has passed"
    CULL = "No work and no client for cull_idle_secs"
    DEMAND = "An execute_request is waiting"
    INTERRUPT = "A caller asks for an interrupt"
    RESTART = "A caller asks for a restart"
    SHUTDOWN = "A caller asks for a shutdown, or the server stops"
    SUSPEND = "The app goes to the background"
    RESUME = "The app is back, or is ending this kernel and waits for that"


class Effect(Enum):
    LAUNCH = "Launch a new run, with startup_timeout_secs to become ready"
    ADOPT = "Connect to the killed server's run, with no deadline"
    PROBE = "Send kernel_info_request until it is answered"
    OPEN = "Tell clients that it is idle, and send the held requests"
    SIGNAL = "Interrupt the run, as its spec says"
    ABORT_HELD = "Answer the held execute requests with aborted"
    ASK_TO_EXIT = "Send shutdown_request, and allow shutdown_grace_secs"
    DISMISS = "End the run, unless it is one that exits by itself"
    KILL = "End the run now"
    SETTLE = "Answer the requests that the run left unanswered"
    ANNOUNCE = "Tell clients that it is restarting, and why"
    WAIT = "Wait as long as the supervisor said"
    BURY = "Fail the held requests, and tell clients that it is dead"
    PAUSE = "Stop the kernel's clock, and hold back any launch"
    GO_ON = "Start the kernel's clock, and let a launch that was held go ahead"


@frozen
class Edge:
    target: Phase
    effects: tuple[Effect, ...]


class ImpossibleEvent(AssertionError):
    pass


def _to(target: Phase, *effects: Effect) -> Edge:
    return Edge(target, effects)


def _suspension_edges(phase: Phase) -> dict[Event, Edge]:
    return {Event.SUSPEND: _to(phase, Effect.PAUSE), Event.RESUME: _to(phase, Effect.GO_ON)}


def _unready_edges(phase: Phase) -> dict[Event, Edge]:
    return {
        **_suspension_edges(phase),
        Event.TIMEOUT: _to(phase, Effect.KILL),
        Event.ENDED_RELAUNCH: _to(Phase.RETRYING, Effect.WAIT),
        Event.ENDED_GIVE_UP: _to(Phase.DEAD, Effect.BURY),
        Event.DEMAND: _to(phase),
        Event.INTERRUPT: _to(phase, Effect.ABORT_HELD),
        Event.RESTART: _to(Phase.RESTARTING, Effect.KILL),
        Event.SHUTDOWN: _to(Phase.STOPPING, Effect.KILL),
    }


def _ready_edges(phase: Phase) -> dict[Event, Edge]:
    return {
        **_suspension_edges(phase),
        Event.ENDED_RELAUNCH: _to(Phase.RECOVERING, Effect.SETTLE, Effect.ANNOUNCE, Effect.WAIT),
        Event.ENDED_GIVE_UP: _to(Phase.DEAD, Effect.SETTLE, Effect.BURY),
        # Requests are held here only if the run is gone and its end is still in the mail.
        Event.DEMAND: _to(phase),
        Event.INTERRUPT: _to(phase, Effect.ABORT_HELD, Effect.SIGNAL),
        Event.RESTART: _to(Phase.RESTARTING, Effect.ASK_TO_EXIT),
        Event.SHUTDOWN: _to(Phase.STOPPING, Effect.ASK_TO_EXIT),
    }


def _waiting_edges(phase: Phase) -> dict[Event, Edge]:
    return {
        **_suspension_edges(phase),
        Event.TIMEOUT: _to(Phase.LAUNCHING, Effect.LAUNCH),
        Event.INTERRUPT: _to(phase, Effect.ABORT_HELD),
        Event.RESTART: _to(Phase.LAUNCHING, Effect.LAUNCH),
        Event.SHUTDOWN: _to(Phase.DEAD, Effect.BURY),
    }


def _ending_edges(phase: Phase) -> dict[Event, Edge]:
    return {
        **_suspension_edges(phase),
        Event.SHUTDOWN_ANSWERED: _to(phase, Effect.DISMISS),
        Event.TIMEOUT: _to(phase, Effect.KILL),
        Event.DEMAND: _to(phase),
        Event.INTERRUPT: _to(phase, Effect.ABORT_HELD),
        Event.RESTART: _to(phase),
        Event.SHUTDOWN: _to(Phase.STOPPING),
    }


TABLE: dict[Phase, dict[Event, Edge]] = {
    Phase.NEW: {
        Event.START: _to(Phase.LAUNCHING, Effect.LAUNCH),
        Event.FOUND_LOST: _to(Phase.RECOVERING),
        Event.FOUND_ALIVE: _to(Phase.ADOPTING, Effect.ADOPT),
        Event.SUSPEND: _to(Phase.NEW, Effect.PAUSE),
    },
    Phase.LAUNCHING: {
        Event.LAUNCHED: _to(Phase.PROBING, Effect.PROBE),
        **_unready_edges(Phase.LAUNCHING),
    },
    Phase.PROBING: {
        Event.READY: _to(Phase.IDLE, Effect.OPEN),
        **_unready_edges(Phase.PROBING),
    },
    Phase.ADOPTING: {
        Event.LAUNCHED: _to(Phase.ADOPTING, Effect.PROBE),
        Event.READY: _to(Phase.IDLE, Effect.OPEN),
        **_ready_edges(Phase.ADOPTING),
        Event.RESTART: _to(Phase.RESTARTING, Effect.KILL),
        Event.SHUTDOWN: _to(Phase.STOPPING, Effect.KILL),
    },
    Phase.RETRYING: {
        Event.DEMAND: _to(Phase.RETRYING),
        **_waiting_edges(Phase.RETRYING),
    },
    Phase.IDLE: {
        Event.WORK_BEGAN: _to(Phase.BUSY),
        Event.CULL: _to(Phase.STOPPING, Effect.ASK_TO_EXIT),
        **_ready_edges(Phase.IDLE),
    },
    Phase.BUSY: {
        Event.WORK_ENDED: _to(Phase.IDLE),
        **_ready_edges(Phase.BUSY),
    },
    Phase.RECOVERING: {
        Event.DEMAND: _to(Phase.LAUNCHING, Effect.LAUNCH),
        Event.CULL: _to(Phase.DEAD, Effect.BURY),
        **_waiting_edges(Phase.RECOVERING),
    },
    Phase.RESTARTING: {
        Event.ENDED_AS_ASKED: _to(Phase.LAUNCHING, Effect.SETTLE, Effect.LAUNCH),
        **_ending_edges(Phase.RESTARTING),
    },
    Phase.STOPPING: {
        Event.ENDED_AS_ASKED: _to(Phase.DEAD, Effect.SETTLE, Effect.BURY),
        **_ending_edges(Phase.STOPPING),
    },
    Phase.DEAD: {},
}


def allows(phase: Phase, event: Event) -> bool:
    return event in TABLE[phase]


def step(phase: Phase, event: Event) -> Edge:
    """An event with no edge cannot happen in that phase, so it is a fault of ours, not of a caller."""
    try:
        return TABLE[phase][event]
    except KeyError:
        raise ImpossibleEvent(f"{event.name} cannot happen in {phase.name}") from None
