"""Messages that have been taken from a kernel process's sockets, and are yet to be parsed."""

import marshal
import zlib
from collections import deque
from typing import cast

from ganymede.protocol.message import Buffer
from ganymede.seams import Dropped

INTAKE_LIMIT = 256 * 2**20
MESSAGE_OVERHEAD = 400
PACK_AFTER_BYTES = 16 * 2**20
PACKED_TOGETHER = 256
LARGEST_PACKED_BYTES = 2000

Entry = tuple[str, list[Buffer], int]
"""A message's channel, frames and size."""


class Intake:
    """A flood is small messages that are much alike, so it is compressed, and many more fit."""

    def __init__(self) -> None:
        self._entries: deque[Entry | bytes | Dropped] = deque()
        self._bytes = 0
        self._to_pack = 0
        """How many of the last entries are small messages."""
        self._is_dropping = False

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, channel: str, frames: list[Buffer]) -> None:
        # Dropping goes on until there is real room, so that there are few gaps.
        self._is_dropping = self._bytes > (INTAKE_LIMIT // 2 if self._is_dropping else INTAKE_LIMIT)
        # Replies and statuses get more room than outputs, since clients wait on them.
        if self._is_dropping and (
            self._bytes > 2 * INTAKE_LIMIT or (channel == "iopub" and not _looks_like_status(frames))
        ):
            earlier = self._entries.pop() if isinstance(self._entries[-1], Dropped) else Dropped(0)
            assert isinstance(earlier, Dropped)
            self._add_gap(Dropped((earlier.count or 0) + 1))
            return
        self._entries.append((channel, frames, size := sum(map(len, frames)) + MESSAGE_OVERHEAD))
        self._bytes += size
        is_flood = self._bytes > PACK_AFTER_BYTES
        self._to_pack = self._to_pack + 1 if is_flood and size <= LARGEST_PACKED_BYTES else 0
        if self._to_pack == PACKED_TOGETHER:
            self._pack()

    def note_unknown_gap(self) -> None:
        self._add_gap(Dropped(None))

    def take(self) -> Entry | Dropped:
        if isinstance(entry := self._entries.popleft(), bytes):
            entries: list[Entry] = marshal.loads(zlib.decompress(entry))
            self._bytes += sum(size for _, _, size in entries) - len(entry)
            self._entries.extendleft(reversed(entries))
            return self.take()
        self._bytes -= 0 if isinstance(entry, Dropped) else entry[2]
        if self._to_pack > len(self._entries):
            self._to_pack = 0
        return entry

    def _add_gap(self, gap: Dropped) -> None:
        self._entries.append(gap)
        self._to_pack = 0

    def _pack(self) -> None:
        entries = cast(list[Entry], [self._entries.pop() for _ in range(self._to_pack)])
        self._entries.append(packed := zlib.compress(marshal.dumps(entries[::-1]), 1))
        self._bytes += len(packed) - sum(size for _, _, size in entries)
        self._to_pack = 0


def _looks_like_status(frames: list[Buffer]) -> bool:
    return b'"execution_state"' in bytes(frames[-1][:100])
