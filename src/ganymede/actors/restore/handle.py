"""What can be said to the actor that keeps Restore plans."""

from collections.abc import Mapping

from attrs import frozen

from ganymede.actors.runtime.mailbox import Ask, Mailbox
from ganymede.notebooks.plan import Chapter, Plan


@frozen
class RunOver:
    """What ran on one run of a kernel, by notebook, and how that run ended."""

    kernel_id: str
    reason: str
    detail: str
    chapters: Mapping[str, Chapter]


@frozen
class FindPlan(Ask[Plan]):
    notebook: str


@frozen
class Fulfil:
    """Ends this very plan, wherever it has moved. One that a later loss has made of it stays."""

    plan: Plan


@frozen
class MovePlans:
    """For a notebook or a folder that was renamed. With no `new`, its plans end."""

    old: str
    new: str | None


ToRestore = RunOver | FindPlan | Fulfil | MovePlans


@frozen(eq=False)
class Restore:
    _mailbox: Mailbox[ToRestore]

    async def note_end(self, end: RunOver) -> None:
        await self._mailbox.tell(end)

    async def find(self, notebook: str) -> Plan:
        return await self._mailbox.ask(FindPlan(notebook))

    async def fulfil(self, plan: Plan) -> None:
        await self._mailbox.tell(Fulfil(plan))

    async def move(self, old: str, new: str) -> None:
        await self._mailbox.tell(MovePlans(old, new))

    async def end(self, path: str) -> None:
        await self._mailbox.tell(MovePlans(path, None))
