"""What a seed stands for: how the servers are set up, and a list of steps."""

from enum import Enum, auto
from random import Random

from attrs import frozen

from ganymede.sim.playing import TICK

CLIENTS = 3


class Act(Enum):
    TYPE = auto()
    ADD_CELL = auto()
    SAVE = auto()
    GO_OFFLINE = auto()
    GO_ONLINE = auto()
    CLOSE_TAB = auto()
    PRINT = auto()
    PUT = auto()
    RENAME = auto()
    DELETE = auto()
    PANIC = auto()
    EDIT_OUTSIDE = auto()
    BREAK_OUTSIDE = auto()
    MOVE_OUTSIDE = auto()
    DELETE_OUTSIDE = auto()
    KILL = auto()
    CUT_POWER = auto()
    STOP = auto()
    START = auto()
    FILL_DISK = auto()
    SLOW_DISK = auto()
    MEND_DISK = auto()


_WEIGHTS = {
    Act.TYPE: 26, Act.ADD_CELL: 4, Act.SAVE: 2, Act.GO_OFFLINE: 3, Act.GO_ONLINE: 5, Act.CLOSE_TAB: 4,
    Act.PRINT: 4, Act.PUT: 1.5, Act.RENAME: 2, Act.DELETE: 0.3, Act.PANIC: 1, Act.EDIT_OUTSIDE: 7,
    Act.BREAK_OUTSIDE: 0.7, Act.MOVE_OUTSIDE: 2.5, Act.DELETE_OUTSIDE: 0.7, Act.KILL: 5, Act.CUT_POWER: 3,
    Act.STOP: 1.5, Act.START: 12, Act.FILL_DISK: 2, Act.SLOW_DISK: 1, Act.MEND_DISK: 3,
}  # fmt: skip
_ALWAYS = (Act.TYPE, Act.START, Act.GO_ONLINE, Act.MEND_DISK)
_DISK_STEPS = (
    "stat",
    "read",
    "write",
    "sync",
    "rename",
    "exchange",
    "exchange",
    "sync folder",
    "commit",
    "unlink",
)


@frozen
class Step:
    pause: float
    act: Act
    client: int
    dice: int
    """Settles its details, so that dropping another step does not change them."""
    waits_for: str | None
    """A fault may wait for a server to be about to do this to the disk."""


@frozen
class Scenario:
    seed: int
    servers: int
    shares_state_dir: bool
    files: tuple[str, ...]
    compact_after_bytes: int
    steps: tuple[Step, ...]
    can_exchange: bool
    """Whether the disk can swap two names. NFS cannot."""


def scenario_of(seed: int) -> Scenario:
    """Each seed turns some acts off, so that runs differ in character."""
    random = Random(f"{seed} documents")
    weights = {act: weight for act, weight in _WEIGHTS.items() if act in _ALWAYS or random.random() < 0.6}
    haste = random.choice((0.3, 0.6, 0.8))

    def step(act: Act) -> Step:
        pause = random.choice((0, TICK, 4 * TICK, 1 / 32, 1 / 16))
        if random.random() > haste:
            pause = random.choice((0.25, 0.75, 0.75, 1, 2)) + random.randrange(-4, 16) * TICK
            pause = 61.0 if random.random() < 0.03 else pause
        waits_for = random.choice(_DISK_STEPS) if random.random() < 0.6 else None
        return Step(pause, act, random.randrange(CLIENTS), random.getrandbits(32), waits_for)

    acts = random.choices(list(weights), list(weights.values()), k=random.randint(15, 50))
    files = random.choice(
        (("a.ipynb",), ("a.ipynb",), ("a.ipynb", "sub/b.ipynb"), ("a.txt",), ("a.ipynb", "b.txt"))
    )
    servers, shares = random.choice((1, 1, 2)), random.random() < 0.7
    compact_after, steps = random.choice((2**20, 0)), tuple(map(step, acts))
    return Scenario(seed, servers, shares, files, compact_after, steps, random.random() < 0.75)
