"""JSON as browsers read it: UTF-8, no NaN, and of bounded depth.

The standard parser is used on purpose. The fast ones are compiled, refuse the lone surrogates that
JavaScript kernels emit, and round large integers.
"""

import json
import math
from typing import Any, TypeVar

from ganymede.errors import BadInput

Json = dict[str, Any]
T = TypeVar("T")

DEPTH_LIMIT = 200

_KIND_NAMES: dict[type, str] = {
    str: "a string",
    dict: "an object",
    list: "a list",
    bool: "true or false",
    int: "a whole number",
}


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


def _finite_or_null(literal: str) -> float | None:
    number = float(literal)
    return number if math.isfinite(number) else None


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
decode = json.JSONDecoder(parse_constant=_finite_or_null, parse_float=_finite_or_null).decode
"""For text that has been vetted. Even that may hold 1e999, which could not be written back."""
_scan_strictly = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


def dump(value: object) -> bytes:
    # What backslashreplace writes for a lone surrogate is also JSON's escape for it.
    return _encode(value).encode("utf-8", "backslashreplace")


def parse(data: bytes | str, what: str) -> Any:
    """Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite become null."""
    text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
    try:
        value = decode(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise BadInput(f"{what} is not valid JSON: {error}") from None
    if _is_too_deep(text, value):
        raise _too_deep(what)
    return value


def parse_object(data: bytes | str, what: str) -> Json:
    value = parse(data, what)
    if not isinstance(value, dict):
        raise BadInput(f"{what} must be a JSON object")
    return value


def vet_object(data: bytes, what: str) -> tuple[bytes, Json]:
    """Bytes that are safe to splice into a frame, and their value. Clean input is not rewritten."""
    try:
        text = data.decode()
        value, end = _scan_strictly(text)
        if end == len(text) and type(value) is dict and not _is_too_deep(text, value):
            return data, value
    except (ValueError, RecursionError):
        pass
    value = parse_object(data, what)
    return dump(value), value


def optional(owner: Json, key: str, kind: type[T]) -> T | None:
    value = owner.get(key)
    if value is None or type(value) is kind:
        return value
    raise BadInput(f'"{key}" must be {_KIND_NAMES[kind]}')


def required(owner: Json, key: str, kind: type[T]) -> T:
    value = optional(owner, key, kind)
    if value is None:
        raise BadInput(f'"{key}" is missing: it must be {_KIND_NAMES[kind]}')
    return value


def strings(owner: Json, key: str) -> list[str]:
    values = optional(owner, key, list) or []
    if not all(isinstance(value, str) for value in values):
        raise BadInput(f'"{key}" must be a list of strings')
    return values


def cut_to_depth(value: Any, limit: int) -> Any:
    """With null in place of each list or object that is nested more than `limit` deep."""
    if not _is_deeper(value, limit):
        return value
    if limit == 0:
        return None
    if isinstance(value, dict):
        return {key: cut_to_depth(item, limit - 1) for key, item in value.items()}
    return [cut_to_depth(item, limit - 1) for item in value]


def _too_deep(what: str) -> BadInput:
    return BadInput(f"{what} is nested more than {DEPTH_LIMIT} deep")


def _is_too_deep(text: str, value: object) -> bool:
    return len(text) > 2 * DEPTH_LIMIT and _is_deeper(value, DEPTH_LIMIT)


def _is_deeper(value: object, limit: int) -> bool:
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return bool(level)
