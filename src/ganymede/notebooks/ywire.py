"""The framing of a room's websocket: Yjs's sync and awareness messages, and JupyterLab's own."""

from collections.abc import Mapping

from ganymede.errors import BadInput

SYNC, AWARENESS, CUSTOM = range(3)
STATE_VECTOR, MISSING, UPDATE = range(3)

Presences = Mapping[int, tuple[int, bytes]]
"""A clock and a JSON state, by Yjs client id."""


class OtherLineage(Exception):
    """The client's copy of the document does not descend from the room's."""


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def number(self) -> int:
        value = 0
        for shift, byte in enumerate(self._data[self._at : self._at + 10]):
            value |= (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                self._at += shift + 1
                return value
        raise BadInput("The message is cut short.")

    def blob(self) -> bytes:
        size = self.number()
        self._at += size
        if self._at > len(self._data):
            raise BadInput("The message is cut short.")
        return self._data[self._at - size : self._at]


def pack(*parts: int | bytes) -> bytes:
    return b"".join(_number(part) if isinstance(part, int) else _number(len(part)) + part for part in parts)


def read_presences(blob: bytes) -> Presences:
    reader = Reader(blob)
    return {reader.number(): (reader.number(), reader.blob()) for _ in range(reader.number())}


def pack_presences(presences: Presences) -> bytes:
    entries = (part for client, (clock, state) in presences.items() for part in (client, clock, state))
    return pack(AWARENESS, pack(len(presences), *entries))


def _number(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(encoded + bytes([value]))
