"""A digest of what an execution shows, which is the same whenever a person would call the output the same."""

import hashlib
import json
import re
from collections import defaultdict
from typing import Any

from ganymede.notebooks.outputs import WIDGET_VIEW
from ganymede.protocol.message import Message

PARSED_AT_ONCE_BYTES = 2**16

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TIMING = re.compile(r"(?m)^(CPU times|Wall time): .*")


class OutputDigest:
    """It ignores counts, ids, addresses and what %time says, and how streams were split and interleaved."""

    _last_update: Message | None

    def __init__(self) -> None:
        self._clear()

    def add(self, message: Message) -> None:
        """Other kinds of message change nothing."""
        msg_type = message.msg_type
        if msg_type == "clear_output":
            self._clears_next = True
            if not message.read_content().get("wait"):
                self._clear()
        elif msg_type == "update_display_data":
            self._last_update = message
        elif msg_type in ("stream", "display_data", "execute_result", "error"):
            if self._clears_next:
                self._clear()
            if msg_type != "stream":
                for piece in _essence(message):
                    self._hashes[""].update(piece)
                return
            self._streams.append(message.content)
            self._stream_bytes += len(message.content)
            if self._stream_bytes > PARSED_AT_ONCE_BYTES:
                self._take_in_streams()

    def read(self) -> str:
        self._take_in_streams()
        parts = [_bytes(name) + part.digest() for name, part in sorted(self._hashes.items())]
        update = _essence(self._last_update) if self._last_update else []
        return hashlib.sha256(b"".join(parts + update)).hexdigest()[:16]

    def _clear(self) -> None:
        self._hashes = defaultdict[str, Any](hashlib.sha256)
        self._streams: list[bytes] = []
        self._stream_bytes = 0
        self._last_update = None
        self._clears_next = False

    def _take_in_streams(self) -> None:
        """Many are parsed in one call, or this would add much to the cost of relaying each line."""
        streams, self._streams, self._stream_bytes = self._streams, [], 0
        for stream in json.loads(b"[%b]" % b",".join(streams)) if streams else ():
            text = str(stream.get("text"))
            self._hashes[str(stream.get("name"))].update(
                _bytes(_TIMING.sub("", text) if "Wall time" in text else text)
            )


def _essence(output: Message) -> list[bytes]:
    content = output.read_content()
    if output.msg_type == "error":
        return [_bytes([content.get("ename"), _ADDRESS.sub("", str(content.get("evalue")))])]
    data = content["data"] if isinstance(content.get("data"), dict) else {}
    if WIDGET_VIEW in data:
        return [WIDGET_VIEW.encode()]
    data["text/plain"] = _ADDRESS.sub("", str(data.get("text/plain")))
    return [_bytes(part) for pair in sorted(data.items()) for part in pair]


def _bytes(value: object) -> bytes:
    return str(value).encode("utf-8", "surrogatepass")
