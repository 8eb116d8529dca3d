"""Where a job's outputs go: a room, or a notebook that is only in memory."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from ganymede.notebooks import ipynb
from ganymede.notebooks.edits import Edit, EditApplier
from ganymede.notebooks.plain import PlainNotebook
from ganymede.protocol.jsontext import Json


class Notebook(Protocol):
    """Once its file has been deleted, each call but `release` raises a Refusal."""

    @property
    def path(self) -> str | None: ...

    @property
    def key(self) -> object:
        """The same for all who hold this notebook, wherever it moves."""

    async def cells(self, ids: Sequence[str] | None = None) -> list[Json]: ...

    async def apply(self, edits: Sequence[Edit]) -> None: ...

    async def save(self, *, unless_large: bool = False) -> None: ...

    async def release(self) -> None: ...


class ScratchNotebook:
    """Only its job's executor writes to it. Its cells must have ids."""

    path = None

    def __init__(self, content: Json) -> None:
        self._notebook = PlainNotebook(keeps_updates=False)
        self._notebook.write(content)
        self._applier = EditApplier()

    @classmethod
    def for_one_cell(cls, cell_id: str) -> "ScratchNotebook":
        return cls(ipynb.empty() | {"cells": [ipynb.new_cell(cell_id, "code", "")]})

    @property
    def key(self) -> object:
        return self

    def content(self) -> Json:
        return self._notebook.content()

    def displays(self, cell_id: str) -> Mapping[str, Sequence[int]]:
        return self._applier.displays(cell_id)

    async def cells(self, ids: Sequence[str] | None = None) -> list[Json]:
        return [
            cell for cell in map(self._notebook.cell, self._notebook.ids() if ids is None else ids) if cell
        ]

    async def apply(self, edits: Sequence[Edit]) -> None:
        self._applier.apply(self._notebook, edits)

    async def save(self, *, unless_large: bool = False) -> None:
        pass

    async def release(self) -> None:
        pass
