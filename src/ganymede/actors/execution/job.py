"""A request to run cells, and how far it has got."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeVar

import trio
from attrs import Factory, define, frozen

from ganymede.notebooks.cells import CodeCell, PlainOutputs, PlainSheet, Sheet
from ganymede.notebooks.plan import Plan
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message

T = TypeVar("T")

Status = Literal["queued", "running", "ok", "error", "aborted"]


class Lease(Protocol):
    """A notebook, held open."""

    @property
    def path(self) -> str | None: ...

    async def edit(self, action: Callable[[Sheet], T]) -> T:
        """Raises a Refusal once the notebook has closed."""

    async def save(self) -> None: ...

    async def release(self) -> None: ...


@frozen(eq=False)
class PlainLease:
    """A notebook that is only in memory."""

    sheet: PlainSheet
    path: str | None = None

    async def edit(self, action: Callable[[Sheet], T]) -> T:
        return action(self.sheet)

    async def save(self) -> None:
        pass

    async def release(self) -> None:
        pass


@frozen
class Order:
    """Whoever accepts it releases the lease."""

    lease: Lease
    cells: Sequence[CodeCell]
    restores: Plan | None = None
    is_batch: bool = True
    allow_stdin: bool = True
    tolerated: frozenset[str] = frozenset()
    """Cells whose errors do not stop the rest."""


@define(eq=False)
class Job:
    """Only its executor writes to it."""

    id: str
    order: Order
    epoch: int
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
    """What %load and its like want put in or after a cell, by cell."""
    output_bytes: int = 0
    has_begun: bool = False
    save_error: str | None = None
    is_cancelled: bool = False
    done: trio.Event = Factory(trio.Event)

    async def outputs_so_far(self) -> list[Json]:
        """Of the cell that is running."""
        if not (cell_id := self.current) or not self.has_begun:
            return []
        return await self.order.lease.edit(lambda sheet: (sheet.outputs(cell_id) or PlainOutputs()).read())
