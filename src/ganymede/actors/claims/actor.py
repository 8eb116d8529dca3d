"""Lets changes to files go ahead at once unless their paths overlap, and otherwise in the order asked.

Each claim has a caller that waits for it, which bounds how many there are.
"""

from ganymede.actors.claims.handle import Claim, Claims, Release
from ganymede.actors.runtime.mailbox import Mailbox
from ganymede.actors.runtime.spawn import STOPPING
from ganymede.notebooks.paths import is_under


class ClaimsActor:
    def __init__(self) -> None:
        self._mailbox = Mailbox[Claim | Release]()
        self._blockers: dict[Claim, set[Claim]] = {}
        self.handle = Claims(self._mailbox)

    async def live(self) -> None:
        try:
            await self._mailbox.serve(self._on_mail)
        finally:
            for claim in self._blockers:
                claim.answer.refuse(STOPPING)

    async def _on_mail(self, mail: Claim | Release) -> None:
        if isinstance(mail, Claim):
            self._blockers[mail] = {earlier for earlier in self._blockers if _overlap(earlier, mail)}
        else:
            self._blockers.pop(mail.claim, None)
        for claim, blockers in self._blockers.items():
            if isinstance(mail, Release):
                blockers.discard(mail.claim)
            if not blockers:
                claim.answer.give(None)


def _overlap(this: Claim, that: Claim) -> bool:
    return any(is_under(a, b) or is_under(b, a) for a in this.paths for b in that.paths)
