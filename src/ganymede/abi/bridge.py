"""What libganymede calls for all that waits for a server. No exception may cross back into C."""

import ctypes
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ganymede.abi import native
from ganymede.abi.server_thread import ServerThread
from ganymede.config import read_config
from ganymede.errors import Refusal, Unavailable
from ganymede.protocol import jsontext
from ganymede.protocol.version import __version__

logger = logging.getLogger(__name__)


def connect(address: int, size: int, version: str) -> None:
    """Fills in the library's table of functions. An app may have compiled it from another version."""
    if (size, version) != (ctypes.sizeof(native.Bridge), __version__):
        raise ImportError(f"the library is from Ganymede {version}, and the packages are from {__version__}")
    bridge = native.Bridge.from_address(address)
    servers = _Servers(bridge)
    bridge.start = native.Start(servers.start)
    bridge.register_kernel = native.Register(servers.register)
    bridge.unregister_kernel = native.Unregister(servers.unregister)
    bridge.observe = native.Observe(servers.observe)
    bridge.suspend = native.Suspend(servers.suspend)
    bridge.resume = native.Resume(servers.resume)
    bridge.stop = native.Stop(servers.stop)
    # The library holds these functions for good, so it gets a reference that is never dropped.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bridge))


class _Servers:
    """The library knows each server by the address of its inbox."""

    def __init__(self, bridge: native.Bridge) -> None:
        self._bridge = bridge
        self._running: dict[int, ServerThread] = {}

    def start(self, handle: int, inbox: int, config_json: bytes, error_out: Any) -> int:
        def set_url(url: str) -> None:
            self._bridge.set_url(handle, url.encode())

        def start() -> None:
            config = read_config({"port": 0} | jsontext.parse_object(config_json, "config_json"))
            self._running[inbox] = ServerThread(
                config, native.NativeInbox(self._bridge, inbox), on_new_url=set_url
            )
            set_url(self._running[inbox].url)

        return self._report(start, error_out)

    def register(self, inbox: int, spec_json: bytes, table: Any, error_out: Any) -> int:
        callbacks = native.NativeCallbacks(native.CallbackTable.from_buffer_copy(table.contents))
        return self._report(lambda: self._server(inbox).register(spec_json, callbacks), error_out)

    def unregister(self, inbox: int, name: bytes, error_out: Any) -> int:
        return self._report(
            lambda: self._server(inbox).unregister(name.decode("utf-8", "replace")), error_out
        )

    def observe(self, inbox: int, context: int | None, function: int | None) -> int:
        on_event = partial(native.OnEvent(function), context) if function else None
        return self._report(lambda: self._server(inbox).observe(on_event))

    def suspend(self, inbox: int, seconds: float) -> int:
        def suspend() -> None:
            if not self._server(inbox).suspend(seconds):
                raise Refusal("Not all was saved.")

        return self._report(suspend)

    def resume(self, inbox: int, error_out: Any) -> int:
        return self._report(lambda: self._server(inbox).resume(), error_out)

    def stop(self, inbox: int) -> int:
        try:
            if server := self._running.get(inbox):
                server.stop()
        except Exception:
            logger.exception("The server was not stopped")
            return 1
        self._running.pop(inbox, None)
        return 0

    def _server(self, inbox: int) -> ServerThread:
        if not (server := self._running.get(inbox)):
            raise Unavailable("The server has stopped.")
        return server

    def _report(self, action: Callable[[], None], error_out: Any = None) -> int:
        try:
            action()
        except Refusal as refusal:
            text = str(refusal)
        except Exception as error:
            logger.exception("A call from C failed")
            text = f"Ganymede failed: {error!r}"
        else:
            return 0
        if error_out:
            error_out[0] = self._bridge.copy_string(text.encode("utf-8", "backslashreplace"))
        return 1
