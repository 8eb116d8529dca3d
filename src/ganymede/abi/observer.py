"""Tells an app what happens in its server: one JSON event at a time, on the server's thread."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar

from ganymede.errors import Unavailable
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.server import Running

logger = logging.getLogger(__name__)

EARLY_WARNINGS_KEPT = 100

OnEvent = Callable[[bytes], object]

_observer = ContextVar["Observer | None"]("the observer of the server that is at work", default=None)


class Observer:
    def __init__(self, soon: Callable[[Callable[[], None]], None]) -> None:
        """Call it on the server's thread. Its tasks, and their threads, inherit it."""
        self._on_event: OnEvent | None = None
        self._soon = soon
        self._listening = contextlib.ExitStack()
        self._early = deque[Json](maxlen=EARLY_WARNINGS_KEPT)
        """An app cannot observe until the server has started, and may have warned."""
        _observer.set(self)

    def set(self, running: Running, on_event: OnEvent | None) -> None:
        """Kernels spare themselves the work of an event while nobody listens."""
        self._listening.close()
        self._on_event = on_event
        if on_event:
            early, self._early = self._early, deque(maxlen=0)
            while early:
                self.tell_soon(early.popleft())
            kernels = running.actors.kernels
            self._listening.enter_context(
                kernels.transitions.tap(lambda news: self.tell_soon({"type": "lifecycle"} | news.to_json()))
            )
            self._listening.enter_context(
                kernels.moves.tap(lambda news: self.tell_soon({"type": "notebook"} | news.to_json()))
            )

    def tell_soon(self, event: Json) -> bool:
        """From any thread. False if nobody observes. The app is never called amid an actor's turn."""
        if self._on_event:
            with contextlib.suppress(Unavailable):
                self._soon(lambda: self._tell(event))
                return True
        return False

    def warn(self, message: str) -> bool:
        self._early.append(event := {"type": "warning", "message": message})
        return self.tell_soon(event)

    def _tell(self, event: Json) -> None:
        if self._on_event:
            # What the app's own callback logs must not come back to it as an event.
            earlier = _observer.set(None)
            try:
                self._on_event(jsontext.dump(event))
            except BaseException:
                logger.exception("The observer failed")
            finally:
                _observer.reset(earlier)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        observer = _observer.get()
        if observer and observer.warn(self.format(record)):
            return
        # With any handler at all, logging no longer writes to stderr by itself.
        if _package.handlers == [self] and not logging.root.handlers and logging.lastResort:
            logging.lastResort.handle(record)


_package = logging.getLogger("ganymede")
_package.addHandler(_Warnings(logging.WARNING))
