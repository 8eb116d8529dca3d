"""One kernel's execute queue. It is a client of the kernel like any other, and sends one cell at a time.

Each job carries the kernel's epoch from when it was accepted. An interrupt or the end of a run begins a
new epoch, and the kernel aborts requests from an older one. So even one that falls between two cells
stops the batch and all that is queued behind it.
"""

from collections import Counter, deque
from contextlib import suppress
from typing import Any, assert_never

import trio

from ganymede.actors.execution.cell_execution import CellExecution
from ganymede.actors.execution.handle import JobNews, Status
from ganymede.actors.execution.job import Job
from ganymede.actors.execution.notebook import ScratchNotebook
from ganymede.actors.execution.output_writer import OutputWriter, Target
from ganymede.actors.execution.planner import Choice, Planner
from ganymede.actors.execution.replay import Replay
from ganymede.actors.execution.widgets import Widgets
from ganymede.actors.kernel.handle import KernelHandle, Origin, Reader
from ganymede.actors.restore.handle import Conclude, Restore
from ganymede.actors.runtime.broadcast import Broadcast
from ganymede.actors.runtime.mailbox import Ask, Mailbox, mail_class
from ganymede.actors.runtime.spawn import contain
from ganymede.errors import Conflict, NotFound, Refusal, Unavailable
from ganymede.notebooks.cells import CodeCell
from ganymede.notebooks.edits import Mark, SaveWidgets, SetCount, SetTiming
from ganymede.notebooks.outputs import OUTPUT_TYPES, output_from
from ganymede.notebooks.widget_state import WidgetState
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import Author, Message

JOBS_QUEUED = 10_000


@mail_class
class Enqueue(Ask[Job]):
    """A Restore is answered with the one under way, if there is one."""

    job: Job


@mail_class
class Cancel(Ask[None]):
    job: Job


@mail_class
class AnswerPrompt(Ask[None]):
    value: str


@mail_class
class _Heard(Ask[None]):
    """No messages: the kernel is dead."""

    messages: list[Message]


@mail_class
class _Prepared(Ask[None]):
    job: Job
    result: tuple[int, Choice] | Refusal | None


Mail = Enqueue | Cancel | AnswerPrompt | _Heard | _Prepared


