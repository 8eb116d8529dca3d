"""What can be said to the actor that orders changes to files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from attrs import frozen

from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class


@mail_class
class Claim(Ask[None]):
    """Answered once no earlier claim has any of these paths, or one above or below them."""

    paths: tuple[str, ...]


@frozen
class Release:
    claim: Claim


@frozen(eq=False)
class Claims:
    _mailbox: Mailbox[Claim | Release]

    @asynccontextmanager
    async def claimed(self, *paths: str) -> AsyncIterator[None]:
        claim = Claim(paths)
        try:
            await self._mailbox.ask(claim)
            yield
        finally:
            with trio.CancelScope(shield=True):
                await self._mailbox.tell(Release(claim))
