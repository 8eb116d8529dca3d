"""Turns a kernel's outputs into edits of the cells that they belong to."""

from contextlib import suppress

from attrs import Factory, define

from ganymede.actors.execution.notebook import Notebook
from ganymede.errors import Refusal
from ganymede.notebooks.edits import (
    CELLS_REMEMBERED,
    AddOutput,
    Begin,
    Edit,
    LinkDisplays,
    Mark,
    SetCount,
    UpdateDisplay,
)
from ganymede.notebooks.outputs import display_id_of, has_script
from ganymede.notebooks.results import has_result
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import FLOOD_NOTICE, Message

CELL_OUTPUT_LIMIT = 128 * 2**20


@define(eq=False)
class Target:
    """One execution of one cell. It takes output until the cell runs again, since threads print late."""

    request_id: str
    notebook: Notebook
    cell_id: str
    has_begun: bool = False
    has_gap: bool = False
    """Some of its output has been dropped."""
    is_flooded: bool = False
    size: int = 0
    results_size: int = 0
    displays: dict[str, None] = Factory(dict)

    @property
    def key(self) -> tuple[object, str]:
        return self.notebook.key, self.cell_id


class OutputWriter:
    """Edits gather until `flush`, so that a batch of messages is one update to a room."""

    def __init__(self) -> None:
        self.by_request: dict[str, Target] = {}
        self._by_cell: dict[object, Target] = {}
        self._by_display: dict[str, dict[Target, None]] = {}
        self._edits: dict[object, tuple[Notebook, list[list[Edit]]]] = {}
        self._open_stream: tuple[Target, Json, list[str]] | None = None

    def begin(self, target: Target) -> None:
        if target.has_begun:
            return
        target.has_begun = True
        if earlier := self._by_cell.get(target.key):
            self.forget(earlier)
        self._by_cell[target.key] = self.by_request[target.request_id] = target
        if len(self.by_request) > CELLS_REMEMBERED:
            self.forget(next(iter(self.by_request.values())))
        self.edit(target.notebook, Begin(target.cell_id))

    def forget(self, target: Target) -> None:
        self.by_request.pop(target.request_id, None)
        if self._by_cell.get(target.key) is target:
            del self._by_cell[target.key]
        for display_id in target.displays:
            del self._by_display[display_id][target]
            if not self._by_display[display_id]:
                del self._by_display[display_id]
        target.displays.clear()

    def forget_displays(self) -> None:
        """They belong to a run that has ended."""
        for target in {target for targets in self._by_display.values() for target in targets}:
            target.displays.clear()
        self._by_display.clear()

    def take_over(self, scratch: Target, notebook: Notebook, outputs: list[Json], count: int | None) -> None:
        """Puts what an execution has shown in its cell of `notebook`, where its late output then goes too."""
        target = Target(scratch.request_id, notebook, scratch.cell_id, size=scratch.size)
        self.edit(notebook, Mark(target.cell_id, True))
        self.begin(target)
        for output in outputs:
            self.edit(notebook, AddOutput(target.cell_id, output["output_type"], output))
        if count is not None:
            self.edit(notebook, SetCount(target.cell_id, count))

    def link_displays(self, notebook: Notebook, link: LinkDisplays) -> None:
        """Updates to these displays go to the cell's saved outputs from now on."""
        new = Target("", notebook, link.cell_id, has_begun=True)
        target = self._by_cell.setdefault(new.key, new)
        for display_id in link.displays:
            target.displays[display_id] = self._by_display.setdefault(display_id, {})[target] = None
        self.edit(notebook, link)

    def edit(self, notebook: Notebook, edit: Edit) -> None:
        self._close_stream()
        updates = self._edits.setdefault(notebook.key, (notebook, [[]]))[1]
        updates[-1].append(edit)
        if isinstance(edit, AddOutput | UpdateDisplay) and has_script(edit.content):
            updates.append([])

    def add(self, target: Target, msg_type: str, content: Json, size: int) -> None:
        was_full = target.size > CELL_OUTPUT_LIMIT
        target.size += size
        if msg_type == "clear_output":
            target.size = target.results_size = 0
        if has_result(content):
            # To drop one in silence would leave an earlier value standing.
            target.size -= size
            target.results_size += size
            if target.results_size > CELL_OUTPUT_LIMIT:
                if target.results_size - size > CELL_OUTPUT_LIMIT:
                    return
                said = f"This cell's results are over {CELL_OUTPUT_LIMIT >> 20} MiB. Write them to a file."
                msg_type, content = "error", {"ename": "ResultsTooLarge", "evalue": said, "traceback": [said]}
        elif target.size > CELL_OUTPUT_LIMIT and msg_type != "error":
            if was_full:
                return
            target.has_gap = True
            notice = (
                f"\n[The rest of this cell's output is dropped: it is over {CELL_OUTPUT_LIMIT >> 20} MiB.]\n"
            )
            msg_type, content = "stream", {"name": "stderr", "text": notice}
        if msg_type == "stream" and isinstance(content.get("text"), str):
            self._print(target, content)
            return
        if display_id := display_id_of(content):
            self.update_display(content)
            target.displays[display_id] = self._by_display.setdefault(display_id, {})[target] = None
        self.edit(target.notebook, AddOutput(target.cell_id, msg_type, content))

    def add_gap_notice(self, target: Target, notice: Message) -> None:
        """A flood could bring thousands, so only its first is shown."""
        is_flood, text = notice.metadata == FLOOD_NOTICE, str(notice.read_content().get("text"))
        if not (is_flood and target.is_flooded):
            text += "[More may be missing from here on.]\n" if is_flood else ""
            self._print(target, {"name": "stderr", "text": text})
        target.has_gap = True
        target.is_flooded |= is_flood

    def update_display(self, content: Json) -> None:
        display_id = display_id_of(content) or ""
        for target in self._by_display.get(display_id, ()):
            self.edit(target.notebook, UpdateDisplay(target.cell_id, display_id, content))

    async def flush(self) -> None:
        self._close_stream()
        gathered, self._edits = self._edits, {}
        for notebook, updates in gathered.values():
            with suppress(Refusal):
                for edits in filter(None, updates):
                    await notebook.apply(edits)

    def _print(self, target: Target, content: Json) -> None:
        stream = self._open_stream
        if not stream or stream[0] is not target or stream[1].get("name") != content.get("name"):
            self._close_stream()
            stream = self._open_stream = target, content, []
        stream[2].append(content["text"])

    def _close_stream(self) -> None:
        if self._open_stream:
            (target, content, pieces), self._open_stream = self._open_stream, None
            self.edit(
                target.notebook, AddOutput(target.cell_id, "stream", content | {"text": "".join(pieces)})
            )
