"""HTML as the text that a person would see in it."""

import re
from contextlib import suppress
from html.parser import HTMLParser

CHARACTERS_READ = 8 * 2**20
WIDEST_SPAN = 100

_UNSEEN = ("script", "style", "template", "noscript", "title", "metadata")
_NEVER_CLOSED = ("br", "hr", "img", "input", "link", "meta", "col", "source")
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_LINES = re.compile(r"p|div|br|hr|h\d|li|d[td]|tr|table|pre|caption|summary|section|blockquote|text|option")
_MARKS = {"sup": ("^(", ")"), "sub": ("_(", ")"), **dict.fromkeys(("del", "s", "strike"), ("~~", "~~"))}


def visible_text(markup: str) -> str:
    reader = _Reader()
    with suppress(AssertionError):  # What the parser raises for a broken declaration.
        reader.feed(markup[:CHARACTERS_READ])
        reader.close()
    lines = (line.rstrip(" |") for line in "".join(reader.pieces).split("\n"))
    return "\n".join(filter(None, lines)) + ("\n[The rest is cut.]" if len(markup) > CHARACTERS_READ else "")


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces = ["\n"]
        self._unseen: list[str] = []
        """The hidden element that is open, once for each of its kind that is open inside it too."""
        self._is_preformatted = False
        self._link = ""
        self._lists: list[int | None] = []
        self._row = self._column = 0
        self._width = 1
        self._spanned: dict[int, int] = {}
        """The last row in which each column is taken by a cell from above."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = {name: value or "" for name, value in attrs}
        is_hidden = tag in _UNSEEN or "hidden" in named or _HIDING_STYLE.search(named.get("style", ""))
        if self._unseen or is_hidden:
            if tag not in _NEVER_CLOSED and tag in (self._unseen[:1] or [tag]):
                self._unseen.append(tag)
            return
        self._is_preformatted |= tag == "pre"
        if _LINES.fullmatch(tag):
            self.pieces.append("\n")
        match tag:
            case "img" | "iframe" | "video" | "audio" | "canvas":
                self.handle_data(f"[{tag} {named.get('alt') or _address(named.get('src'))}".rstrip() + "]")
            case "a":
                self._link = _address(named.get("href"))
            case "ol" | "ul":
                self._lists.append(0 if tag == "ol" else None)
            case "li" if self._lists and (number := self._lists[-1]) is not None:
                self._lists[-1] = number + 1
                self.pieces.append(f"{number + 1}. ")
            case "table":
                self._spanned = {}
            case "tr":
                self._row, self._column = self._row + 1, 0
            case "td" | "th":
                self._begin_cell(_span(named.get("rowspan")), min(_span(named.get("colspan")), WIDEST_SPAN))
            case _ if tag in _MARKS:
                self.pieces.append(_MARKS[tag][0])

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag == self._unseen[-1]:
                self._unseen.pop()
            return
        self._is_preformatted &= tag != "pre"
        if _LINES.fullmatch(tag):
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" | " * self._width)
        elif tag in ("ol", "ul"):
            del self._lists[-1:]
        elif tag in _MARKS:
            self.pieces.append(_MARKS[tag][1])
        elif tag == "a" and self._link:
            self.pieces.append(f" <{self._link}>")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._is_preformatted:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.pieces[-1].endswith(("\n", " ")) else data
        if data and not self._unseen:
            self.pieces.append(data)

    def _begin_cell(self, height: int, width: int) -> None:
        while self._spanned.get(self._column, -1) >= self._row:
            self.pieces.append(" | ")
            self._column += 1
        self._spanned |= dict.fromkeys(range(self._column, self._column + width), self._row + height - 1)
        self._column, self._width = self._column + width, width


def _span(text: str | None) -> int:
    return max(int(text), 1) if text and re.fullmatch(r"[0-9]{1,9}", text) else 1


def _address(text: str | None) -> str:
    return "" if not text or text.startswith(("data:", "#")) else text
