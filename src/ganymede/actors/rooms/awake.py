"""A room while it holds its document: when it stores, when it saves, and what it tells its clients."""

import logging
from enum import Enum, auto
from functools import partial
from typing import assert_never

import trio
from attrs import define, evolve

from ganymede.actors.rooms import cell_requests
from ganymede.actors.rooms import file_sync as f
from ganymede.actors.rooms import handle as h
from ganymede.actors.rooms.peers import Peers
from ganymede.actors.rooms.state import RoomState
from ganymede.actors.runtime.alarms import Alarms
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.spawn import answer_later
from ganymede.errors import Conflict, Fault, NoSpace, NotFound, Refusal
from ganymede.notebooks.edits import EditApplier
from ganymede.storage.access import LogGone
from ganymede.storage.disk import Stamp
from ganymede.storage.file_ids import identities_of
from ganymede.storage.records import FileRef
from ganymede.storage.room_file import Sight
from ganymede.storage.storage import Threads

logger = logging.getLogger(__name__)

STORE_AFTER_SECS = 1 / 32
SAVE_AFTER_SECS = 0.75
LONGEST_WAIT_SECS = 30.0
WAIT_PER_SAVE_SECOND = 5
SAVED_BYTES_PER_SEC = 2 * 2**20
"""A room whose saves are slow or large waits longer between them. The store has its edits meanwhile."""
COPIES_SHOWN = 20
COPIES_OWED_LIMIT = 32

AwakeMail = (
    h.AboutPeers
    | h.AboutCells
    | h.Sync
    | h.Flush
    | h.Secure
    | h.ReadAsFile
    | f.Looked
    | f.CopyKept
    | f.TakeSaveable
    | f.AboutToSave
    | f.AwaitStore
    | f.Saved
    | f.SyncEnded
    | f.Stored
)

_StoreWaiter = f.AboutToSave | f.AwaitStore | h.Secure


class Alarm(Enum):
    STORE = auto()
    SAVE = auto()
    SLEEP = auto()


@define
class Lasting:
    """What a room remembers while it sleeps."""

    file: FileRef
    applier: EditApplier
    copies: list[str]
    """Conflict copies that no client has yet been there to hear of."""


