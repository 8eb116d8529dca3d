"""A request to run cells, and how far it has got."""

from collections.abc import Sequence

import trio
from attrs import Factory, asdict, define

from ganymede.actors.execution.handle import JobHandle, JobNews, JobSnapshot, Order, Status
from ganymede.actors.execution.replay import Replay
from ganymede.actors.restore.handle import Outcome
from ganymede.errors import Refusal
from ganymede.notebooks.cells import CodeCell
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message


@define(eq=False)
class Job:
    """Only its executor writes to it."""

    id: str
    kernel_id: str
    order: Order
    epoch: int
    replay: Replay | None = None
    cells: Sequence[CodeCell] = Factory(
        lambda job: job.replay.cells if job.replay else job.order.cells, takes_self=True
    )
    status: Status = "queued"
    ran: list[str] = Factory(list)
    current: str | None = None
    failed: str | None = None
    error: Json | None = None
    execution_count: int | None = None
    prompt: Message | None = None
    outputs: list[Json] = Factory(list)
    """Of a lone cell, once it has ended."""
    next_inputs: dict[str, Json] = Factory(dict)
    incomplete: list[str] = Factory(list)
    output_bytes: int = 0
    has_begun: bool = False
    save_error: str | None = None
    is_cancelled: bool = False
    is_ending: bool = False
    done: trio.Event = Factory(trio.Event)
    _changed: trio.Event = Factory(trio.Event)
    _reported: tuple[object, ...] = ()

    @property
    def handle(self) -> JobHandle:
        return JobHandle(self.id, self.snapshot, self.done, self.wait_until_wanted)

    @property
    def can_be_joined(self) -> bool:
        return self.replay is not None and not (self.is_cancelled or self.is_ending)

    @property
    def size(self) -> int:
        return self.output_bytes + sum(len(cell.source) for cell in self.cells)

    @property
    def step(self) -> int | None:
        return (self.replay and self.replay.number_at(len(self.ran))) or None

    async def wait_until_wanted(self, seen_done: int | None = None) -> None:
        while not (self.done.is_set() or self.prompt or seen_done not in (None, len(self.ran))):
            await self._changed.wait()

    def take_news(self) -> JobNews | None:
        """None if nothing has changed since the last call. Otherwise it also wakes whoever waits."""
        facts = (
            self.status,
            len(self.ran),
            self.current,
            self.failed,
            self.prompt,
            self.replay and self.has_begun,
        )
        if facts == self._reported:
            return None
        self._changed.set()
        self._reported, self._changed = facts, trio.Event()
        return self._news()

    def _news(self) -> JobNews:
        return JobNews(
            kernel_id=self.kernel_id,
            id=self.id,
            status=self.status,
            path=self.order.notebook.path,
            is_restore=self.replay is not None,
            total=len(self.cells),
            steps_run=len(self.ran),
            step=self.step,
            current=self.current,
            has_begun=self.has_begun,
            failed=self.failed,
            error=self.error,
            prompt=self.prompt,
            next_inputs=dict(self.next_inputs),
        )

    def outcome(self, status: Status) -> Outcome:
        """Of a Restore."""
        assert self.replay
        choice = self.replay.choice
        return Outcome(
            request_id=self.id,
            status=status,
            mode=choice.mode,
            skip=choice.skip,
            ran=tuple(self.ran),
            total=len(self.cells),
            stopped_at=self.step,
            failed=self.failed,
            error=self.error,
            differs=self.replay.differs,
            left_out=choice.left_out,
        )

    def snapshot(self) -> JobSnapshot:
        return JobSnapshot(
            **asdict(self._news(), recurse=False),
            cells=self.cells,
            is_batch=self.order.is_batch,
            ran=tuple(self.ran),
            execution_count=self.execution_count,
            incomplete=tuple(self.incomplete),
            save_error=self.save_error,
            differs=self.replay.differs if self.replay else (),
            left_out=self.replay.choice.left_out if self.replay else (),
        )

    async def outputs_in_notebook(self) -> list[Json]:
        """Of a lone cell that has begun."""
        if self.order.is_batch or not self.has_begun:
            return []
        try:
            cells = await self.order.notebook.cells([self.order.cells[0].id])
        except Refusal:
            return []
        return [output for cell in cells if cell["cell_type"] == "code" for output in cell["outputs"]]
