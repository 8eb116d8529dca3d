"""The sessions' actor: which notebook uses which kernel. A session lasts as long as its kernel."""

import posixpath
import re
from collections.abc import Callable
from typing import assert_never

import trio
from attrs import evolve

from ganymede.actors.holdings.handle import Holdings
from ganymede.actors.kernel.handle import KernelHandle, Place
from ganymede.actors.runtime.mailbox import Mailbox, mail_class
from ganymede.actors.sessions import handle as h
from ganymede.actors.sessions import records
from ganymede.actors.supervisor.handle import Kernels
from ganymede.errors import Conflict, NotFound
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec

_ENDS_IN_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


def place_of(path: str, name: str) -> Place:
    """JupyterLab opens a session under a throw-away path, with the notebook's file in `name`."""
    path = posixpath.normpath("/" + path).lstrip("/")
    folder = posixpath.dirname(path)
    if name and _ENDS_IN_UUID.search(path):
        path = posixpath.join(folder, posixpath.basename(name))
    return Place(folder, path or None)


@mail_class
class _KernelGone:
    kernel: KernelHandle


class SessionsActor:
    def __init__(self, kernels: Kernels, holdings: Holdings, new_id: Callable[[], str]) -> None:
        self._kernels = kernels
        self._holdings = holdings
        self._watched: set[KernelHandle] = set()
        self._new_id = new_id
        self._mailbox = Mailbox[h.ToSessions | _KernelGone]()
        self._sessions: dict[str, h.Session] = {}
        self.handle = h.Sessions(self._mailbox)

    async def live(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: h.ToSessions | _KernelGone) -> None:
        for ended in [session for session in self._sessions.values() if session.kernel.is_dead]:
            del self._sessions[ended.id]
            await self._holdings.hold("session", ended.id, None)
        match mail:
            case h.OpenSession():
                mail.answer.give(self._at(mail.path) or await self._open(mail))
            case h.ChangeSession():
                mail.answer.give(await self._change(mail))
            case h.FindSession():
                mail.answer.give(self._find(mail.session_id))
            case h.ListSessions():
                mail.answer.give(list(self._sessions.values()))
            case h.InheritSessions():
                await self._inherit(mail)
                mail.answer.give(None)
            case _KernelGone():
                self._watched.remove(mail.kernel)
            case _:
                assert_never(mail)

    def _at(self, path: str) -> h.Session | None:
        return next((s for s in self._sessions.values() if s.path == path and not s.kernel.is_leaving), None)

    def _find(self, session_id: str) -> h.Session:
        if session_id not in self._sessions:
            raise NotFound(f"Session does not exist: {session_id}")
        return self._sessions[session_id]

    async def _open(self, mail: h.OpenSession) -> h.Session:
        kernel = await self._get_kernel(mail.kernel, place_of(mail.path, mail.name))
        session = h.Session(self._new_id(), mail.path, mail.name, mail.type, kernel)
        await self._keep(session)
        await self._place_kernel_of(session)
        return session

    async def _change(self, mail: h.ChangeSession) -> h.Session:
        before = self._find(mail.session_id)
        after = evolve(
            before,
            path=before.path if mail.path is None else mail.path,
            name=before.name if mail.name is None else mail.name,
            type=before.type if mail.type is None else mail.type,
        )
        if after.path != before.path and self._at(after.path):
            raise Conflict(f"Another session has the path {after.path!r}.")
        if mail.kernel:
            after = evolve(
                after, kernel=await self._get_kernel(mail.kernel, place_of(after.path, after.name))
            )
        await self._keep(after)
        await self._place_kernel_of(after)
        if not any(session.kernel is before.kernel for session in self._sessions.values()):
            await before.kernel.begin_shutdown()
        return after

    async def _keep(self, session: h.Session) -> None:
        self._sessions[session.id] = session
        await self._holdings.hold("session", session.id, records.write(session))
        if session.kernel not in self._watched:
            self._watched.add(session.kernel)
            self._nursery.start_soon(self._watch, session.kernel)

    async def _watch(self, kernel: KernelHandle) -> None:
        await kernel.gone.wait()
        await self._mailbox.tell(_KernelGone(kernel))

    async def _inherit(self, mail: h.InheritSessions) -> None:
        """Two killed servers may each have had a session at one path. The later one's comes back."""
        stored = [records.read(*item) for item in mail.stored.items()]
        latest = {session.path: session for session in stored}
        kernels: dict[str, KernelHandle | None] = {}
        for session in stored:
            if latest[session.path] is session and session.kernel_id not in kernels:
                kernels[session.kernel_id] = await self._inherit_kernel(
                    session, mail.traces.get(session.kernel_id)
                )
            if latest[session.path] is session and (kernel := kernels[session.kernel_id]):
                await self._keep(h.Session(session.id, session.path, session.name, session.type, kernel))
            else:
                await self._holdings.hold("session", session.id, None)
        for kernel_id, trace in mail.traces.items():
            if kernel_id not in kernels:
                await self._kernels.end_orphan(kernel_id, trace)

    async def _inherit_kernel(
        self, session: records.StoredSession, trace: Json | None
    ) -> KernelHandle | None:
        place = evolve(place_of(session.path, session.name), env=session.env)
        return await self._kernels.inherit(session.kernel_id, session.spec, place, trace)

    async def _get_kernel(self, wanted: Kernelspec | KernelHandle, place: Place) -> KernelHandle:
        return await self._kernels.start(wanted, place) if isinstance(wanted, Kernelspec) else wanted

    async def _place_kernel_of(self, session: h.Session) -> None:
        """A console that borrows a notebook's kernel does not move it: its first session does."""
        if next(s for s in self._sessions.values() if s.kernel is session.kernel) is session:
            place = place_of(session.path, session.name)
            await session.kernel.relocate(place.folder, place.notebook)