class Executor:
    def __init__(
        self,
        kernel: KernelHandle,
        author: Author,
        restore: Restore,
        planner: Planner,
        news: Broadcast[JobNews],
    ) -> None:
        self.mailbox = Mailbox[Mail]()
        self._kernel = kernel
        self._author = author
        self._restore = restore
        self._planner = planner
        self._news = news
        self._name = author.new_id()
        self._jobs: deque[Job] = deque()
        self._execution: CellExecution | None = None
        self._writer = OutputWriter()
        self._widgets = Widgets(self._kernel, self._author, self._name)
        self._ended: list[tuple[Job, Status, bool]] = []
        """Jobs whose last edits are yet to be written, and whether each must then save."""
        self._marks: Counter[tuple[object, str]] = Counter()
        self._marked: dict[Job, dict[int, tuple[object, str]]] = {}

    async def live(self) -> None:
        """Returns once the kernel is dead and every job has ended."""
        async with trio.open_nursery() as self._tasks:
            try:
                attached = self._kernel.attach(self._name, may_return=False, is_internal=True)
                async with attached as reader, trio.open_nursery() as nursery:
                    nursery.start_soon(self._listen, reader)
                    while await self._take_turn():
                        pass
            except* NotFound:
                pass
            except* BaseException as error:
                contain(error, f"The executor of kernel {self._kernel.id}")
            self.mailbox.close(NotFound(f"Kernel {self._kernel.id} is dead."))
            self._abort(list(self._jobs))
            await self._flush()

    async def _listen(self, reader: Reader) -> None:
        while messages := await reader.take():
            reader.confirm(reader.position)
            await self.mailbox.ask(_Heard(messages))
        await self.mailbox.tell(_Heard([]))

    async def _take_turn(self) -> bool:
        if not (mail := await self.mailbox.receive(self._widgets.next_due)):
            await self._widgets.send_updates(to_kernel=not self._execution)
            return True
        answer: Any = None
        try:
            match mail:
                case _Heard(messages=[]):
                    return False
                case _Heard():
                    for message in mail.messages:
                        await self._hear(message)
                case Enqueue():
                    answer = await self._enqueue(mail.job)
                case Cancel():
                    await self._cancel(mail.job)
                case AnswerPrompt():
                    await self._answer_prompt(mail.value)
                case _Prepared():
                    self._on_prepared(mail)
                case _:
                    assert_never(mail)
        except Refusal as refusal:
            mail.answer.refuse(refusal)
        while self._jobs and not (self._execution or self._is_preparing):
            await self._advance(self._jobs[0])
        await self._widgets.send_updates(to_kernel=not self._execution)
        await self._flush()
        mail.answer.give(answer)
        return True

    # Jobs

    @property
    def _is_preparing(self) -> bool:
        return bool((replay := self._jobs[0].replay) and replay.is_preparing)

    async def _enqueue(self, job: Job) -> Job:
        if job.replay and (under_way := next((other for other in self._jobs if other.can_be_joined), None)):
            return under_way
        if len(self._jobs) >= JOBS_QUEUED:
            raise Unavailable(f"This kernel has {JOBS_QUEUED} requests queued.")
        self._jobs.append(job)
        place = job.order.notebook.key
        self._marked[job] = {position: (place, cell.id) for position, cell in enumerate(job.order.cells)}
        self._marks.update(self._marked[job].values())
        for cell in job.order.cells:
            self._mark(job, cell.id, True)
        if job.replay:  # Or older steps would undo what a console runs meanwhile.
            await self._kernel.reserve(self._name)
        return job

    async def _cancel(self, job: Job) -> None:
        """A cell that waits behind someone else's is interrupted only once it is the one running."""
        if job not in self._marked or job.is_cancelled:
            return
        job.is_cancelled = True
        if job is not self._jobs[0] or self._is_preparing:
            self._end(job, "aborted")
        elif self._execution and self._execution.is_busy and not self._execution.reply:
            with suppress(NotFound):
                await self._kernel.interrupt()

    async def _advance(self, job: Job) -> None:
        replay = job.replay
        if replay and not replay.is_prepared:
            job.status, replay.is_preparing = "running", True
            self._tasks.start_soon(self._prepare, job, replay)
        elif len(job.ran) == len(job.cells):
            # A step that may fail, or that catches the interrupt, would hide that it was cut short.
            is_cut_short = replay and job.ran and job.epoch != self._kernel.snapshot().epoch
            self._end(job, "aborted" if is_cut_short else "ok")
        elif job.is_cancelled:
            self._end(job, "aborted")
        else:
            await self._send_cell(job, job.cells[len(job.ran)])

    async def _send_cell(self, job: Job, cell: CodeCell) -> None:
        order, notebook = job.order, job.order.notebook
        metadata: Json = {} if order.metadata is None else {**cell.metadata, **order.metadata}
        metadata |= {"cellId": cell.id} if notebook.path and cell.id else {}
        allows_stdin, may_fail, replays = order.allow_stdin, cell.id in order.tolerated, None
        if job.replay:
            planned, metadata["restoring"] = job.replay.begin(len(job.ran)), True
            metadata |= {"edited": True} if planned.is_edited else {}
            allows_stdin, may_fail, replays = planned.step.allows_stdin, planned.may_fail, planned.step.number
            if job.replay.keeps_saved_outputs:
                notebook = ScratchNotebook.for_one_cell(cell.id)
        options = {"silent": False, "store_history": True, "user_expressions": {}, "stop_on_error": False}
        content = {"code": cell.source, "allow_stdin": allows_stdin} | options
        request = self._author.write(
            "shell", "execute_request", content, session=self._name, metadata=metadata
        )
        job.status, job.current, job.has_begun = "running", cell.id, False
        self._execution = CellExecution(
            Target(request.msg_id, notebook, cell.id), may_fail, {} if order.records_timing else None
        )
        await self._kernel.submit(
            self._name, request, Origin(job.epoch, order.notebook.path, replays, cell.is_opted_out)
        )

    async def _finish_cell(self, job: Job, execution: CellExecution, reply: Json) -> None:
        await self._widgets.send_updates(to_kernel=True, even_early=True)
        self._execution = job.prompt = None
        target, status = execution.target, reply.get("status")
        if (count := execution.count) is not None:  # Only now: JupyterLab takes a count for the cell's end.
            self._writer.edit(target.notebook, SetCount(target.cell_id, count))
        self._take_payloads(job, target, reply.get("payload"))
        if target.has_gap:
            job.incomplete.append(target.cell_id)
        is_interrupted = job.epoch != self._kernel.snapshot().epoch
        is_tolerated = execution.may_fail and not (
            is_interrupted or str(reply.get("ename")).startswith("Kernel")
        )
        has_run = status == "ok" or (status == "error" and is_tolerated)
        if job.replay and job.replay.keeps_saved_outputs:
            self._writer.forget(target)
            if has_run and await job.replay.finish(self._writer, target, job.order.notebook, status == "ok"):
                self._mark(job, target.cell_id, (job.order.notebook.key, target.cell_id) in self._marks)
            job.output_bytes, job.next_inputs = job.replay.output_bytes, {}
        else:
            self._unmark(job, len(job.ran))
        if has_run:
            job.ran.append(target.cell_id)
        elif status == "error" and not (job.replay and job.is_cancelled):
            job.failed, job.error = target.cell_id, _error_of(reply)
            self._end(job, "error")
            # One that came after the interrupt or the restart was not queued behind this cell.
            self._abort([queued for queued in self._jobs if queued.epoch <= job.epoch])
        else:
            self._end(job, "aborted")

    # Restore

    async def _prepare(self, job: Job, replay: Replay) -> None:
        result: tuple[int, Choice] | Refusal | None
        try:
            result = await self._planner.prepare(replay.request, job.order.notebook, job.epoch)
        except BaseException as error:
            result = error if isinstance(error, Refusal) else contain(error, "Preparing a Restore")
        await self.mailbox.tell(_Prepared(job, result))

    def _on_prepared(self, mail: _Prepared) -> None:
        job, result = mail.job, mail.result
        if job.is_ending or not job.replay:
            return
        if isinstance(result, Refusal):
            job.error = {"ename": "RestoreFailed", "evalue": str(result), "traceback": []}
        if not isinstance(result, tuple):
            self._end(job, "error" if result else "aborted")
            return
        # The Restore's own restart must not abort what is queued behind it.
        for queued in [queued for queued in self._jobs if queued.epoch == job.epoch]:
            queued.epoch = result[0]
        job.replay.take_choice(result[1])
        job.cells = job.replay.cells

    # Ends

    def _take_payloads(self, job: Job, target: Target, payloads: object) -> None:
        """IPython answers `name?` and %load in its reply, not on iopub."""
        for payload in payloads if isinstance(payloads, list) and target.has_begun else ():
            source = payload.get("source") if isinstance(payload, dict) else None
            if source == "page":
                self._writer.add(target, "display_data", payload, 0)
            elif source == "set_next_input":
                job.next_inputs[target.cell_id] = payload

    def _abort(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._end(job, "aborted")

    def _end(self, job: Job, status: Status) -> None:
        for position in tuple(self._marked[job]):
            self._unmark(job, position)
        del self._marked[job]
        self._jobs.remove(job)
        if job.order.saves_widgets and self._widgets.state and (models := self._widgets.state.take_changed()):
            self._writer.edit(job.order.notebook, SaveWidgets(models))
        if job.replay:
            job.replay.link_displays(self._writer, job.order.notebook)
        job.current, job.prompt, job.is_ending = None, None, True
        self._ended.append((job, status, not self._jobs or status != "ok"))

    def _mark(self, job: Job, cell_id: str, is_running: bool) -> None:
        self._writer.edit(job.order.notebook, Mark(cell_id, is_running))

    def _unmark(self, job: Job, position: int) -> None:
        """A cell that is queued twice stays marked until both have ended."""
        key = self._marked[job].pop(position)
        self._marks[key] -= 1
        if not self._marks[key]:
            del self._marks[key]
            self._mark(job, key[1], False)

    async def _flush(self) -> None:
        await self._writer.flush()
        ended, self._ended = self._ended, []
        for job, status, must_save in ended:
            self._report(job)
            job.outputs = await job.outputs_in_notebook()
            if job.replay and job.replay.is_prepared and (loss := job.replay.choice.loss):
                await self._restore.tell(Conclude(self._kernel.for_restore, loss, job.outcome(status)))
            if job.replay and not any(queued.replay for queued in self._jobs):
                # Code that waited for the state must not run on a part of it. An interrupt has seen to that.
                is_partial = job.replay.is_prepared and status != "ok"
                await self._kernel.reserve(
                    None, aborts=is_partial and job.epoch == self._kernel.snapshot().epoch
                )
            self._tasks.start_soon(self._save_and_report, job, status, must_save)
        for job in (self._jobs[0], self._jobs[-1]) if self._jobs else ():  # No other can have changed.
            self._report(job)

    def _report(self, job: Job) -> None:
        if news := job.take_news():
            self._news.publish(news)

    async def _save_and_report(self, job: Job, status: Status, must_save: bool) -> None:
        try:
            if must_save:
                await job.order.notebook.save(unless_large=not job.order.saves_if_large)
        except Refusal as refusal:
            job.save_error = str(refusal)
        await job.order.notebook.release()
        job.status = status
        job.done.set()
        self._report(job)

    async def _answer_prompt(self, value: str) -> None:
        job = self._jobs[0] if self._jobs else None
        if not job or not job.prompt:
            raise Conflict("No cell that the server runs is waiting for input.")
        prompt, job.prompt = job.prompt, None
        await self._send_input(job, prompt, value)

    async def _send_input(self, job: Job, prompt: Message, value: str) -> None:
        if self._execution and job.order.notebook.path:
            asked = prompt.read_content()
            echo = f"{asked.get('prompt', '')} {'········' if asked.get('password') else value}\n"
            self._writer.add(self._execution.target, "stream", {"name": "stdin", "text": echo}, len(echo))
        content = {"status": "ok", "value": value}
        await self._kernel.submit(
            self._name, self._author.write("stdin", "input_reply", content, session=self._name, parent=prompt)
        )

    # The kernel's messages

    async def _hear(self, message: Message) -> None:
        execution, msg_type = self._execution, message.msg_type
        if execution and execution.target.request_id != message.parent_id:
            execution = None
        if execution and (replay := self._jobs[0].replay):
            replay.hear(message)
        if msg_type in OUTPUT_TYPES:
            # An error for a request that no run ever got must not cost the cell its old outputs.
            if execution and (execution.is_busy or msg_type != "error"):
                self._writer.begin(execution.target)
            target = self._writer.by_request.get(message.parent_id)
            if target and message.is_gap_notice:
                self._writer.add_gap_notice(target, message)
            elif not await self._widgets.capture(message, target is not None) and target:
                self._writer.add(target, msg_type, message.read_content(), len(message.content))
        elif msg_type == "update_display_data":
            self._writer.update_display(message.read_content())
        elif msg_type.startswith("comm_"):
            if self._jobs and ((order := self._jobs[0].order).widgets or order.saves_widgets):
                self._widgets.state = order.widgets or self._widgets.state or WidgetState()
            self._widgets.hear_comm(message)
        elif execution:
            await self._hear_progress(self._jobs[0], execution, message)
        elif msg_type == "status" and message.read_content().get("execution_state") == "starting":
            self._widgets = Widgets(self._kernel, self._author, self._name)
            self._writer.forget_displays()

    async def _hear_progress(self, job: Job, execution: CellExecution, message: Message) -> None:
        content, target = message.read_content(), execution.target
        if message.msg_type == "input_request":
            self._writer.begin(target)
            if job.replay and (recorded := job.replay.answer_to(message)) is not None:
                await self._send_input(job, message, recorded)
            else:
                job.prompt = message
        elif message.msg_type == "execute_reply":
            execution.reply, job.prompt = content, None
        elif content.get("execution_state") == "idle":
            execution.is_idle = True
        elif content.get("execution_state") == "busy":
            execution.is_busy = True
            if job.is_cancelled:
                with suppress(NotFound):
                    await self._kernel.interrupt()
        # A kernel says busy even for a cell that it aborts, so these are what show that it has begun.
        if message.msg_type == "execute_input" or content.get("status") == "ok":
            self._writer.begin(target)
        job.has_begun = target.has_begun
        execution.note_time(message, content, self._author.now())
        if target.has_begun and execution.timing:
            self._writer.edit(target.notebook, SetTiming(target.cell_id, execution.timing))
        if target.has_begun and type(count := content.get("execution_count")) is int:
            job.execution_count = execution.count = count
        if execution.reply is not None and execution.is_idle:
            if not job.order.is_batch and target.has_begun:
                job.output_bytes = target.size
            if target.notebook.path is None and not job.order.is_batch:
                self._writer.forget(target)
            await self._finish_cell(job, execution, execution.reply)


def _error_of(reply: Json) -> Json:
    error = output_from("error", reply)
    del error["output_type"]
    return error | {key: reply[key] for key in ("missing_capability",) if key in reply}
