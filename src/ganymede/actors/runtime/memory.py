"""Gives memory back to the system after large work.

Nothing else would: Python looks for cycles only as it allocates, and C's allocator keeps what is freed.
"""

import ctypes
import gc
from contextlib import suppress

import trio

LARGE_BYTES = 4 * 2**20
SETTLE_SECS = 1.0
RESTS_PER_COLLECTION = 20

_wanted = trio.lowlevel.RunVar[trio.Event]("memory to give back")


def note_released(size: int = LARGE_BYTES) -> None:
    """Call it when about this much is let go."""
    if size >= LARGE_BYTES:
        with suppress(LookupError):  # The simulation gives nothing back.
            _wanted.get().set()


async def give_back() -> None:
    took = 0.0
    while True:
        _wanted.set(wanted := trio.Event())
        await trio.sleep(took * RESTS_PER_COLLECTION)
        await wanted.wait()
        await trio.sleep(SETTLE_SECS)
        began = trio.current_time()
        gc.collect()
        _trim()
        took = trio.current_time() - began


def _trim() -> None:
    library = ctypes.CDLL(None)
    if hasattr(library, "malloc_trim"):
        library.malloc_trim(ctypes.c_size_t(0))
    elif hasattr(library, "malloc_zone_pressure_relief"):
        library.malloc_zone_pressure_relief(None, ctypes.c_size_t(0))
