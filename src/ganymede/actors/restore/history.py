"""One notebook's history, and which of its steps the living runs have run. It does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from ganymede.actors.restore import handle as h
from ganymede.notebooks.history import Loss, Step
from ganymede.storage.histories import KEPT_SECS, Head, HistoryBatch, StoredHistory

STEPS_KEPT = 50_000
CHARACTERS_KEPT = 32 * 2**20
KEPT_AFTER_A_CUT = 0.9


class _OnRun(NamedTuple):
    step: Step
    is_replayed: bool
    """It joins the history only if its Restore succeeds."""


class History:
    """It takes news before its stored part has been loaded, and puts that part in front when it comes."""

    def __init__(self, history_id: str, path: str) -> None:
        self.id = history_id
        self.path: str | None = path
        """None once its file is gone."""
        self.file_id: str | None = None
        self.kernel_id: str | None = None
        """Of the last kernel to come to it."""
        self.is_loaded = False
        self.is_unstored = False
        self.failures = 0
        """To store it, in a row."""
        self.batches_taken = 0
        self.size = 0
        self._head = Head()
        self._steps: dict[int, Step] = {}
        self._runs: dict[str, dict[int, _OnRun]] = {}
        """By kernel, what its present run has run, by the kernel's keys."""
        self._next_number = 1
        self._last_lines: Sequence[str] = ()
        self._last: h.Outcome | None = None
        self._last_on: str | None = None
        self._changed: set[int] | None = set()
        """The steps that the store has wrong, or None for all."""
        self._has_ended = False
        self._head_if_alive: Head | None = None
        """As it was stored, before its server's death was taken for a loss."""

    @property
    def has_steps(self) -> bool:
        return bool(self._steps)

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    def snapshot(self, kernel_id: str | None, now: float) -> h.HistorySnapshot:
        """Without what another kernel ran, and still holds."""
        if self._steps and now > self._head.last_step_at + KEPT_SECS:
            self.clear()
        is_current = self._last_on is not None and kernel_id in (None, self._last_on)
        seen = h.HistorySnapshot(self.path, last=self._last, is_last_current=is_current)
        if not self._head.loss:
            return seen
        own = {kernel: _own_numbers(run) for kernel, run in self._runs.items()}
        run_since = own.pop(kernel_id or "", frozenset())
        elsewhere = frozenset[int]().union(*own.values() if kernel_id else ())
        return evolve(
            seen,
            loss=self._head.loss,
            last_lines=self._last_lines,
            steps=[step for step in self._steps.values() if step.number not in elsewhere],
            is_cut=self._head.is_cut,
            run_since=run_since,
        )

    # What happens on kernels

    def note(self, kernel: h.Kernel, key: int, step: Step | None, replays: int | None, now: float) -> None:
        run = self._runs.setdefault(kernel.id, {})
        known = run.get(key)
        if step is None:
            if run.pop(key, None) and known and not known.is_replayed:
                self._remove(known.step.number)
        elif known.is_replayed if known else replays is not None and self._head.loss:
            number = known.step.number if known else replays or h.UNLISTED
            run[key] = _OnRun(self._as_replay(step, number), True)
        else:
            number = known.step.number if known else self._take_number()
            step = _with_its_count(step, known and known.step)._replace(
                number=number, losses=self._head.losses
            )
            run[key] = _OnRun(step, False)
            self._put(step)
            self._head = self._head._replace(last_step_at=now, kernel_id=kernel.id, kernel_name=kernel.name)
            self._keep_within_bounds()

    def adopt_run(self, kernel_id: str) -> None:
        head, self._head_if_alive = self._head_if_alive, None
        if head and head.kernel_id == kernel_id and not self._runs:
            self._head = head
            # The kernel's own keys count up from 1.
            self._runs[kernel_id] = {
                -number: _OnRun(step, False)
                for number, step in self._steps.items()
                if step.losses == head.losses
            }

    def end_adopted_work(self, kernel_id: str) -> None:
        """How it ended is not known. If it failed, a Restore stops there and says so."""
        run = self._runs.get(kernel_id, {})
        for key, ran in run.items():
            if ran.step.outcome == "cut_off":
                run[key] = _OnRun(ran.step._replace(outcome="ok"), False)
                self._put(run[key].step)

    def end_run(self, end: h.RunOver, now: float) -> None:
        run = self._runs.pop(end.kernel.id, {})
        if self._last_on == end.kernel.id:
            self._last_on = None
        earlier = self._head.loss
        if end.reason == "requested":
            self._last = None
            self.keep_only_living_runs()
            return
        self._head = self._head._replace(losses=self._head.losses + 1)
        self.is_unstored = True
        if (end.reason == "restore" and earlier) or (end.reason in ("restore", "stopped") and not run):
            return
        cut_off = _cut_off([ran.step for ran in run.values()], earlier)
        reason = "lost" if end.reason == "restore" else end.reason
        has_given_up = end.is_last and reason in ("lost", "exited")
        detail = "The server was stopped." if reason == "stopped" else end.detail
        loss = Loss(reason, detail, now, end.kernel.id, end.kernel.name, cut_off, has_given_up)
        self._head, self._last_lines = self._head._replace(loss=loss), end.last_lines

    def conclude(self, kernel_id: str, loss: Loss, outcome: h.Outcome, now: float) -> None:
        """If there has been another loss, the plan stays, however well the Restore had gone."""
        is_same_run = self._head.loss is loss
        self._last, self._last_on = outcome, kernel_id if is_same_run else None
        if is_same_run and outcome.status == "ok":
            self.keep_only_living_runs()
            self._head = self._head._replace(last_step_at=now)

    def end(self) -> None:
        if not self._head.loss:
            self._runs.clear()
        self._last = None
        self.keep_only_living_runs()

    def clear(self) -> None:
        self._runs.clear()
        self.end()

    def keep_only_living_runs(self) -> None:
        """A replayed step keeps its number, unless it ran out of its turn."""
        self._steps, self.size, self._changed, self._has_ended = {}, 0, None, True
        self._head = self._head._replace(loss=None, losses=0, is_cut=self._head.is_cut and bool(self._runs))
        self._last_lines, self.is_unstored, previous = (), True, 0
        for run in self._runs.values():
            for key, ran in run.items():
                previous = ran.step.number if ran.step.number > previous else self._take_number()
                run[key] = _OnRun(ran.step._replace(number=previous, losses=0), False)
                self._put(run[key].step)

    def _as_replay(self, step: Step, number: int) -> Step:
        """The notebook still shows the old count, unless the cell was edited."""
        original = self._steps.get(number)
        count = original.execution_count if original and original.code == step.code else step.execution_count
        return step._replace(number=number, execution_count=count)

    def _take_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _put(self, step: Step) -> None:
        old = self._steps.get(step.number)
        self.size += step.size - (old.size if old else 0)
        self._steps[step.number] = step
        self._note_change(step.number)

    def _remove(self, number: int) -> None:
        self.size -= self._steps.pop(number).size
        self._note_change(number)

    def _note_change(self, number: int) -> None:
        self.is_unstored = True
        if self._changed is not None:
            self._changed.add(number)

    def _keep_within_bounds(self) -> None:
        """The oldest steps go, and last of all those that are the latest of their cells."""
        if len(self._steps) <= STEPS_KEPT and self.size <= CHARACTERS_KEPT:
            return
        latest = {step.cell_id: step for step in self._steps.values() if step.cell_id}
        for step in sorted(self._steps.values(), key=lambda step: latest.get(step.cell_id or "") is step):
            if max(len(self._steps) / STEPS_KEPT, self.size / CHARACTERS_KEPT) <= KEPT_AFTER_A_CUT:
                break
            self._remove(step.number)
        self._head = self._head._replace(is_cut=True)
        for kernel_id, run in self._runs.items():
            self._runs[kernel_id] = {
                key: ran for key, ran in run.items() if ran.is_replayed or ran.step.number in self._steps
            }

    # The store

    def load(self, file_id: str | None, stored: StoredHistory | None) -> None:
        self.is_loaded, self.file_id = True, file_id
        if not stored:
            return
        self.id = stored.id
        if self._has_ended:
            return
        head, newer = stored.head, self._steps.values()
        shift, losses = stored.steps[-1].number, head.losses + head.is_living
        steps = [
            step._replace(outcome="cut_off") if step.outcome == "running" else step for step in stored.steps
        ]
        if head.is_living or not head.loss:
            self._head_if_alive = head
            cut_off = _cut_off([step for step in steps if step.losses == head.losses], head.loss)
            detail = "The server was ended while the kernel ran."
            head = head._replace(
                loss=Loss("lost", detail, head.last_step_at, head.kernel_id, head.kernel_name, cut_off)
            )
        steps += [step._replace(number=step.number + shift, losses=step.losses + losses) for step in newer]
        self._head = (self._head if newer else head)._replace(
            loss=self._head.loss or head.loss, losses=self._head.losses + losses, is_cut=head.is_cut
        )
        self._steps = {step.number: step for step in steps}
        self.size, self._next_number = sum(step.size for step in steps), self._next_number + shift
        if self._changed is not None:
            self._changed = {number + shift for number in self._changed}
        for run in self._runs.values():
            for key, ran in run.items():
                run[key] = _OnRun(self._steps[ran.step.number + shift], False)

    def take_batch(self) -> HistoryBatch:
        changed, self._changed, self.is_unstored = self._changed, set(), False
        self.batches_taken += 1
        numbers = self._steps if changed is None else sorted(changed)
        is_living = any(not ran.is_replayed for run in self._runs.values() for ran in reversed(run.values()))
        return HistoryBatch(
            self.id,
            self.file_id,
            self._head._replace(is_living=is_living) if self._steps and self.path else None,
            {number: self._steps.get(number) for number in numbers},
            is_whole=changed is None or len(self._steps.keys() & changed) == len(self._steps),
        )

    def put_back(self, batch: HistoryBatch | None) -> None:
        """It was not stored. With no `batch`, the store has none of this history."""
        self.is_unstored = True
        if self._changed is not None:
            self._changed = None if not batch or batch.is_whole else self._changed | batch.steps.keys()


def _own_numbers(run: dict[int, _OnRun]) -> frozenset[int]:
    return frozenset(ran.step.number for ran in run.values() if not ran.is_replayed)


def _cut_off(of_run: Sequence[Step], earlier: Loss | None) -> str | None:
    if not of_run:
        return earlier.cut_off if earlier else None
    return next((step.cell_id for step in of_run if step.outcome == "cut_off"), None)


def _with_its_count(step: Step, known: Step | None) -> Step:
    """A replayed step that has joined the history keeps the count that it was given there."""
    return (
        step._replace(execution_count=known.execution_count) if known and known.outcome != "running" else step
    )
