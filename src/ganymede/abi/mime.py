"""Turns a Python value into the data and metadata of an output."""

import base64
import re
from collections.abc import Mapping

from ganymede.protocol.jsontext import Json

_MIME_TYPE = re.compile(r"(application|audio|image|text|video)/[\w.+-]+")
_METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
}


def mime_bundle(value: object) -> Json:
    data: Json
    metadata: Json = {}
    if isinstance(value, str):
        data = {"text/plain": value}
    elif isinstance(value, Mapping) and value and all(_MIME_TYPE.fullmatch(str(key)) for key in value):
        data = dict(value)
    else:
        data, metadata = _by_its_methods(value)
    encoded = {kind: base64.b64encode(part).decode() for kind, part in data.items() if type(part) is bytes}
    return {"data": data | encoded, "metadata": metadata}


def _by_its_methods(value: object) -> tuple[Json, Json]:
    """Each method may give its data alone, or with metadata. A class is not shown by its own methods."""
    data: Json = {"text/plain": repr(value)}
    metadata: Json = {}
    for name, kind in _METHODS.items():
        if (method := getattr(type(value), name, None)) and (part := method(value)) is not None:
            data[kind], about = part if type(part) is tuple else (part, None)
            metadata |= {kind: about} if about else {}
    if (method := getattr(type(value), "_repr_mimebundle_", None)) and (
        parts := method(value, include=None, exclude=None)
    ):
        more, about = parts if type(parts) is tuple else (parts, {})
        data |= more
        metadata |= about or {}
    return data, metadata
