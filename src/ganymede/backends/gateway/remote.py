"""One kernel on a gateway. It outlives our runs, since the gateway restarts it under the same id."""

from collections.abc import Callable
from contextlib import suppress

import trio

from ganymede.answer import Answer
from ganymede.backends.gateway.api import REQUEST_SECS, GatewayApi
from ganymede.backends.gateway.link import Link
from ganymede.errors import BadGateway, NotFound, Refusal
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Author, Message
from ganymede.seams import CannotSend, Dropped, Ending, KeepTrace, RunEnded

BATCH_MESSAGES = 32
DELETE_FOR_SECS = 3600.0
GANYMEDE_REPLAYS_SECS = 600.0

GONE = Ending("is no longer on the gateway", lost=True)
_RESTARTED_THERE = Ending("was restarted on the gateway", lost=True)


class RemoteKernel:
    def __init__(
        self, api: GatewayApi, author: Author, log: Callable[[str], None], keep_trace: KeepTrace
    ) -> None:
        self._api = api
        self._author = author
        self._log = log
        self._keep_trace = keep_trace
        self._trace: Json = {}
        self._inherited_session: str | None = None
        self._knows_session = False
        self._id: str | None = None
        self._life = trio.CancelScope()
        self._run: RemoteRun | None = None
        self._has_fresh_run = True
        self._is_missing = False
        self._dying_session: str | None = None
        self._link: Link
        self.is_replaced = False
        """Another has its place, and so the stored trace is that one's."""
        self.created = Answer[None]()
        self.deleted = trio.Event()

    @property
    def is_gone(self) -> bool:
        return self._life.cancel_called

    async def live(self, request: Json, startup_secs: float) -> None:
        """Not a part of any run, so a start that is given up on still ends with its kernel deleted."""
        try:
            model = await self._api.call("POST", "/api/kernels", startup_secs, request)
            remote_id = jsontext.required(model, "id", str)
        except Refusal as refusal:
            self.created.refuse(refusal)
            self._end(GONE)
            self.deleted.set()
            return
        await self.go_on({"url": self._api.url, "id": remote_id, "is_ganymede": "lifecycle" in model})

    async def go_on(self, trace: Json) -> None:
        """With a kernel that the gateway already has, until it is deleted."""
        try:
            self._id, self._trace, self._inherited_session = trace["id"], trace, trace.get("session")
            assert self._id
            replay_secs = GANYMEDE_REPLAYS_SECS if trace["is_ganymede"] else 0
            self._link = Link(self._api, self._id, self._author, self._hear, self._log, replay_secs)
            self._log(f"It is kernel {self._id} on {self._api.url}")
            await self._keep_trace(trace)
            self.created.give(None)
            with self._life:
                await self._link.keep_open()
                self._is_missing = True
            self._end(GONE)
            if not self._is_missing:  # If that were wrong after all, a delete would end someone's work.
                with suppress(NotFound):
                    await self._api.fetch_kernel(
                        "DELETE", self._id, REQUEST_SECS, outage_secs=DELETE_FOR_SECS
                    )
            if not self.is_replaced:
                await self._keep_trace(None)
        except Refusal as refusal:
            self._log(f"It may still be running there. {refusal}")
        finally:
            self._end(GONE)
            self.deleted.set()

    def delete(self) -> None:
        self._life.cancel()

    def must_restart(self) -> None:
        self._has_fresh_run = False

    async def begin_run(self, startup_secs: float) -> "RemoteRun":
        """Adopts a run that the gateway began by itself, and otherwise asks it for a restart."""
        await self.created.wait()
        assert self._id
        try:
            if not self._has_fresh_run:
                await self._api.fetch_kernel(
                    "POST", self._id, startup_secs, "/restart", outage_secs=startup_secs
                )
            elif self._run:
                with suppress(BadGateway):  # The link waits for a gateway that is out of reach.
                    await self._api.fetch_kernel("GET", self._id, REQUEST_SECS)
        except NotFound:
            self._is_missing = True
            raise
        if self.is_gone:
            raise NotFound("The gateway no longer has the kernel.")
        if self._run or not self._has_fresh_run:
            self._inherited_session = None
        self._has_fresh_run = self._knows_session = False
        self._run = RemoteRun(self._link, self._author)
        return self._run

    def _end(self, ending: Ending) -> None:
        self._life.cancel()
        if self._run:
            self._run.end(ending)

    async def _hear(self, message: Message | Dropped) -> None:
        run = self._run
        if isinstance(message, Dropped):
            if run:
                await run.put(message)
        elif message.msg_type == "status" and not message.parent_id:
            self._hear_announcement(message.read_content())
        elif message.session == self._dying_session or not run or run.has_ended:
            pass
        elif message.msg_type == "shutdown_reply":  # We never send the request, so someone else did.
            self._dying_session = message.session
            if message.read_content().get("restart"):
                self._adopt_next(_RESTARTED_THERE)
            else:
                self._end(Ending("was shut down on the gateway", lost=True))
        elif message.msg_type == "kernel_info_reply" and not self._knows_session:
            await self._hear_first_answer(run, message)
        else:
            await run.put(message)

    async def _hear_first_answer(self, run: "RemoteRun", answer: Message) -> None:
        """A kernel's session id is new in each of its lives, so it shows a restart that no server saw."""
        self._knows_session = True
        if self._inherited_session not in (None, answer.session):
            self._adopt_next(_RESTARTED_THERE)
            return
        await self._keep_trace(self._trace | {"session": answer.session})
        await run.put(answer)

    def _hear_announcement(self, status: Json) -> None:
        state, reason = status.get("execution_state"), status.get("reason")
        is_lost = reason in ("lost", "requested", "culled")
        ending = Ending("was lost on the gateway" if is_lost else "died on the gateway", is_lost)
        if state == "restarting":
            self._adopt_next(ending)
        elif state == "dead":
            self._end(ending)
        elif state == "starting" and self._run and self._run.hears_iopub and not self._run.has_ended:
            self._adopt_next(_RESTARTED_THERE)

    def _adopt_next(self, ending: Ending) -> None:
        self._has_fresh_run = True
        if self._run:
            self._run.end(ending)


