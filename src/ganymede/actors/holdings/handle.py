"""What can be said to the actor that stores this server's holdings."""

from typing import Any

from attrs import frozen

from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.jsontext import Json
from ganymede.storage.holdings import Kind


@mail_class
class Hold:
    """With no `value`, the server no longer holds it."""

    kind: Kind
    id: str
    value: Json | None


@mail_class
class StoreHoldings(Ask[bool]):
    """Answered with whether all that came before is in the store, once that has been tried."""


@frozen(eq=False)
class Holdings:
    _mailbox: Mailbox[Any]

    async def hold(self, kind: Kind, id: str, value: Json | None) -> None:
        await self._mailbox.tell(Hold(kind, id, value))

    async def store(self) -> bool:
        return await self._mailbox.ask(StoreHoldings())
