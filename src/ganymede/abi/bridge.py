"""What libganymede calls to start, register and stop. No exception may cross back into C."""

import ctypes
import logging
from collections.abc import Callable
from typing import Any

from ganymede.abi import native
from ganymede.abi.server_thread import ServerThread
from ganymede.config import read_config
from ganymede.errors import Refusal, Unavailable
from ganymede.protocol import jsontext

logger = logging.getLogger(__name__)


def connect(address: int) -> None:
    """Fills in the library's table of functions."""
    bridge = native.Bridge.from_address(address)
    servers = _Servers(bridge)
    bridge.start = native.Start(servers.start)
    bridge.register_kernel = native.Register(servers.register)
    bridge.stop = native.Stop(servers.stop)
    # The library holds these functions for good, so it gets a reference that is never dropped.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bridge))


class _Servers:
    """The library knows each server by the address of its inbox."""

    def __init__(self, bridge: native.Bridge) -> None:
        self._bridge = bridge
        self._running: dict[int, ServerThread] = {}

    def start(self, inbox: int, config_json: bytes, text_out: Any) -> int:
        def start() -> str:
            config = read_config({"port": 0} | jsontext.parse_object(config_json, "config_json"))
            self._running[inbox] = ServerThread(config, native.NativeInbox(self._bridge, inbox))
            return self._running[inbox].running.url

        return self._report(start, text_out)

    def register(self, inbox: int, spec_json: bytes, table: Any, text_out: Any) -> int:
        def register() -> None:
            if not (server := self._running.get(inbox)):
                raise Unavailable("The server has stopped.")
            copy = native.CallbackTable.from_buffer_copy(table.contents)
            server.register(spec_json, native.NativeCallbacks(copy))

        return self._report(register, text_out)

    def stop(self, inbox: int) -> int:
        try:
            if server := self._running.get(inbox):
                server.stop()
        except Exception:
            logger.exception("The server was not stopped")
            return 1
        self._running.pop(inbox, None)
        return 0

    def _report(self, action: Callable[[], str | None], text_out: Any) -> int:
        try:
            text, failed = action(), False
        except Refusal as refusal:
            text, failed = str(refusal), True
        except Exception as error:
            logger.exception("A call from C failed")
            text, failed = f"Ganymede failed: {error!r}", True
        if text is not None:
            text_out[0] = self._bridge.copy_string(text.encode("utf-8", "backslashreplace"))
        return failed
