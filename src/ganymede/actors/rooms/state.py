"""An awake room's document, its base and its log, kept consistent with each other. It does no I/O."""

from collections import deque
from typing import Any

from attrs import evolve, frozen

from ganymede.actors.rooms.log import RoomLog
from ganymede.notebooks import sync
from ganymede.notebooks.document import Document
from ganymede.notebooks.formats import Format
from ganymede.protocol.jsontext import Json
from ganymede.storage.drafts import Version
from ganymede.storage.records import Base, Batch, FileRef, Standing

BASES_REMEMBERED = 4


@frozen
class Saveable:
    """The document at one moment, which a save can work from while editing goes on."""

    content: Any
    base: Any
    edits: int
    generation: int
    entry: int


class RoomState:
    def __init__(self, document: Document, form: Format, log: RoomLog, *, is_new: bool) -> None:
        self.document = document
        self.log = log
        self.base: Any = None
        self.saving: Any = None
        """The content of `log.standing.saving`."""
        self.version: Version | None = None
        """Of the file, if the base is known to be what that holds."""
        self._form = form
        self._is_new = is_new
        self._is_rough = not is_new
        """It came out of Yjs, and has yet to get back from the file the values that Yjs cannot hold."""
        self._edits = 0
        self._saved_edits = 0 if is_new else -1
        self._outgoing: list[bytes] = []
        self._earlier_bases = deque[tuple[str, Any]](maxlen=BASES_REMEMBERED)
        """By digest, for a client that was away while another program changed the file."""
        self._stray: tuple[Any, str] | None = None

    @property
    def is_unsaved(self) -> bool:
        return self._edits != self._saved_edits or bool(self.owed)

    @property
    def owed(self) -> tuple[Any, ...]:
        return self.log.standing.owed

    # Changes to the document

    def collect(self, *, is_edit: bool = True) -> None:
        if updates := self.document.take_updates():
            self.log.add(updates)
            self._outgoing += updates
            self._edits += is_edit

    def take_outgoing(self) -> list[bytes]:
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def show(self, facts: Json) -> None:
        self.collect()
        base = self.log.standing.base
        cleared = {} if self.is_unsaved else {"dirty": False}
        self.document.show(facts | {"hash": base and base.digest} | cleared)
        self.collect(is_edit=False)

    # Other copies

    def absorb(self, parsed: Any, version: Version, file_wins: bool) -> bool:
        """Merges in what the file now holds. Returns whether that is another document altogether."""
        standing, form = self.log.standing, self._form
        was_saved = standing.saving and standing.saving.digest == version.digest
        known, base = (standing.saving, self.saving) if was_saved else (standing.base, self.base)
        theirs = form.aligned(parsed, base)
        ours = None if self._is_new else self.document.content()
        if self._is_rough:
            base = None if base is None else form.exact(base, theirs)
            ours = form.exact(ours, theirs if base is None else base)
        decision = sync.meet_file(form, base, ours, theirs, file_wins=file_wins)
        self.document.write(decision.content)
        if decision.is_other_document:
            self.document.note_replacement()
            self._earlier_bases.clear()
        elif known and base is not None and known.digest != version.digest:
            self._earlier_bases.append((known.digest, form.exact(base, theirs)))  # It shares unchanged cells.
        self.collect()
        differs = form.differs(decision.content, theirs)
        self.base, self.saving, self.version = theirs, None, version
        self._is_new = self._is_rough = False
        self._saved_edits = -1 if differs else self._edits
        self.log.standing = Standing(
            Base(self.log.cut(), version.digest, theirs if differs else None), None, self.owed
        )
        self.owe(decision.loser)
        return decision.is_other_document

    def base_with(self, digest: object) -> Any:
        """What the file held when it had this digest, if that is known."""
        base = self.log.standing.base
        known = [(base and base.digest, self.base), *self._earlier_bases]
        return next((content for its_digest, content in known if digest and its_digest == digest), None)

    def has_edits(self, content: Any, base: Any) -> bool:
        return base is None or self._form.differs(self._form.exact(content, base), base)

    def is_related_to(self, content: Any) -> bool:
        return self._form.is_related(self.document.content(), content)

    def merged_with_client(self, base: Any, content: Any) -> Any:
        decision = sync.meet_client(self._form, base, self.document.content(), content)
        self.owe(decision.loser)
        return decision.content

    def keep_stray_text(self, text: str) -> None:
        """Keystrokes that come before the last ones have been written out join them."""
        if self._stray and any(owed is self._stray[0] for owed in self.owed):
            self.note_kept(self._stray[0])
            text = self._stray[1] + text
        self._stray = self._form.holding(text), text
        self.owe(self._stray[0])

    def give_up_on_file(self) -> None:
        """The file is gone, so unsaved edits go into a conflict copy, where they can be found."""
        saveable = self.saveable()
        if self._edits != self._saved_edits and self.differs(saveable):
            self.owe(saveable.content)
        self._saved_edits = self._edits

    def note_kept(self, content: Any) -> None:
        self.log.standing = evolve(self.log.standing, owed=tuple(c for c in self.owed if c is not content))

    def owe(self, content: Any) -> None:
        if content is not None:
            self.log.standing = evolve(self.log.standing, owed=(*self.owed, content))

    # Saving

    def saveable(self) -> Saveable:
        content = self.document.content()
        self.collect()
        return Saveable(content, self.base, self._edits, self.log.generation, self.log.cut())

    def differs(self, saveable: Saveable) -> bool:
        return saveable.base is None or self._form.differs(saveable.content, saveable.base)

    def note_saving(self, saveable: Saveable, digest: str) -> None:
        self.saving = saveable.content
        self.log.standing = evolve(self.log.standing, saving=self._base_at(saveable, digest))

    def note_saved(self, saveable: Saveable, version: Version | None) -> None:
        """With no `version`, the file already held it."""
        self.base, self._saved_edits = saveable.content, saveable.edits
        if version:
            self.version, self.saving = version, None
            self.log.standing = Standing(self._base_at(saveable, version.digest), None, self.owed)

    def _base_at(self, saveable: Saveable, digest: str) -> Base:
        return Base(
            saveable.entry, digest, None if saveable.generation == self.log.generation else saveable.content
        )

    # Storing

    def batch(self, file: FileRef) -> Batch:
        return self.log.batch(file, self.is_unsaved)

    def compact(self) -> None:
        now, standing = self.saveable().content, self.log.standing

        def carried(base: Base | None, content: Any) -> Base | None:
            if base is None or content is None:
                return None
            return Base(1, base.digest, content if self._form.differs(now, content) else None)

        bases = carried(standing.base, self.base), carried(standing.saving, self.saving)
        self.log.restart(self.document.whole(), Standing(*bases, standing.owed))
