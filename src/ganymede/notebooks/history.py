"""A notebook's history: each execution that built its kernel's state, and how that state was lost."""

from typing import Literal, NamedTuple

from attrs import frozen

Outcome = Literal["running", "ok", "failed", "interrupted", "cut_off", "exit"]


class Step(NamedTuple):
    """One execution. A tuple, because several are built for each cell that runs."""

    code: str
    cell_id: str | None
    """None for a console's code."""
    language: str
    allows_stdin: bool = True
    outcome: Outcome = "running"
    execution_count: int | None = None
    seconds: float = 0.0
    digest: str | None = None
    """Of its output, once all of that has come."""
    answers: tuple[tuple[str, str | None], ...] = ()
    """Each prompt of input(), and what was typed. A password is None."""
    lacked_a_name: bool = False
    """It failed for want of a variable or a table."""
    is_opted_out: bool = False
    """Its cell was tagged no-restore when the server ran it."""
    number: int = 0
    """Its history gives it this. Numbers rise in the order in which steps ran."""
    losses: int = 0
    """How many runs of its history had ended before it ran."""

    @property
    def size(self) -> int:
        return len(self.code) + sum(len(prompt) + len(answer or "") for prompt, answer in self.answers)


@frozen
class Loss:
    """The end of a run that nobody asked to lose."""

    reason: str
    detail: str
    at: float
    kernel_id: str
    kernel_name: str
    cut_off: str | None = None
    """The cell that was running."""
    has_given_up: bool = False
    """The server starts no other run of that kernel."""
