"""A room's actor. It owns one file's document, and wakes and sleeps as that is wanted.

Asleep, it keeps little more than the file's id. A fault puts it to sleep too, and it wakes from the store.
It waits only for its mailbox, and for threads that compute. Its child tasks wait for the disk.
"""

import logging
from collections import deque
from collections.abc import Callable

import trio
from attrs import Factory, evolve, frozen

from ganymede.actors.claims.handle import Claims
from ganymede.actors.restore.handle import MoveHistories, Restore
from ganymede.actors.rooms import file_sync as f
from ganymede.actors.rooms import handle as h
from ganymede.actors.rooms.awake import Alarm, AwakeRoom, Lasting
from ganymede.actors.rooms.opening import Opener
from ganymede.actors.runtime.alarms import Alarms
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Mailbox, refuse
from ganymede.actors.runtime.memory import note_released
from ganymede.actors.runtime.spawn import STOPPING
from ganymede.errors import Fault, NotFound, Refusal, Unavailable
from ganymede.notebooks.edits import EditApplier
from ganymede.notebooks.formats import Kind
from ganymede.notebooks.paths import is_under, moved
from ganymede.storage.drafts import Version
from ganymede.storage.records import Batch, FileRef
from ganymede.storage.room_file import RoomFile
from ganymede.storage.storage import Storage

logger = logging.getLogger(__name__)

AWAKE_FOR_SECS = 60.0
NEWS_KEPT = 1000

Mail = h.ToRoom | f.AnyReport


@frozen
class Services:
    storage: Storage
    claims: Claims
    restore: Restore
    new_id: Callable[[], str]
    compact_after_bytes: int
    news: Broadcast[h.RoomNews] = Factory(lambda: Broadcast(NEWS_KEPT))


