"""All that the actors are given of the disk, and the threads on which to wait for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar, TypeVarTuple

from attrs import frozen

from ganymede.storage.ledger import Ledger
from ganymede.storage.root import Root
from ganymede.storage.store import Store
from ganymede.storage.trust import Notary

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Threads(Protocol):
    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T: ...


@frozen
class Storage:
    root: Root
    store: Store
    notary: Notary
    ledger: Ledger
    state_dir: Path
    format_1_rooms: Path | None
    threads: Threads
    store_threads: Threads
    """Apart from the others, so that a stalled disk under the root cannot keep edits out of the store."""
    work_threads: Threads
    """For long work that waits on nothing."""
