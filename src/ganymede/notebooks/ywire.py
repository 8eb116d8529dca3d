"""The framing of a room's websocket: Yjs's sync and awareness messages, and JupyterLab's own."""

from collections.abc import Mapping

from attrs import frozen

from ganymede.errors import BadInput
from ganymede.protocol import jsontext

PRESENCES_LIMIT = 4096

SYNC, AWARENESS, CUSTOM = range(3)
STATE_VECTOR, MISSING, UPDATE = range(3)

Presences = Mapping[int, tuple[int, bytes]]
"""A clock and a JSON state, by Yjs client id."""


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def is_at_end(self) -> bool:
        return self._at == len(self._data)

    def byte(self) -> int:
        if self._at >= len(self._data):
            raise BadInput("The message is cut short.")
        self._at += 1
        return self._data[self._at - 1]

    def number(self) -> int:
        value = 0
        for shift in range(0, 63, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise BadInput("A number in the message is too long.")

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise BadInput("The message is cut short.")
        return self._data[self._at - size : self._at]

    def rest(self) -> memoryview:
        return memoryview(self._data)[self._at :]

    def blob(self) -> bytes:
        return self.take(self.number())

    def text(self) -> str:
        try:
            return self.blob().decode()
        except UnicodeDecodeError:
            raise BadInput("Text in the message is not UTF-8.") from None


@frozen
class StateVector:
    """Says what its sender has, and asks for the rest."""

    data: bytes


@frozen
class Update:
    data: bytes
    is_answer: bool
    """To a state vector."""


@frozen
class Awareness:
    presences: Presences


@frozen
class SaveRequest:
    number: int


Said = StateVector | Update | Awareness | SaveRequest


def read_message(message: bytes) -> Said | None:
    """None for a kind of message that rooms have no use for."""
    reader = Reader(message)
    kind = reader.number()
    if kind == SYNC:
        step, blob = reader.number(), reader.blob()
        return StateVector(blob) if step == STATE_VECTOR else Update(blob, step == MISSING)
    if kind == AWARENESS:
        return Awareness(_read_presences(reader.blob()))
    return SaveRequest(reader.number()) if kind == CUSTOM and reader.blob() == b"save" else None


def pack(*parts: int | bytes) -> bytes:
    return b"".join(number(part) if isinstance(part, int) else number(len(part)) + part for part in parts)


def pack_presences(presences: Presences) -> bytes:
    entries = (part for client, (clock, state) in presences.items() for part in (client, clock, state))
    return pack(AWARENESS, pack(len(presences), *entries))


def _read_presences(blob: bytes) -> Presences:
    reader = Reader(blob)
    if (count := reader.number()) > PRESENCES_LIMIT:
        raise BadInput(f"A message may speak for at most {PRESENCES_LIMIT} clients.")
    presences = {reader.number(): (reader.number(), reader.blob()) for _ in range(count)}
    for _, state in presences.values():
        jsontext.parse(state, "A presence")  # Every other client will parse it.
    return presences


def number(value: int) -> bytes:
    if value < 0x80:
        return b"%c" % value
    if value < 0x4000:
        return b"%c%c" % (value & 0x7F | 0x80, value >> 7)
    return b"%c%b" % (value & 0x7F | 0x80, number(value >> 7))