class RemoteRun:
    """Both the run and its transport."""

    def __init__(self, link: Link, author: Author) -> None:
        self._link = link
        self._author = author
        self._sending, self._receiving = trio.open_memory_channel[Message | Dropped](BATCH_MESSAGES)
        self._last_words: list[Message | Dropped] = []
        self._ending: Ending | None = None
        self.hears_iopub = False

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    async def put(self, message: Message | Dropped) -> None:
        if isinstance(message, Message) and message.channel == "iopub":
            self.hears_iopub |= message.parent_type == "kernel_info_request"
        with suppress(trio.ClosedResourceError):
            await self._sending.send(message)

    def end(self, ending: Ending) -> None:
        if not self._ending:
            self._ending = ending
            self._sending.close()
            self._link.forget_requests()

    def signal_interrupt(self) -> None:
        if not self._ending:
            with suppress(CannotSend):
                self._link.send(None)

    def dismiss(self) -> None:
        """It ended when it was asked to."""

    def send(self, message: Message) -> bool:
        if self._ending:
            return False
        if message.msg_type == "shutdown_request":
            # The gateway would take the kernel's exit for a crash. It is asked over HTTP instead.
            content = {"status": "ok", "restart": message.read_content().get("restart") is True}
            self._last_words = [
                self._author.write(message.channel, "shutdown_reply", content, session="", parent=message)
            ]
            self.end(Ending("was handed back to the gateway"))
        else:
            self._link.send(message)
        return True

    async def receive(self) -> list[Message | Dropped]:
        batch = []
        with suppress(trio.EndOfChannel, trio.WouldBlock):
            batch.append(await self._receiving.receive())
            while True:
                batch.append(self._receiving.receive_nowait())
        if not batch:
            batch, self._last_words = self._last_words, []
        if not batch:
            assert self._ending
            raise RunEnded(self._ending)
        return batch