class AwakeRoom:
    def __init__(
        self,
        lasting: Lasting,
        opened: f.Opened,
        tasks: f.FileTasks,
        nursery: trio.Nursery,
        alarms: Alarms[Alarm],
        threads: Threads,
        news: Broadcast[h.RoomNews],
        has_cells: bool,
    ) -> None:
        self.state: RoomState = opened.state
        self.stamp: Stamp | None = None
        self.unreadable: Refusal | None = None
        self._lasting = lasting
        self._tasks = tasks
        self._nursery = nursery
        self._alarms = alarms
        self._threads = threads
        self._news = news
        self._has_cells = has_cells
        self._peers = Peers(self.state, threads)
        self._copies = list(lasting.copies)
        self.problem = opened.sight.problem
        self._file_wins = False
        self.is_leaving = False
        self._syncing: list[h.Sync | h.Flush] | None = None
        self._to_sync: list[h.Sync | h.Flush] = []
        """All but two have a sender that waits, which bounds how many there are."""
        self._store_after = self._retry_after = 0.0
        self._storing: list[_StoreWaiter] | None = None
        self._to_store: list[_StoreWaiter] = []
        self._has_store_failed = self._has_stored_in_vain = False
        """The second, since the room began to leave and its last save ended."""
        if self.state.log.begun and not opened.is_other_document:
            with self.state.document.editing() as cells:
                lasting.applier.explain_cut_off(cells, self.state.log.begun)
        self._note_sight(opened.sight, opened.is_other_document)
        self._save_after = SAVE_AFTER_SECS
        self.show()
        if self.state.is_unsaved:
            self._save_soon()

    # For the actor

    async def on_mail(self, mail: AwakeMail) -> None:
        match mail:
            case h.Join() | h.Leave() | h.Hear():
                await self._on_peer(mail)
            case h.ApplyEdits() | h.ReadCells() | h.ListRunning() | h.AddCell() | h.ChangeCell():
                cell_requests.answer(mail, self.state.document, self._lasting.applier)
            case h.Flush() if not self.state.is_unsaved:
                mail.answer.give(None)
            case h.Nudge() if self._to_sync:
                pass
            case h.Sync() | h.Flush():
                self._to_sync.append(mail)
            case h.ReadAsFile():
                answer_later(
                    self._nursery, mail.answer, partial(self._tasks.serialize, self.state.saveable().content)
                )
            case f.Looked():
                await self._on_looked(mail)
            case f.CopyKept():
                self._on_copy_kept(mail)
            case f.TakeSaveable():
                self._alarms.clear(Alarm.SAVE)
                mail.answer.give((saveable := self.state.saveable(), self.state.differs(saveable)))
            case f.AboutToSave():
                self._on_about_to_save(mail)
            case f.AwaitStore() if self.is_stored or not self.state.is_unsaved:
                mail.answer.give(True)
            case h.Secure() if self.state.log.has_stored_all_updates:
                mail.answer.give(True)
            case f.AwaitStore() | h.Secure():
                self._to_store.append(mail)
            case f.Saved():
                self._on_saved(mail)
            case f.SyncEnded():
                await self._on_sync_ended(mail)
            case f.Stored():
                self._on_stored(mail)
            case _:
                assert_never(mail)

    async def on_alarm(self, alarm: Alarm) -> None:
        if alarm is Alarm.SAVE:
            self._save_soon()
        elif self._storing is None:
            await self._store()

    async def end_turn(self) -> None:
        """Sends on what the turn changed, and starts or schedules whatever that calls for."""
        self.state.log.begun = tuple(self._lasting.applier.begun)
        if self._is_stuck:
            self._peers.end_all()
        await self._peers.send_updates()
        if self._syncing is None and self._to_sync:
            self._sync()
        elif self._syncing is None and self.state.is_unsaved:
            self._alarms.set_within(Alarm.SAVE, self._wait_to_save)
        if self._storing is None and (self._to_store or not self.is_stored):
            if self._to_store or (self.is_leaving and self._syncing is None and not self._has_stored_in_vain):
                await self._store()
            else:
                self._alarms.set_within(
                    Alarm.STORE, self._store_after if self.state.log.has_news else self._retry_after
                )

    def show(self) -> None:
        problem = self.problem and str(self.problem)
        self.state.show(
            {"path": self._lasting.file.path, "save_error": problem, "conflict_copies": self._copies}
        )

    def note_overwrite(self) -> None:
        self._file_wins, self.state.version = True, None

    def begin_leaving(self) -> None:
        self._peers.end_all()
        self.is_leaving, self._has_stored_in_vain = True, False
        if self.state.is_unsaved:
            self._save_soon()

    def stay(self) -> None:
        self.is_leaving = False

    def abandon(self, refusal: Refusal) -> None:
        self._peers.end_all()
        self._lasting.applier.drop_copies()
        for mail in (*(self._syncing or ()), *self._to_sync, *(self._storing or ()), *self._to_store):
            mail.answer.refuse(refusal)

    @property
    def is_stored(self) -> bool:
        return self.state.log.is_stored(self._lasting.file, self.state.is_unsaved)

    @property
    def has_done_all_it_can(self) -> bool:
        is_quiet = self._syncing is None and self._storing is None and not self._to_sync
        return self.is_leaving and is_quiet and (self.is_stored or self._has_stored_in_vain)

    @property
    def may_sleep(self) -> bool:
        """Not while it is all that has an edit, nor while a save may yet succeed with nobody's help."""
        is_hopeless = self.problem and not isinstance(self.problem, NoSpace | Fault | Conflict)
        return not self.state.is_unsaved or bool(is_hopeless and self.is_stored)

    # Clients

    async def _on_peer(self, mail: h.AboutPeers) -> None:
        if isinstance(mail, h.Leave):
            self._peers.leave(mail.peer)
            if not self._peers and self.state.is_unsaved:
                self._save_soon()
            return
        if isinstance(mail, h.Join):
            if self._is_stuck:
                raise NoSpace(str(self.problem))
            self._peers.join(mail.peer)
            self._lasting.copies.clear()
        else:
            may_have_marked = await self._peers.hear(mail.peer, mail.said)
            if changes := self._peers.take_changes():
                with self.state.document.editing() as cells:
                    self._lasting.applier.follow_client(cells, changes)
            if may_have_marked:
                self._restore_marks()
                self.show()
        mail.answer.give(None)

    @property
    def _is_stuck(self) -> bool:
        """A conflict copy can be neither written nor stored. The clients' own copies may be all there is."""
        if self.problem and len(self.state.owed) >= COPIES_OWED_LIMIT:
            return True
        return bool(self.problem and self._has_store_failed and not self.state.log.has_stored_owed)

    def _restore_marks(self) -> None:
        if self._has_cells:
            self.state.collect()
            with self.state.document.editing() as cells:
                self._lasting.applier.restore_marks(cells)
            self.state.collect(is_edit=False)

    # The file

    @property
    def _wait_to_save(self) -> float:
        for_its_size = self.stamp.size / SAVED_BYTES_PER_SEC if self.stamp else 0
        return min(max(self._save_after, 0 if self._has_store_failed else for_its_size), LONGEST_WAIT_SECS)

    def _save_soon(self) -> None:
        if not any(isinstance(mail, h.Sync) and mail.saves for mail in self._to_sync):
            self._to_sync.append(h.Sync(saves=True))

    def _sync(self) -> None:
        self._syncing, self._to_sync = self._to_sync, []
        saves = self.problem is not None or any(isinstance(m, h.Flush) or m.saves for m in self._syncing)
        may_create = any(isinstance(m, h.Sync) and m.may_create for m in self._syncing)
        self._nursery.start_soon(self._tasks.sync, saves, may_create)

    async def _on_looked(self, mail: f.Looked) -> None:
        sight, is_other = mail.sight, False
        if sight.version and sight.content is not None:
            is_other = await self._threads.run(
                self.state.absorb, sight.content, sight.version, self._file_wins
            )
            self._file_wins = False
            self._alarms.set_after(
                Alarm.STORE, 0
            )  # A client that had this and the store did not would be foreign.
        elif sight.version:
            self.state.version = sight.version
        elif self.is_leaving and isinstance(sight.problem, NotFound):
            self.state.give_up_on_file()
        self._note_sight(sight, is_other)
        self.show()
        await self._peers.send_updates()
        if not self.state.owed:
            for waiting in self._syncing or ():
                if isinstance(waiting, h.Sync) and not waiting.saves:
                    waiting.answer.give(None)
        mail.answer.give(self.state.owed)

    def _note_sight(self, sight: Sight, is_other_document: bool) -> None:
        self._lasting.file, self.stamp, self.unreadable = sight.file, sight.stamp, sight.problem
        if is_other_document:
            self._lasting.applier.forget()
            self._peers.end_all()  # What they have on its way is for the old one. They come straight back.
        if sight.content is not None or sight.problem:
            self._lasting.applier.drop_copies()  # They must not outdo what the file has brought.
            if self._lasting.applier.begun:
                with self.state.document.editing() as cells:
                    self._lasting.applier.follow_file(cells)
            self._restore_marks()

    def _on_copy_kept(self, mail: f.CopyKept) -> None:
        logger.warning(
            "A version of %s that could not be saved in it is in %s", self._lasting.file.path, mail.path
        )
        self.state.note_kept(mail.content)
        self._copies = [*self._copies, mail.path][-COPIES_SHOWN:]
        if not self._peers:
            self._lasting.copies = list(self._copies)
        self.show()
        self._publish(self.problem, mail.path)

    def _publish(self, problem: Refusal | None, copy: str | None) -> None:
        self._news.publish(h.RoomNews(self._lasting.file.path, str(problem) if problem else None, copy))

    def _on_about_to_save(self, mail: f.AboutToSave) -> None:
        file = self._lasting.file
        self._lasting.file = evolve(file, identities=(*file.identities[:1], mail.version.stamp.identity))
        self.state.note_saving(mail.saveable, mail.version.digest)
        self._to_store.append(mail)

    def _on_saved(self, mail: f.Saved) -> None:
        self.state.note_saved(mail.saveable, mail.version)
        if mail.version:
            self.stamp, self.unreadable = mail.version.stamp, None
            self._lasting.file = evolve(self._lasting.file, identities=identities_of(self.stamp))
        mail.answer.give(None)

    async def _on_sync_ended(self, mail: f.SyncEnded) -> None:
        problem, waiting, self._syncing = mail.problem, self._syncing or [], None
        if str(problem) != str(self.problem):
            self._publish(problem, None)
            if problem:
                logger.warning("The room of %s is not being saved. %s", self._lasting.file.path, problem)
        wait = 2 * self._save_after if problem else WAIT_PER_SAVE_SECOND * mail.seconds
        self.problem, self._save_after = problem, min(max(wait, SAVE_AFTER_SECS), LONGEST_WAIT_SECS)
        self._has_stored_in_vain = False
        self.show()
        await self._peers.send_updates()
        for waiter in waiting:
            waiter.answer.refuse(problem) if problem else waiter.answer.give(None)

    # The store

    async def _store(self) -> None:
        self._alarms.clear(Alarm.STORE)
        if self.state.log.wants_restart:
            await self._threads.run(self.state.compact)
        self._storing, self._to_store = self._to_store, []
        self._nursery.start_soon(self._tasks.store, self.state.batch(self._lasting.file))

    def _on_stored(self, mail: f.Stored) -> None:
        log, waiting, self._storing = self.state.log, self._storing or [], None
        if isinstance(mail.problem, LogGone):
            log.must_restart = True
            self._to_store[:0] = waiting
            return
        self._has_store_failed = mail.problem is not None
        if mail.problem:
            log.must_restart |= any(isinstance(waiter, f.AboutToSave) for waiter in waiting)
            self._has_stored_in_vain = True
            self._store_after = max(WAIT_PER_SAVE_SECOND * mail.seconds, STORE_AFTER_SECS)
            self._retry_after = min(max(2 * self._retry_after, self._store_after), LONGEST_WAIT_SECS)
        else:
            log.note_stored(mail.batch)
            self._store_after = self._retry_after = STORE_AFTER_SECS
        for waiter in waiting:
            if isinstance(waiter, f.AboutToSave):
                waiter.answer.give(log.stored_ids if mail.problem else ())
            else:
                waiter.answer.give(not mail.problem)
