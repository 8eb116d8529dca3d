"""What can be asked of the files under the root. Paths are the API's: relative, with forward slashes."""

from pathlib import Path
from typing import TypeVar

from attrs import frozen

from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.protocol.jsontext import Json
from ganymede.storage.checkpoints import ID
from ganymede.storage.contents import Wanted as Wanted

T = TypeVar("T")

CHECKPOINT_ID = ID

# Reading. Whatever gives a file's content first saves its rooms.


@mail_class
class Read(Ask[Json]):
    """With a room's edits in it, even if they cannot be saved."""

    path: str
    wanted: Wanted


@mail_class
class ReadBytes(Ask[bytes]):
    path: str


@mail_class
class Locate(Ask[Path]):
    """Of a regular file that can be read."""

    path: str
    flushes: bool = True


@mail_class
class IsFolder(Ask[bool]):
    path: str


@mail_class
class Resolve(Ask[str | None]):
    """The path of a file as a traceback names it, if it is one that is served."""

    named: str


@mail_class
class ListCheckpoints(Ask[list[Json]]):
    path: str


# Changing


@mail_class
class Save(Ask[bool]):
    """Answered with whether the file is new."""

    path: str
    model: Json
    may_trust: bool = True


@mail_class
class SaveChunk(Ask[Json]):
    path: str
    model: Json
    number: int


@mail_class
class Create(Ask[str]):
    folder: str
    kind: str | None
    extension: str


@mail_class
class Copy(Ask[str]):
    source: str
    folder: str


@mail_class
class Rename(Ask[None]):
    old: str
    new: str


@mail_class
class Delete(Ask[None]):
    path: str


@mail_class
class Trust(Ask[None]):
    path: str


@mail_class
class CreateCheckpoint(Ask[Json]):
    path: str


@mail_class
class RestoreCheckpoint(Ask[None]):
    path: str


@mail_class
class DeleteCheckpoint(Ask[None]):
    path: str


Reading = Read | ReadBytes | Locate | IsFolder | Resolve | ListCheckpoints
Changing = (
    Save
    | SaveChunk
    | Create
    | Copy
    | Rename
    | Delete
    | Trust
    | CreateCheckpoint
    | RestoreCheckpoint
    | DeleteCheckpoint
)
ToFiles = Reading | Changing


@frozen(eq=False)
class Files:
    _mailbox: Mailbox[ToFiles]

    async def ask(self, message: Ask[T]) -> T:
        """A cancelled call is carried out all the same."""
        return await self._mailbox.ask(message)
