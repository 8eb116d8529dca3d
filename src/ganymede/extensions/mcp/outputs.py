"""An output as a person would see it: its text, and its image at a size that a model can take."""

import base64
import io
import json
import re
from contextlib import suppress
from html.parser import HTMLParser

from mcp.server.mcpserver import Image

from ganymede.protocol.jsontext import Json

IMAGE_BYTES = 375_000
IMAGE_SIDE = 1568
HTML_READ = 8 * 2**20

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_UNSEEN = ("script", "style", "template", "noscript", "title", "metadata")
_LINES = re.compile(r"p|div|br|hr|h\d|li|d[td]|tr|table|pre|caption|summary|section|blockquote|text|option")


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
        if len(data) > IMAGE_BYTES or max(picture.size) > IMAGE_SIDE:
            side, picture = IMAGE_SIDE, picture.convert("RGBA")
            while True:
                picture.thumbnail((side, side))
                flat = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture)
                flat.convert("RGB").save(smaller := io.BytesIO(), "JPEG", quality=85)
                if smaller.tell() <= IMAGE_BYTES:
                    return Image(data=smaller.getvalue(), format="jpeg")
                side = max(picture.size) * 2 // 3
    if 0 < len(data) <= IMAGE_BYTES:
        return Image(data=data, format=kind.removeprefix("image/"))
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
    if "<table" in markup and plain.count("\n") > 1 and not plain.startswith("<"):
        return plain  # The same table, lined up.
    if seen := str(data.get("text/markdown") or _visible_text(markup)):
        return f"{image} {seen}".lstrip()
    if "image/svg+xml" in data and not image:
        return "[An SVG image. To see it, draw it as PNG.] " + _visible_text(str(data["image/svg+xml"]))
    if image or (plain and not plain.startswith("<")):
        return image or plain
    if "text/latex" in data:
        return str(data["text/latex"])
    rest = {kind: value for kind, value in data.items() if kind.endswith("json")}
    return (
        json.dumps(rest.get("application/json", rest), ensure_ascii=False) if rest else plain or str([*data])
    )


def _visible_text(markup: str) -> str:
    reader = _HtmlText()
    with suppress(AssertionError):  # What the parser raises for a broken declaration.
        reader.feed(markup[:HTML_READ])
        reader.close()
    lines = (line.rstrip(" |") for line in "".join(reader.pieces).split("\n"))
    return "\n".join(filter(None, lines)) + ("\n[The rest is cut.]" if len(markup) > HTML_READ else "")


class _HtmlText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces = ["\n"]
        self._unseen: str | None = None
        self._is_preformatted = False
        self._link = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        self._unseen = self._unseen or (tag if tag in _UNSEEN else None)
        self._is_preformatted |= tag == "pre"
        if _LINES.fullmatch(tag):
            self.pieces.append("\n")
        elif tag in ("img", "iframe", "video", "audio", "canvas"):
            self.handle_data(f"[{tag} {named.get('alt') or ''}".rstrip() + "]")
        elif tag == "a" and (address := named.get("href") or "").startswith("http"):
            self._link = address

    def handle_endtag(self, tag: str) -> None:
        self._unseen = None if tag == self._unseen else self._unseen
        self._is_preformatted &= tag != "pre"
        if _LINES.fullmatch(tag):
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" | ")
        elif tag == "a" and self._link:
            self.pieces.append(f" <{self._link}>")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._is_preformatted:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.pieces[-1].endswith(("\n", " ")) else data
        if data and not self._unseen:
            self.pieces.append(data)
