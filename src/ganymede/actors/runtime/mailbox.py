"""An actor's bounded queue of messages, some of which wait for an answer."""

import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, cast, dataclass_transform

import trio
from attrs import field, frozen
from trio.lowlevel import ParkingLot

from ganymede.actors.runtime.spawn import STOPPING, contain
from ganymede.answer import Answer
from ganymede.errors import Refusal

T = TypeVar("T")
M = TypeVar("M")

_unbuilt: set[type] = set()
_building = threading.Lock()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def mail_class(kind: type[T]) -> type[T]:
    """Makes a frozen class of mail. That is slow, and most are never sent, so it waits for the first."""

    def build_and_init(mail: T, *arguments: object, **named: object) -> None:
        with _building:
            for unbuilt in filter(_unbuilt.__contains__, reversed(kind.__mro__)):
                frozen(unbuilt, auto_detect=False, eq=False, repr=False, slots=False)
                _unbuilt.remove(unbuilt)
        kind.__init__(mail, *arguments, **named)

    _unbuilt.add(kind)
    kind.__init__ = build_and_init  # type: ignore[assignment]
    return kind


@mail_class
class Ask(Generic[T]):
    """A message whose sender waits for a T."""

    answer: Answer[T] = field(factory=Answer, kw_only=True, repr=False)


class Mailbox(Generic[M]):
    """Many send and one actor receives.

    Senders wait while it is full. Once it is closed, what is told is dropped and what is asked is
    refused, so no caller waits on an actor that has ended.
    """

    def __init__(self, capacity: int = 256) -> None:
        self._capacity = capacity
        self._mail: deque[M] = deque()
        self._senders = ParkingLot()
        self._receiver = ParkingLot()
        self._closed: Refusal | None = None
        self._in_hand: Answer[Any] | None = None

    @property
    def is_closed(self) -> bool:
        return self._closed is not None

    async def tell(self, message: M) -> None:
        """Waits only if the mailbox is full. A cancelled call has sent nothing."""
        while len(self._mail) >= self._capacity:
            await self._senders.park()
        if self._closed:
            refuse(message, self._closed)
        else:
            self._mail.append(message)
            self._receiver.unpark()

    async def ask(self, message: Ask[T]) -> T:
        """A cancelled call may have been carried out all the same."""
        await self.tell(cast(M, message))
        return await message.answer.wait()

    async def receive(self, deadline: float = math.inf) -> M | None:
        """The oldest message, or None once the deadline has come. Yields only if it has to wait."""
        self._in_hand = None  # Its value may be large.
        if not self._mail:
            if deadline == math.inf:
                await self._receiver.park()
            else:
                with trio.move_on_at(deadline):
                    await self._receiver.park()
        if not self._mail:
            return None
        self._senders.unpark()
        message = self._mail.popleft()
        self._in_hand = message.answer if isinstance(message, Ask) else None
        return message

    async def serve(self, handle: Callable[[M], Awaitable[None]]) -> None:
        """Handles mail until cancelled. A refusal goes to the asker, and a fault spoils only its message."""
        try:
            while True:
                message = await self.receive()
                assert message is not None
                try:
                    await handle(message)
                except Refusal as refusal:
                    refuse(message, refusal)
                except BaseException as error:
                    refuse(message, contain(error, f"Handling {type(message).__name__}"))
                del message  # It may be large, and the next may be long in coming.
        finally:
            self.close(STOPPING)

    def close(self, refusal: Refusal) -> deque[M]:
        """Returns the mail that was never received, its asks refused, as is one still in hand."""
        self._closed = refusal
        if self._in_hand:
            self._in_hand.refuse(refusal)
        unread, self._mail = self._mail, deque()
        for message in unread:
            refuse(message, refusal)
        self._senders.unpark_all()
        return unread

    def discard(self, kind: type) -> None:
        self._mail = deque(message for message in self._mail if not isinstance(message, kind))
        self._senders.unpark_all()


def refuse(message: object, refusal: Refusal) -> None:
    if isinstance(message, Ask):
        message.answer.refuse(refusal)
