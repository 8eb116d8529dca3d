"""The restart policy: what follows when a run ends unasked."""

import math
from enum import StrEnum, auto

from attrs import evolve, frozen

from ganymede.config import Policy

LAUNCH_RETRY_DELAYS = (0.5, 2.0)
STABLE_AFTER_SECS = 10.0
QUICK_LOSS_SECS = 60.0
FIRST_LOSS_DELAY = 0.25
LONGEST_LOSS_DELAY = 30.0
_MOST_DOUBLINGS = 16  # Losses have no limit, and a float does.


class Reason(StrEnum):
    """Why a kernel is restarting or dead."""

    LOST = auto()
    EXITED = auto()
    REQUESTED = auto()
    LAUNCH_FAILED = auto()
    CULLED = auto()


@frozen
class Tally:
    """What the policy remembers of one kernel."""

    crashes: int = 0
    """In a row."""
    losses: int = 0
    """Ever. Shown to users; no decision depends on it."""
    quick_losses: int = 0
    failed_launches: int = 0


LOST_ONCE = Tally(losses=1)


@frozen
class Verdict:
    tally: Tally
    reason: Reason
    relaunch_after: float | None
    """Seconds; infinity to wait for demand; None to give up."""


def judge(policy: Policy, tally: Tally, *, lost: bool, ready_secs: float | None) -> Verdict:
    """`ready_secs` is how long the run was ready, or None if it never was."""
    if ready_secs is None:
        return _judge_failed_launch(tally)
    tally = credit(tally, ready_secs)
    return _judge_loss(policy, tally) if lost else _judge_crash(policy, tally)


def after_a_kill(policy: Policy) -> Policy:
    """For a killed server's kernels, of which there may be many that nobody wants any more."""
    return evolve(policy, restart_after_loss="on_demand")


def credit(tally: Tally, ready_secs: float) -> Tally:
    """The tally of a kernel whose run has been ready this long, however that run may end."""
    return Tally(
        crashes=0 if ready_secs >= STABLE_AFTER_SECS else tally.crashes,
        losses=tally.losses,
        quick_losses=0 if ready_secs >= QUICK_LOSS_SECS else tally.quick_losses,
        failed_launches=0,
    )


def forgive(tally: Tally) -> Tally:
    """The tally after a requested restart."""
    return Tally(losses=tally.losses)


def _judge_failed_launch(tally: Tally) -> Verdict:
    earlier = tally.failed_launches
    delay = LAUNCH_RETRY_DELAYS[earlier] if earlier < len(LAUNCH_RETRY_DELAYS) else None
    return Verdict(evolve(tally, failed_launches=earlier + 1), Reason.LAUNCH_FAILED, delay)


def _judge_crash(policy: Policy, tally: Tally) -> Verdict:
    delay = 0.0 if tally.crashes < policy.restart_limit else None
    return Verdict(evolve(tally, crashes=tally.crashes + 1), Reason.EXITED, delay)


def _judge_loss(policy: Policy, tally: Tally) -> Verdict:
    delay: float | None
    if policy.restart_limit == 0:
        delay = None
    elif policy.restart_after_loss == "on_demand":
        delay = math.inf
    elif tally.quick_losses == 0:
        delay = 0.0
    else:
        delay = min(FIRST_LOSS_DELAY * 2 ** min(tally.quick_losses - 1, _MOST_DOUBLINGS), LONGEST_LOSS_DELAY)
    return Verdict(
        evolve(tally, losses=tally.losses + 1, quick_losses=tally.quick_losses + 1), Reason.LOST, delay
    )
