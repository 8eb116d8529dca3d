"""An output as a person would see it: its text, and its image at a size that a model can take."""

import base64
import io
import json
import re
from contextlib import suppress

from mcp.server.mcpserver import Image

from ganymede.extensions.mcp.html_text import visible_text
from ganymede.notebooks.outputs import WIDGET_VIEW
from ganymede.protocol.jsontext import Json

IMAGE_BYTES = 375_000
IMAGE_SIDE = 1568

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_INLINE_DATA = re.compile(r"data:[\w/+.-]{1,100};base64,[\w+/=]+")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def output_text(cell: Json) -> str:
    return _COLOUR_CODES.sub("", "".join(map(_text_of, cell.get("outputs") or ())))


def images_in(cells: list[Json]) -> list[tuple[str, object]]:
    """Each one's type, and its data as the notebook has it."""
    bundles = (output.get("data", {}) for cell in cells for output in cell.get("outputs") or ())
    return [(kind, data[kind]) for data in bundles if (kind := _image_type(data))]


def bounded_image(kind: str, encoded: object) -> Image | str:
    """Or words that say why there is none."""
    from PIL import Image as Pillow

    data = b""
    with suppress(Exception):  # Decoders raise whatever they trip over.
        data = base64.b64decode(str(encoded))
        picture: Pillow.Image = Pillow.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"])
        if len(data) <= IMAGE_BYTES and max(picture.size) <= IMAGE_SIDE:
            picture.load()
            return Image(data=data, format=str(picture.format).lower())
        if picture.mode.startswith("I"):  # 16 bits of grey, which a conversion would clip.
            picture = picture.convert("I").point(lambda level: level / 257)
        side, picture = IMAGE_SIDE, picture.convert("RGBA")
        while True:
            picture.thumbnail((side, side))
            flat = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture)
            flat.convert("RGB").save(smaller := io.BytesIO(), "JPEG", quality=85)
            if smaller.tell() <= IMAGE_BYTES:
                return Image(data=smaller.getvalue(), format="jpeg")
            side = max(picture.size) * 2 // 3
    return f"[An {kind} of {len(data)} bytes is left out: it is damaged or too large. Draw it smaller.]"


def _image_type(data: Json) -> str | None:
    return next((kind for kind in _IMAGE_TYPES if kind in data), None)


def _text_of(output: Json) -> str:
    if output["output_type"] == "stream":
        return str(output["text"])
    if output["output_type"] == "error":
        lines = output.get("traceback") or [f"{output.get('ename')}: {output.get('evalue')}"]
        return "\n".join(map(str, lines)) + "\n"
    return _text_of_bundle(output.get("data", {})) + "\n"


def _text_of_bundle(data: Json) -> str:
    plain, markup = str(data.get("text/plain", "")), str(data.get("text/html", ""))
    image = f"[{kind}]" if (kind := _image_type(data)) else ""
    if WIDGET_VIEW in data:
        return f"[A widget, first shown as {plain}. Its later values, output and errors are not shown.]"
    if "<table" in markup and plain.count("\n") > 1 and not plain.startswith("<"):
        return plain  # The same table, lined up.
    if seen := _INLINE_DATA.sub("data:...", str(data.get("text/markdown") or visible_text(markup))):
        return f"{image} {seen}".lstrip()
    if "image/svg+xml" in data and not image:
        return "[An SVG image. To see it, draw it as PNG.] " + visible_text(str(data["image/svg+xml"]))
    if image or (plain and not plain.startswith("<")):
        return image or plain
    if "text/latex" in data:
        return str(data["text/latex"])
    rest = {kind: value for kind, value in data.items() if kind.endswith("json")}
    return (
        json.dumps(rest.get("application/json", rest), ensure_ascii=False) if rest else plain or str([*data])
    )
