"""libganymede's structures and inbox, as Python sees them."""

import contextlib
import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_char_p, c_double, c_int, c_size_t, c_void_p

import trio
from attrs import frozen

from ganymede.backends.in_app.inbox import Entry, RunQueue


class CallbackTable(ctypes.Structure):
    """GanymedeKernelCallbacks. CFUNCTYPE lets go of the GIL, so a callback may take the app's locks."""

    _fields_ = (
        ("ctx", c_void_p),
        ("start", CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p)),
        ("send", CFUNCTYPE(None, c_void_p, c_char_p, c_char_p, c_char_p)),
        ("stop", CFUNCTYPE(None, c_void_p, c_char_p)),
        ("release", CFUNCTYPE(None, c_void_p)),
    )


Start = CFUNCTYPE(c_int, c_void_p, c_void_p, c_char_p, POINTER(c_void_p))
Register = CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(CallbackTable), POINTER(c_void_p))
Unregister = CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_void_p))
OnEvent = CFUNCTYPE(None, c_void_p, c_char_p)
Observe = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
Suspend = CFUNCTYPE(c_int, c_void_p, c_double)
Resume = CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))
Stop = CFUNCTYPE(c_int, c_void_p)


class Bridge(ctypes.Structure):
    """struct Bridge in ganymede.c. The inbox's functions are brief, so PYFUNCTYPE keeps the GIL."""

    _fields_ = (
        ("start", Start),
        ("register_kernel", Register),
        ("unregister_kernel", Unregister),
        ("observe", Observe),
        ("suspend", Suspend),
        ("resume", Resume),
        ("stop", Stop),
        ("set_url", PYFUNCTYPE(c_int, c_void_p, c_char_p)),
        ("copy_string", PYFUNCTYPE(c_void_p, c_char_p)),
        ("bell", PYFUNCTYPE(c_int, c_void_p)),
        ("next_ready", PYFUNCTYPE(c_void_p, c_void_p)),
        ("open", PYFUNCTYPE(c_void_p, c_void_p, c_char_p, c_char_p)),
        ("is_live", PYFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("close", PYFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("take", PYFUNCTYPE(c_size_t, c_void_p, c_void_p, c_size_t, POINTER(c_void_p))),
        ("discard_taken", PYFUNCTYPE(None, c_void_p)),
    )


@frozen
class NativeCallbacks:
    table: CallbackTable

    def start(self, kernel_id: str, launch_json: bytes) -> int:
        return int(self.table.start(self.table.ctx, kernel_id.encode(), launch_json))

    def send(self, kernel_id: str, channel: str, msg_json: bytes) -> None:
        self.table.send(self.table.ctx, kernel_id.encode(), channel.encode(), msg_json)

    def stop(self, kernel_id: str) -> None:
        self.table.stop(self.table.ctx, kernel_id.encode())

    def release(self) -> None:
        if self.table.release:
            self.table.release(self.table.ctx)


class NativeInbox:
    def __init__(self, bridge: Bridge, inbox: int) -> None:
        self._bridge = bridge
        self._inbox = inbox
        self._wakes: dict[int, Callable[[], None]] = {}

    def open(self, kernel_id: str, run_id: str, wake: Callable[[], None]) -> RunQueue:
        if not (run := self._bridge.open(self._inbox, kernel_id.encode(), run_id.encode())):
            raise MemoryError
        self._wakes[run] = wake
        return _NativeQueue(self._bridge, self._inbox, run, self._wakes)

    async def watch(self) -> None:
        bell = self._bridge.bell(self._inbox)
        while True:
            await trio.lowlevel.wait_readable(bell)
            with contextlib.suppress(BlockingIOError):
                os.read(bell, 4096)
            while run := self._bridge.next_ready(self._inbox):
                self._wakes[run]()


@frozen
class _NativeQueue:
    _bridge: Bridge
    _inbox: int
    _run: int
    _wakes: dict[int, Callable[[], None]]

    def is_live(self) -> bool:
        return bool(self._bridge.is_live(self._inbox, self._run))

    def take(self, most: int) -> list[Entry]:
        address = c_void_p()
        if not (size := self._bridge.take(self._inbox, self._run, most, ctypes.byref(address))):
            return []
        fields = ctypes.string_at(address, size - 1).split(b"\0")
        self._bridge.discard_taken(self._inbox)
        return list(zip(map(bytes.decode, fields[::2]), fields[1::2], strict=True))

    def close(self) -> bool:
        del self._wakes[self._run]
        return bool(self._bridge.close(self._inbox, self._run))
