"""What a seed stands for: a configuration, a host's temperament, and a list of steps."""

from collections.abc import Mapping
from enum import Enum, auto
from random import Random
from typing import Any

from attrs import evolve, frozen

from ganymede.config import Policy
from ganymede.sim.playing import TICK as TICK

NOTEBOOKS = 3
CLIENTS = 3


class Act(Enum):
    OPEN = auto()
    ATTACH = auto()
    LEAVE = auto()
    DROP_LINK = auto()
    EXECUTE = auto()
    COMPLETE = auto()
    COMM = auto()
    INTERRUPT = auto()
    RESTART = auto()
    DELETE = auto()
    CHANGE_KERNEL = auto()
    ASK_RESTART = auto()
    ASK_SHUTDOWN = auto()
    ASK_INTERRUPT = auto()
    RUN_CELLS = auto()
    CANCEL = auto()
    RESTORE = auto()
    LOSE = auto()
    CRASH = auto()
    LOSE_PAGE = auto()
    TEST_END = auto()
    STOP_SERVER = auto()
    KILL_SERVER = auto()
    START_WITHOUT_SESSION = auto()
    FREEZE = auto()
    SUSPEND = auto()
    RESUME = auto()


class Fault(Enum):
    SLOW_DISK = auto()
    REFUSED_START = auto()
    SILENT_START = auto()
    SLOW_START = auto()
    DEATH_IN_START = auto()
    SLOW_SHUTDOWN = auto()
    DEATH_IN_SHUTDOWN = auto()
    LATE_MESSAGES = auto()
    DOUBLED_MESSAGES = auto()
    MISSING_IDLE = auto()


_WEIGHTS = {
    Act.OPEN: 4, Act.ATTACH: 4, Act.LEAVE: 4, Act.DROP_LINK: 2, Act.EXECUTE: 24, Act.COMPLETE: 2, Act.COMM: 2,
    Act.INTERRUPT: 4, Act.RESTART: 4, Act.DELETE: 1.5, Act.CHANGE_KERNEL: 0.5, Act.ASK_RESTART: 1,
    Act.ASK_SHUTDOWN: 0.5, Act.ASK_INTERRUPT: 1, Act.LOSE: 8, Act.CRASH: 8, Act.LOSE_PAGE: 2, Act.TEST_END: 1,
    Act.RUN_CELLS: 9, Act.CANCEL: 1, Act.RESTORE: 5,
}  # fmt: skip
_OF_A_PHONE = {Act.KILL_SERVER: 4, Act.FREEZE: 4, Act.SUSPEND: 3, Act.RESUME: 6, Act.START_WITHOUT_SESSION: 1}
_ALWAYS = (Act.OPEN, Act.EXECUTE)
_CELLS = ("quick", "quick", "quick", "slow", "endless", "input", "flood", "fail")


@frozen
class Step:
    pause: float
    act: Act
    notebook: int
    client: int
    cell: str


@frozen
class Scenario:
    seed: int
    policy: Policy
    backlog_limit: int
    fault_rates: Mapping[Fault, float]
    steps: tuple[Step, ...]


def around(random: Random, deadline: float) -> float:
    """Shuffling tasks cannot reorder a timer and a message, so we aim just before, at and just after."""
    return max(0, deadline + random.choice((-TICK, 0, 0, TICK)))


def scenario_of(seed: int, pinned: Mapping[str, Any]) -> Scenario:
    """Each seed turns some acts and faults off, so that runs differ in character."""
    random = Random(seed)
    chosen = Policy(
        restart_limit=random.choice((0, 1, 1, 2, 3, 5, 5)),
        restart_after_loss=random.choice(("now", "now", "on_demand")),
        startup_timeout_secs=random.choice((0.5, 3, 60)),
        shutdown_grace_secs=random.choice((0, 1, 5, 5)),
        cull_idle_secs=random.choice((0, 0, 0, 4, 30)),
    )
    policy = evolve(chosen, **pinned)
    weights = {act: weight for act, weight in _WEIGHTS.items() if act in _ALWAYS or random.random() < 0.7}
    fault_rates = {fault: random.choice((0, 0, 0.1, 0.3, 0.6)) for fault in Fault}
    deadlines = (0.25, 0.5, 1, 2, 10, 60, policy.startup_timeout_secs, policy.shutdown_grace_secs)
    haste, notebooks = random.choice((0.3, 0.6, 0.8)), random.randint(1, NOTEBOOKS)

    def step(act: Act) -> Step:
        pause = random.choice((0, 0, TICK, 2 * TICK))
        if random.random() > haste:
            pause = (
                around(random, random.choice(deadlines)) if random.random() < 0.99 else around(random, 600)
            )
        return Step(pause, act, random.randrange(notebooks), random.randrange(CLIENTS), random.choice(_CELLS))

    steps = [
        step(act) for act in random.choices(list(weights), list(weights.values()), k=random.randint(20, 80))
    ]
    if random.random() < 0.25:
        steps.insert(random.randrange(len(steps) // 2, len(steps)), step(Act.STOP_SERVER))
    backlog_limit = random.choice((2**26, 2**26, 2**14))
    if random.random() < 0.5:
        for act in random.choices(list(_OF_A_PHONE), list(_OF_A_PHONE.values()), k=len(steps) // 3):
            steps.insert(random.randrange(len(steps)), step(act))
    return Scenario(seed, policy, backlog_limit, fault_rates, tuple(steps))
