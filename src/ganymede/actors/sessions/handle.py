"""What can be said to the sessions' actor."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from ganymede.actors.kernel.handle import KernelHandle
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec


@frozen
class Session:
    id: str
    path: str
    name: str
    type: str
    kernel: KernelHandle


@mail_class
class OpenSession(Ask[Session]):
    """Answered with the session that the path already has, if it has one."""

    path: str
    name: str
    type: str
    kernel: Kernelspec | KernelHandle


@mail_class
class ChangeSession(Ask[Session]):
    session_id: str
    path: str | None = None
    name: str | None = None
    type: str | None = None
    kernel: Kernelspec | KernelHandle | None = None


@mail_class
class FindSession(Ask[Session]):
    session_id: str


@mail_class
class ListSessions(Ask[list[Session]]):
    pass


@mail_class
class InheritSessions(Ask[None]):
    """A killed server's, with the traces of its kernels. It comes before any other mail."""

    stored: Mapping[str, Json]
    traces: Mapping[str, Json]


ToSessions = OpenSession | ChangeSession | FindSession | ListSessions | InheritSessions


@frozen
class Sessions:
    _mailbox: Mailbox[Any]

    async def open(self, path: str, name: str, type: str, kernel: Kernelspec | KernelHandle) -> Session:
        return await self._mailbox.ask(OpenSession(path, name, type, kernel))

    async def inherit(self, stored: Mapping[str, Json], traces: Mapping[str, Json]) -> None:
        await self._mailbox.ask(InheritSessions(stored, traces))

    async def change(self, change: ChangeSession) -> Session:
        return await self._mailbox.ask(change)

    async def find(self, session_id: str) -> Session:
        return await self._mailbox.ask(FindSession(session_id))

    async def list(self) -> list[Session]:
        return await self._mailbox.ask(ListSessions())

    async def delete(self, session_id: str) -> None:
        """A session ends with its kernel."""
        await (await self.find(session_id)).kernel.shut_down()
