"""What can be said to the actor that runs whole notebooks as programs."""

from typing import Any, TypeVar

from attrs import frozen

from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.jsontext import Json

T = TypeVar("T")


@mail_class
class Submit(Ask[str]):
    """Answered with its id once it is recorded. It runs the notebook as it is now, however long it waits."""

    path: str
    params: Json
    kernel_name: str | None
    timeout: float | None


@mail_class
class Find(Ask[Json]):
    run_id: str


@mail_class
class ListPage(Ask[Json]):
    limit: int
    before: str | None


@mail_class
class ReadCopy(Ask[bytes]):
    run_id: str


@mail_class
class Cancel(Ask[None]):
    run_id: str


@mail_class
class InterruptAll(Ask[None]):
    """And any that is submitted afterwards."""


@mail_class
class Drain(Ask[None]):
    """Answered once all have ended."""


ToNotebookRuns = Submit | Find | ListPage | ReadCopy | Cancel | InterruptAll | Drain


@frozen(eq=False)
class NotebookRuns:
    _mailbox: Mailbox[Any]

    async def ask(self, message: Ask[T]) -> T:
        """A cancelled call is carried out all the same."""
        return await self._mailbox.ask(message)
