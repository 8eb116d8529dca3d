"""An answer that one task gives and others wait for."""

import copy
from typing import Generic, TypeVar

import trio

from ganymede.errors import Refusal

T = TypeVar("T")


class Answer(Generic[T]):
    """A value or a refusal, given once. Later ones are ignored."""

    __slots__ = ("_given", "_refusal", "_value")
    _value: T

    def __init__(self) -> None:
        self._given = trio.Event()
        self._refusal: Refusal | None = None

    @property
    def is_given(self) -> bool:
        return self._given.is_set()

    def give(self, value: T) -> None:
        if not self.is_given:
            self._value = value
            self._given.set()

    def refuse(self, refusal: Refusal) -> None:
        if not self.is_given:
            self._refusal = copy.copy(refusal)  # Without its traceback, which may hold much.
            self._given.set()

    async def wait(self) -> T:
        await self._given.wait()
        if self._refusal:
            raise copy.copy(self._refusal)  # Shared, it would gather every waiter's traceback.
        return self._value
