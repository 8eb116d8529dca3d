"""What a seed stands for: one person's work on one notebook, and the mishaps that cut into it."""

from enum import Enum, auto
from random import Random

from attrs import frozen

from ganymede.config import Policy
from ganymede.sim.playing import TICK

CELLS = 4


class Act(Enum):
    RUN = auto()
    RUN_OVER_WEBSOCKET = auto()
    EDIT = auto()
    DELETE = auto()
    RENAME = auto()
    WAIT = auto()
    RESTORE = auto()
    RESTORE_TWICE = auto()
    RESTORE_SOME = auto()
    RESTORE_BESIDE_A_CONSOLE = auto()


class Mishap(Enum):
    LOSS = "a loss"
    CRASH = "a crash"
    STOP = "a stop of the server"
    KILL = "a kill of the server"
    INTERRUPT = "an interrupt"
    RESTART = "a requested restart"


_ACTS = {
    Act.RUN: 10, Act.RUN_OVER_WEBSOCKET: 3, Act.EDIT: 4, Act.DELETE: 1, Act.RENAME: 0.5, Act.WAIT: 4,
    Act.RESTORE: 4, Act.RESTORE_TWICE: 1, Act.RESTORE_SOME: 1, Act.RESTORE_BESIDE_A_CONSOLE: 1,
}  # fmt: skip
_MISHAPS = {
    Mishap.LOSS: 4, Mishap.CRASH: 1, Mishap.STOP: 1, Mishap.KILL: 3, Mishap.INTERRUPT: 2, Mishap.RESTART: 0.3,
}  # fmt: skip
KINDS = ("quick", "quick", "slow", "slow", "fail", "input")


@frozen
class Step:
    act: Act
    cell: int
    kind: str
    """Of the code that an edit puts in."""
    mishap: Mishap | None
    after: float
    """How long after the act begins the mishap comes."""


@frozen
class Scenario:
    seed: int
    policy: Policy
    disk_latency: float
    steps: tuple[Step, ...]


def scenario_of(seed: int) -> Scenario:
    random = Random(f"restore {seed}")
    policy = Policy(
        restart_limit=random.choice((0, 5, 5)), restart_after_loss=random.choice(("now", "now", "on_demand"))
    )

    def step(act: Act) -> Step:
        (mishap,) = random.choices(list(_MISHAPS), list(_MISHAPS.values()))
        has_mishap = random.random() < (0.9 if act is Act.WAIT else 0.5 if act is Act.RESTORE else 0.2)
        has_mishap &= act is not Act.RESTORE_BESIDE_A_CONSOLE
        after = random.choice((0, TICK, 8 * TICK, 64 * TICK, 0.25, 0.5, 2)) + random.choice((0, TICK))
        return Step(act, random.randrange(CELLS), random.choice(KINDS), mishap if has_mishap else None, after)

    acts = random.choices(list(_ACTS), list(_ACTS.values()), k=random.randint(8, 20))
    steps = (*map(step, acts), Step(Act.RESTORE, 0, "", None, 0))
    return Scenario(seed, policy, random.choice((0, 0, TICK, 8 * TICK)), steps)
