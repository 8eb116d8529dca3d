"""Keeps Restore plans. A plan belongs to a notebook, and outlives its kernels.

It never waits on anything, so anyone may wait on it.
"""

from typing import assert_never

from ganymede.actors.restore import handle as h
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.notebooks.paths import is_under, moved
from ganymede.notebooks.plan import Plan, extend

PLANS_KEPT = 4096


class RestoreActor:
    def __init__(self) -> None:
        self._mailbox = Mailbox[h.ToRestore]()
        self._plans: dict[str, Plan] = {}
        self.handle = h.Restore(self._mailbox)

    async def live(self) -> None:
        await self._mailbox.serve(self._on_mail)

    async def _on_mail(self, mail: h.ToRestore) -> None:
        match mail:
            case h.RunOver():
                self._note_end(mail)
            case h.FindPlan():
                mail.answer.give(self._plans.get(mail.notebook, Plan()))
            case h.Fulfil():
                self._plans = {
                    notebook: plan for notebook, plan in self._plans.items() if plan is not mail.plan
                }
            case h.MovePlans():
                for notebook in [notebook for notebook in self._plans if is_under(notebook, mail.old)]:
                    plan = self._plans.pop(notebook)
                    if mail.new is not None:
                        self._plans[moved(notebook, mail.old, mail.new)] = plan
            case _:
                assert_never(mail)

    def _note_end(self, end: h.RunOver) -> None:
        for notebook, chapter in end.chapters.items():
            earlier = self._plans.pop(notebook, Plan())
            if end.reason != "requested":
                cut_off = chapter.cut_off or (None if chapter.cells else earlier.cut_off)
                cells = extend(earlier.cells, chapter.cells)
                self._plans[notebook] = Plan(cells, cut_off, end.reason, end.detail, end.kernel_id)
        while len(self._plans) > PLANS_KEPT:
            del self._plans[next(iter(self._plans))]
