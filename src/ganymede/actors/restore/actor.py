"""The actor that keeps Restore plans. A plan belongs to a notebook, and outlives its kernels."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from ganymede.actors.kernel.journal import Chapter
from ganymede.actors.runtime.mailbox import Ask, Mailbox
from ganymede.notebooks.paths import is_under
from ganymede.notebooks.plan import Plan, extend

PLANS_KEPT = 4096


@frozen
class _Consult(Ask[Any]):
    action: Callable[[], Any]


class Plans:
    """Its public methods are its handle. It never waits on anything, so anyone may wait on it."""

    def __init__(self) -> None:
        self._mailbox = Mailbox[_Consult]()
        self._plans: dict[str, Plan] = {}

    async def live(self) -> None:
        async def consult(mail: _Consult) -> None:
            mail.answer.give(mail.action())

        await self._mailbox.serve(consult)

    async def find(self, notebook: str) -> Plan:
        plan: Plan = await self._mailbox.ask(_Consult(lambda: self._plans.get(notebook, Plan())))
        return plan

    async def add(self, chapters: Mapping[str, Chapter], kernel_id: str, reason: str, detail: str) -> None:
        def add() -> None:
            for notebook, chapter in chapters.items():
                earlier = self._plans.pop(notebook, Plan())
                cut_off = chapter.cut_off or (None if chapter.cells else earlier.cut_off)
                self._plans[notebook] = Plan(
                    extend(earlier.cells, chapter.cells), cut_off, reason, detail, kernel_id
                )
            while len(self._plans) > PLANS_KEPT:
                del self._plans[next(iter(self._plans))]

        await self._mailbox.tell(_Consult(add))

    async def end(self, notebook: str) -> None:
        await self._mailbox.tell(_Consult(lambda: self._plans.pop(notebook, None)))

    async def fulfil(self, plan: Plan) -> None:
        """Ends this very plan, wherever it has moved. One that a later loss has made of it stays."""

        def fulfil() -> None:
            self._plans = {notebook: kept for notebook, kept in self._plans.items() if kept is not plan}

        await self._mailbox.tell(_Consult(fulfil))

    async def move(self, old: str, new: str | None) -> None:
        """For a notebook or a folder that was renamed, or deleted."""

        def move() -> None:
            for notebook in [notebook for notebook in self._plans if is_under(notebook, old)]:
                plan = self._plans.pop(notebook)
                if new is not None:
                    self._plans[new + notebook[len(old) :]] = plan

        await self._mailbox.tell(_Consult(move))
