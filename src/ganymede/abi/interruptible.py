"""Raises KeyboardInterrupt in another thread, but only while that thread runs a kernel's own code."""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Interruptible:
    """Python raises it at the thread's next instruction, so a call into C is not cut short."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._exposed: int | None = None
        """The thread, while it may be interrupted."""
        self._is_pending = False

    def interrupt(self) -> None:
        """From any thread. If the other cannot be interrupted now, it is as soon as it can be."""
        with self._lock:
            if self._exposed is None:
                self._is_pending = True
            else:
                raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raise_in(ctypes.c_ulong(self._exposed), ctypes.py_object(KeyboardInterrupt))

    def forget(self) -> None:
        self._is_pending = False

    def run(self, function: Callable[[], T]) -> T:
        try:
            self._expose()
            return function()
        finally:
            try:
                self._cover()
            except KeyboardInterrupt:  # It came on the way out.
                self._cover()
                raise

    def shield(self, function: Callable[[], T]) -> T:
        """Inside `run`, for what must not be left half done."""
        if self._exposed != threading.get_ident():
            return function()
        try:
            self._cover()
            return function()
        finally:
            self._expose()

    def _expose(self) -> None:
        with self._lock:
            self._exposed, was_pending, self._is_pending = threading.get_ident(), self._is_pending, False
        if was_pending:
            raise KeyboardInterrupt

    def _cover(self) -> None:
        with self._lock:
            self._exposed = None