class RoomActor:
    def __init__(self, services: Services, kind: Kind, file: FileRef, unsaved_log: str | None = None) -> None:
        self._services = services
        self._kind = kind
        self._mailbox = Mailbox[Mail]()
        self._alarms = Alarms[Alarm]()
        self._lasting = Lasting(file, EditApplier(), [])
        self._log_id = unsaved_log
        self._is_unsaved = self._must_wake = unsaved_log is not None
        self._unstored: Batch | None = None
        self._holds: set[h.Hold] = set()
        self._awake: AwakeRoom | None = None
        self._tasks: f.FileTasks | None = None
        """Set from the moment that it begins to wake."""
        self._postponed: deque[Mail] = deque()
        """Until it is awake. Each has a sender that waits, which bounds how many there are."""
        self._in_hand: Mail | None = None
        self._closings: list[h.Close] = []
        self.handle = h.Room(self._mailbox, kind, self._snapshot)

    async def live(self) -> None:
        """Returns once closed. After a fault, call `recover` and then this again. Call `end` last."""
        async with trio.open_nursery() as self._nursery:
            if self._must_wake:
                self._wake()
            while not self._has_closed:
                await self._take_turn()
            self._nursery.cancel_scope.cancel()

    def recover(self, fault: Fault) -> None:
        """The document may be half changed, but the log has only whole turns."""
        refuse(self._in_hand, fault)
        self._mailbox.discard(f.Report)
        self._must_wake = self._awake is not None and self._awake.state.is_unsaved
        if self._awake:
            self._unstored = self._awake.state.log.all_unstored(self._lasting.file)
        self._sleep(fault)

    def end(self) -> None:
        was_deleted = any(close.was_deleted for close in self._closings)
        refusal = NotFound(f"{self._lasting.file.path} was deleted.") if was_deleted else STOPPING
        refuse(self._in_hand, refusal)
        self._sleep(refusal)
        for close in self._closings:
            close.answer.give(None)
        self._mailbox.close(refusal)

    async def _take_turn(self) -> None:
        if alarm := self._alarms.pop_due():
            await self._on_alarm(alarm)
        elif self._awake and self._postponed:
            await self._handle(self._postponed.popleft())
        elif mail := await self._mailbox.receive(self._alarms.next_deadline):
            await self._handle(mail)
        if self._awake:
            await self._awake.end_turn()
            self._consider_sleep(self._awake)

    async def _handle(self, mail: Mail) -> None:
        self._in_hand, path = mail, self._lasting.file.path
        try:
            await self._on_mail(mail)
        except Refusal as refusal:
            refuse(mail, refusal)
        self._in_hand = None
        if isinstance(mail, f.Report) and self._lasting.file.path != path:
            await self._services.restore.tell(
                MoveHistories(path, self._lasting.file.path, self._lasting.file.id)
            )

    async def _on_mail(self, mail: Mail) -> None:
        awake = self._awake
        match mail:
            case h.Release():
                self._holds.discard(mail.hold)
            case h.Moved():
                self._on_moved(mail)
            case h.Overwritten():
                if awake:
                    awake.note_overwrite()
                mail.answer.give(None)
            case h.Close():
                self._closings.append(mail)
                if awake:
                    awake.begin_leaving()
                elif self._is_unsaved and not mail.was_deleted:
                    self._wake()  # Its file may have been mended since it gave up.
            case f.Opened():
                self._on_opened(mail)
            case f.NotOpened():
                self._sleep(mail.refusal)
            case h.Hold() | h.Join() if self._closings:
                refuse(mail, STOPPING)
            case _ if not awake:
                self._on_mail_asleep(mail)
            case h.Hold():
                self._holds.add(mail)
                self._note_use(awake)
                mail.answer.give(None)
            case _:
                if isinstance(mail, h.AboutCells):
                    self._note_use(awake)
                await awake.on_mail(mail)

    def _on_mail_asleep(self, mail: Mail) -> None:
        if isinstance(mail, h.Hear):
            raise Unavailable("The room has closed.")
        is_idle_question = isinstance(mail, h.Flush) or (isinstance(mail, h.Sync) and not mail.saves)
        if (
            isinstance(mail, h.Flush | h.Sync)
            and is_idle_question
            and not (self._is_unsaved or self._tasks or self._holds)
        ):
            mail.answer.give(None)
        elif isinstance(mail, h.Secure) and not (self._tasks or self._unstored):
            mail.answer.give(True)
        elif not (isinstance(mail, h.Leave) or (isinstance(mail, h.Nudge) and self._postponed)):
            self._postponed.append(mail)
            self._wake()

    async def _on_alarm(self, alarm: Alarm) -> None:
        assert self._awake
        if alarm is not Alarm.SLEEP:
            await self._awake.on_alarm(alarm)
        elif not self._holds:
            self._awake.begin_leaving()

    def _on_moved(self, mail: h.Moved) -> None:
        file = self._lasting.file
        if is_under(file.path, mail.old):
            self._lasting.file = evolve(file, path=moved(file.path, mail.old, mail.new))
            if self._awake:
                self._awake.show()
        mail.answer.give(None)

    # Waking and sleeping

    def _wake(self) -> None:
        if self._tasks:
            return
        storage, self._must_wake = self._services.storage, False
        file = RoomFile(storage, self._kind)
        self._tasks = f.FileTasks(storage, self._services.claims, file, self._mailbox, self._last_seen)
        opener = Opener(
            storage.store, self._kind, file, self._services.new_id, self._services.compact_after_bytes
        )
        self._nursery.start_soon(self._tasks.open, opener, self._log_id, self._unstored)

    def _on_opened(self, mail: f.Opened) -> None:
        assert self._tasks
        threads, has_cells = self._services.storage.work_threads, self._kind in ("notebook", "plain")
        self._awake = AwakeRoom(
            self._lasting,
            mail,
            self._tasks,
            self._nursery,
            self._alarms,
            threads,
            self._services.news,
            has_cells,
        )
        self._unstored = None
        if self._closings:
            self._awake.begin_leaving()
        mail.answer.give(None)

    def _note_use(self, awake: AwakeRoom) -> None:
        self._alarms.clear(Alarm.SLEEP)
        if not self._closings:
            awake.stay()

    def _consider_sleep(self, awake: AwakeRoom) -> None:
        if awake.has_done_all_it_can and not self._postponed:
            if self._closings and awake.state.is_unsaved and not awake.is_stored:
                logger.warning(
                    "Edits to %s are lost: they could be neither saved nor stored.", self._lasting.file.path
                )
            if self._closings or awake.may_sleep:
                self._sleep(STOPPING)
                return
            awake.stay()
        if not (self._holds or awake.is_leaving):
            self._alarms.set_within(Alarm.SLEEP, AWAKE_FOR_SECS)

    def _sleep(self, refusal: Refusal) -> None:
        """`refusal` goes to whoever still waits."""
        if awake := self._awake:
            awake.abandon(refusal)
            note_released(awake.stamp.size if awake.stamp else 0)
            self._log_id = next(iter(awake.state.log.stored_ids), self._log_id)
            self._is_unsaved = awake.state.is_unsaved
        self._awake = self._tasks = None
        self._alarms = Alarms[Alarm]()
        while self._postponed:
            refuse(self._postponed.popleft(), refusal)

    @property
    def _has_closed(self) -> bool:
        return bool(self._closings) and (not self._tasks or self._closings[-1].was_deleted)

    # What others may read

    def _last_seen(self) -> tuple[FileRef, Version | None]:
        return self._lasting.file, self._awake.state.version if self._awake else None

    def _snapshot(self) -> h.RoomSnapshot:
        awake = self._awake
        return h.RoomSnapshot(
            file=self._lasting.file,
            stamp=awake.stamp if awake else None,
            users=len(self._holds),
            is_awake=self._tasks is not None,
            is_unsaved=awake.state.is_unsaved if awake else self._is_unsaved,
            unreadable=awake.unreadable if awake else None,
            problem=awake.problem if awake else None,
        )
