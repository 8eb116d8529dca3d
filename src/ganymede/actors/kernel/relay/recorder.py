"""Makes a step of each execution on a run, from the messages that pass through the relay."""

import re

import trio
from attrs import Factory, define

from ganymede.actors.kernel.relay.requests import Request
from ganymede.actors.restore.handle import StepNews
from ganymede.notebooks.history import Outcome, Step
from ganymede.notebooks.output_digest import OutputDigest
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Message

_LACK = re.compile(r"NameError:|ReferenceError:|UndefVarError:|OperationalError: no such table")


@define(eq=False)
class _Recording:
    key: int
    request: Request
    step: Step
    output: OutputDigest = Factory(OutputDigest)
    began_at: float | None = None
    was_interrupted: bool = False


class Recorder:
    def __init__(self, language: str) -> None:
        self.has_notebook = False
        self.has_run = False
        """Whether the present run has been sent any code."""
        self._language = language
        self._open: dict[str, _Recording] = {}
        self._news: dict[int, StepNews] = {}
        self._keys = 0
        self._is_muted = self._is_ending = False

    def take_news(self) -> tuple[StepNews, ...]:
        """The latest of each step that has changed."""
        if not self._news:
            return ()
        news, self._news = self._news, {}
        return tuple(news.values())

    # The run

    def begin_run(self) -> None:
        self._is_muted = self._is_ending = False

    def mute(self) -> None:
        """Its history has been ended, so nothing more of this run is wanted."""
        self._is_muted = True
        self._open.clear()
        self._news.clear()

    def note_interrupt(self) -> None:
        """Code that catches it and ends well is no safer to run again: it may end in no other way."""
        for recording in self._open.values():
            recording.was_interrupted |= recording.began_at is not None

    def note_ending(self) -> None:
        self._is_ending = True

    def end_run(self, running: Request | None) -> None:
        if running:
            self.begin(running)
        for recording in self._open.values():
            if recording.began_at is not None and recording.step.outcome == "running":
                self._end(recording, "cut_off", recording.request.execution_count)
        self._open.clear()
        self.has_run = False

    # One request

    def note_sent(self, request: Request) -> None:
        """What front ends run in silence, or keep out of the kernel's own history, is not the user's."""
        content = request.message.read_content()
        if (
            content.get("silent") is True
            or not isinstance(code := content.get("code"), str)
            or not code.strip()
        ):
            return
        self.has_run = True
        if not self.has_notebook or self._is_muted:
            return
        cell_id = request.message.read_metadata().get("cellId")
        cell_id = cell_id if isinstance(cell_id, str) and cell_id else None
        if cell_id or content.get("store_history") is not False:
            self._keys += 1
            step = Step(code, cell_id, self._language, content.get("allow_stdin") is not False)
            if request.origin and request.origin.is_opted_out:
                step = step._replace(is_opted_out=True)
            self._open[request.message.msg_id] = _Recording(self._keys, request, step)

    def begin(self, request: Request) -> None:
        if (recording := self._open.get(request.message.msg_id)) and recording.began_at is None:
            recording.began_at = trio.current_time()
            self._report(recording)

    def note_output(self, message: Message) -> None:
        if recording := self._open.get(message.parent_id):
            recording.output.add(message)

    def note_answer(self, prompt: Message, reply: Message) -> None:
        if recording := self._open.get(prompt.parent_id):
            asked = prompt.read_content()
            typed = None if asked.get("password") else str(reply.read_content().get("value"))
            answers = (*recording.step.answers, (str(asked.get("prompt", "")), typed))
            recording.step = recording.step._replace(answers=answers)

    def note_reply(self, request: Request, reply: Message) -> None:
        if not (recording := self._open.get(reply.parent_id)):
            return
        content = reply.read_content()
        if content.get("status") in ("aborted", "abort") and request.execution_count is None:
            del self._open[reply.parent_id]
            self._news[recording.key] = StepNews(recording.key, None)
            return
        self.begin(request)
        if content.get("status") == "error" and _LACK.match(
            f"{content.get('ename')}: {content.get('evalue')}"
        ):
            recording.step = recording.step._replace(lacked_a_name=True)
        count = content.get("execution_count")
        self._end(recording, self._outcome(recording, content), count if type(count) is int else None)

    def close(self, request: Request) -> None:
        if (recording := self._open.pop(request.message.msg_id, None)) and request.is_replied:
            recording.step = recording.step._replace(digest=recording.output.read())
            self._report(recording)

    def _outcome(self, recording: _Recording, reply: Json) -> Outcome:
        status, payloads = reply.get("status"), reply.get("payload")
        if isinstance(payloads, list) and any(
            isinstance(payload, dict) and payload.get("source") == "ask_exit" for payload in payloads
        ):
            return "exit"
        if status == "ok" and (origin := recording.request.origin) and origin.replays:
            return "ok"  # Its Restore counts it as done.
        if status != "ok" and self._is_ending:
            return "cut_off"
        if (
            recording.was_interrupted
            or status not in ("ok", "error")
            or reply.get("ename") == "KeyboardInterrupt"
        ):
            return "interrupted"
        return "ok" if status == "ok" else "failed"

    def _end(self, recording: _Recording, outcome: Outcome, count: int | None) -> None:
        assert recording.began_at is not None
        seconds = round(trio.current_time() - recording.began_at, 3)
        recording.step = recording.step._replace(outcome=outcome, execution_count=count, seconds=seconds)
        self._report(recording)

    def _report(self, recording: _Recording) -> None:
        origin = recording.request.origin
        self._news[recording.key] = StepNews(
            recording.key, recording.step, *((origin.notebook, origin.replays) if origin else (None, None))
        )
