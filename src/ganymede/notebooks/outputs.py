"""How a kernel's messages become a cell's outputs: JupyterLab's rules."""

import re
from collections.abc import Mapping, Sequence

from ganymede.notebooks.cells import OutputList
from ganymede.notebooks.ipynb import RICH_OUTPUTS
from ganymede.protocol.jsontext import Json

OUTPUT_TYPES = frozenset({"stream", "display_data", "execute_result", "error", "clear_output"})

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

_SCRIPT = re.compile("<script", re.IGNORECASE)
_CURSOR_MOVES = re.compile("([\r\b\n])")


def output_from(msg_type: str, content: Json) -> Json:
    """A valid output, whatever the kernel left out."""

    def part(key: str, default: object) -> object:
        return content[key] if type(content.get(key)) is type(default) else default

    if msg_type == "stream":
        return {"output_type": msg_type, "name": part("name", "stdout"), "text": part("text", "")}
    if msg_type == "error":
        lines = content["traceback"] if isinstance(content.get("traceback"), list) else []
        described = {"ename": part("ename", ""), "evalue": part("evalue", "")}
        return {"output_type": msg_type, **described, "traceback": [str(line) for line in lines]}
    output = {"output_type": msg_type, "data": part("data", {}), "metadata": part("metadata", {})}
    if msg_type == "execute_result":
        count = content.get("execution_count")
        output["execution_count"] = count if type(count) is int else None
    return output


def display_id_of(content: Json) -> str | None:
    transient = content.get("transient")
    display_id = transient.get("display_id") if isinstance(transient, dict) else None
    return display_id if isinstance(display_id, str) else None


def has_script(content: Json) -> bool:
    """A page runs it only if it is shown it, so it must not be sent together with what takes it away."""
    data = content["data"] if isinstance(content.get("data"), dict) else {}
    return any("javascript" in kind for kind in data) or bool(_SCRIPT.search(str(data.get("text/html", ""))))


class OutputArea:
    """What must be remembered between one cell's messages. The outputs themselves are passed in."""

    def __init__(self) -> None:
        self._expected = 0
        self._clears_next = False
        self._displays: dict[str, list[int]] = {}
        self._stream: _Stream | None = None

    def add(self, outputs: OutputList, msg_type: str, content: Json) -> None:
        self._notice_other_edits(outputs)
        if msg_type == "clear_output" and content.get("wait"):
            self._clears_next = True
            return
        if msg_type == "clear_output" or self._clears_next:
            outputs.replace_from(0, [])
            self._clears_next, self._expected, self._displays, self._stream = False, 0, {}, None
        if msg_type == "stream":
            self._print(outputs, output_from(msg_type, content))
        elif msg_type != "clear_output":
            if display_id := display_id_of(content):
                self._displays.setdefault(display_id, []).append(self._expected)
            self._stream = None
            self._append(outputs, output_from(msg_type, content))

    @property
    def displays(self) -> Mapping[str, Sequence[int]]:
        """Where the outputs with each display id are."""
        return self._displays

    def link_displays(self, outputs: OutputList, displays: Mapping[str, Sequence[int]], length: int) -> None:
        """Gives saved outputs the ids that the same outputs had in a replay, if they are laid out alike."""
        self._notice_other_edits(outputs)
        found = outputs.read()
        positions = [position for its_positions in displays.values() for position in its_positions]
        if len(found) == length and all(found[p].get("output_type") in RICH_OUTPUTS for p in positions):
            self._displays = {display_id: list(places) for display_id, places in displays.items()}

    def update_display(self, outputs: OutputList, display_id: str, content: Json) -> None:
        self._notice_other_edits(outputs)
        update = output_from("display_data", content)
        for position in self._displays.get(display_id, ()):
            outputs.update(position, {key: update[key] for key in ("data", "metadata")})

    def _notice_other_edits(self, outputs: OutputList) -> None:
        """A client, a revert or an edit on disk may have put anything in the place of what was written."""
        is_disturbed = outputs.take_disturbance()
        if len(outputs) != self._expected:
            self._expected, self._displays, self._stream = len(outputs), {}, None
        elif is_disturbed and (self._displays or self._stream):
            found = outputs.read()
            self._displays = {
                display_id: positions
                for display_id, positions in self._displays.items()
                if all(found[position].get("output_type") in RICH_OUTPUTS for position in positions)
            }
            if self._stream and not self._stream.is_end_of(found[-1]):
                self._stream = None

    def _append(self, outputs: OutputList, output: Json) -> None:
        outputs.replace_from(self._expected, [output])
        self._expected += 1

    def _print(self, outputs: OutputList, stream: Json) -> None:
        if self._stream and self._stream.name == stream["name"]:
            outputs.rewrite_stream_end(*self._stream.write(stream["text"]))
        else:
            self._stream = _Stream(stream["name"])
            self._append(outputs, stream | {"text": self._stream.write(stream["text"])[1]})


class _Stream:
    """A terminal's last line: a carriage return goes to its start, and a backspace rubs out."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._line: list[str] = []
        """In pieces."""
        self._after_cursor = 0

    def is_end_of(self, output: Json) -> bool:
        is_same_stream = (output.get("output_type"), output.get("name")) == ("stream", self.name)
        return is_same_stream and str(output.get("text")).endswith("".join(self._line))

    def write(self, text: str) -> tuple[str, str]:
        """The end of the stream that is to be replaced, and what replaces it."""
        if not self._after_cursor and "\r" not in text and "\b" not in text:
            if "\n" in text:
                self._line = []
            self._line.append(text[text.rfind("\n") + 1 :])
            return "", text
        old_end = "".join(self._line)
        line, finished = list(old_end), []
        cursor = len(line) - self._after_cursor
        for piece in _CURSOR_MOVES.split(text):
            if piece == "\n":
                finished.append("".join(line) + "\n")
                line, cursor = [], 0
            elif piece == "\r":
                cursor = 0
            elif piece == "\b":
                del line[max(cursor - 1, 0) : cursor]
                cursor = max(cursor - 1, 0)
            else:
                line[cursor : cursor + len(piece)] = piece
                cursor += len(piece)
        self._line, self._after_cursor = line, len(line) - cursor
        return old_end, "".join(finished + line)
