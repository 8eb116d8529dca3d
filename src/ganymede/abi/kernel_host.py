"""The host of a `Kernel` class: a thread for each run, on which requests become calls of its methods."""

import base64
import inspect
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ganymede.abi.interruptible import Interruptible
from ganymede.abi.kernel import Comm, Kernel, KernelError, attach, current_link
from ganymede.abi.mime import mime_bundle
from ganymede.backends.in_app.inbox import Delivery
from ganymede.backends.in_app.managed.contents import of_output
from ganymede.errors import BadInput
from ganymede.protocol.jsontext import Json

FULL_QUEUE_SECS = 0.01

_COMM_METHODS = {"comm_open": "on_comm_open", "comm_msg": "on_comm_message", "comm_close": "on_comm_close"}


class Outlet(Protocol):
    def deliver(self, kernel_id: str, channel: str, message: Json) -> Delivery: ...

    def log(self, kernel_id: str, source: str, text: str) -> None: ...

    def ended(self, kernel_id: str, reason: str | None = None) -> None: ...


class KernelRuns:
    """A server's live ones, by kernel id and by run id. An app may end one from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_id: dict[str, KernelRun] = {}
        self.get = self._by_id.get

    def add(self, run: "KernelRun") -> None:
        with self._lock:
            self._by_id.update(dict.fromkeys(run.ids, run))

    def take(self, id: str) -> "KernelRun | None":
        with self._lock:
            if run := self._by_id.get(id):
                for name in run.ids:
                    del self._by_id[name]
            return run


class KernelHost:
    def __init__(
        self, server: Outlet, runs: KernelRuns, kind: type[Kernel], make: Callable[[], Kernel]
    ) -> None:
        if not _writes(kind, "execute"):
            raise BadInput(f"{kind.__name__} has no execute method.")
        require_plain_methods(kind, [name for name in vars(Kernel) if not name.startswith("_")])
        self._new_run = partial(KernelRun, server, make, _writes(kind, "interrupt"))
        self._runs = runs
        optional = [name for name in ("complete", "inspect", "is_complete") if _writes(kind, name)]
        # With kernel_info, a run is not ready until its kernel has been made.
        self.answers = ["execute", "kernel_info", "comm", "interrupt", "shutdown", *optional]

    def start(self, kernel_id: str, launch: Json) -> None:
        self.stop(kernel_id)
        self._runs.add(run := self._new_run(kernel_id, launch))
        run.thread.start()

    def send(self, kernel_id: str, channel: str, message: Json) -> None:
        if run := self._runs.get(kernel_id):
            run.accept(message)

    def stop(self, kernel_id: str) -> None:
        if run := self._runs.take(kernel_id):
            run.stop()


class KernelRun:
    def __init__(
        self,
        server: Outlet,
        make: Callable[[], Kernel],
        has_own_interrupt: bool,
        kernel_id: str,
        launch: Json,
    ) -> None:
        self.ids = (kernel_id, launch["run_id"])
        self.launch = launch
        self.request: Json = {}
        self.interrupted = threading.Event()
        self._server = server
        self._id: str = launch["run_id"]
        self._kernel: Kernel | None = None
        self._has_own_interrupt = has_own_interrupt
        self._interruptible = Interruptible()
        self._requests = queue.SimpleQueue[Json | None]()
        self._inputs = queue.SimpleQueue[Json]()
        self._is_working = self._is_stopped = False
        name = f"{launch['kernelspec']} kernel"
        self.thread = threading.Thread(target=self._live, args=(make,), name=name, daemon=True)

    # On the server's thread

    def accept(self, message: Json) -> None:
        match message["msg_type"]:
            case "input_reply":
                self._inputs.put(message["content"])
            case "interrupt_request":
                self._interrupt()
                self._server.deliver(self._id, "control", {"msg_type": "reply"})
            case "shutdown_request":
                self.stop()
            case _:
                self.interrupted = threading.Event()
                self._interruptible.forget()
                self._is_working = True
                self._requests.put(message)

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._interrupt()
            self._inputs.put({"status": "error", "ename": "KeyboardInterrupt"})
            self._requests.put(None)

    def _interrupt(self) -> None:
        if not self.interrupted.is_set():  # An interrupt inside its `wait` may have left its lock held.
            self.interrupted.set()
        if not self._has_own_interrupt:
            self._interruptible.interrupt()
        elif self._kernel and self._is_working:
            try:
                self._kernel.interrupt()
            except Exception as error:
                self._log(error)

    # On the run's thread

    def _live(self, make: Callable[[], Kernel]) -> None:
        current_link.set(self)
        try:
            self._kernel = make()
            attach(self._kernel, self)  # Again, since pydantic's __init__ replaces all attributes.
            try:
                while (request := self._requests.get()) and not self._is_stopped:
                    self.request = request
                    self._reply(partial(self._answer, self._kernel, request))
            finally:
                self._kernel.close()
        except BaseException as error:
            self._log(error)
        if self._is_stopped:  # Unless the run is over already, a shutdown_request is waiting.
            self._server.deliver(self._id, "control", {"msg_type": "reply"})
        else:
            self.end("exited")

    def _reply(self, answer: Callable[[], Mapping[str, Any]]) -> None:
        try:
            content = self._interruptible.run(answer)
            self._is_working = False
            self._deliver("shell", {"msg_type": "reply", "content": content})
        except BaseException as error:
            self._is_working = False
            if self.request["msg_type"] != "execute_request" and not isinstance(error, KernelError):
                self._log(error)  # No client shows it.
            self._deliver("shell", {"msg_type": "reply", "content": {"status": "error"} | _describe(error)})

    def _answer(self, kernel: Kernel, request: Json) -> Mapping[str, Any]:
        content = request["content"]
        match request["msg_type"]:
            case "execute_request" if (result := kernel.execute(content["code"])) is not None:
                self.publish("execute_result", mime_bundle(result))
            case "complete_request":
                matches = kernel.complete(content["word"])
                return matches if isinstance(matches, Mapping) else {"matches": list(matches or ())}
            case "inspect_request" if (found := kernel.inspect(content["word"])) is not None:
                return mime_bundle(found)
            case "is_complete_request" if (verdict := kernel.is_complete(content["code"])) is not None:
                status = verdict if isinstance(verdict, str) else "complete" if verdict else "incomplete"
                return verdict if isinstance(verdict, Mapping) else {"status": status}
            case msg_type if msg_type in _COMM_METHODS:
                comm = Comm(self, content["comm_id"], content["target_name"])
                buffers = [base64.b64decode(text) for text in request["buffers"]]
                getattr(kernel, _COMM_METHODS[msg_type])(comm, content["data"], buffers)
        return {}

    # For the kernel, on any thread

    def publish(self, msg_type: str, content: Json, /, **extra: object) -> None:
        try:
            of_output(msg_type, content, 0)
        except BadInput as problem:  # The server would only log it.
            raise ValueError(f"This {msg_type} cannot be sent: {problem}") from None
        self._deliver("iopub", {"msg_type": msg_type, "content": content} | extra)

    def ask(self, prompt: str, password: bool) -> str:
        def wait() -> Json:
            question = {"prompt": prompt, "password": password}
            is_asked = self._deliver("stdin", {"msg_type": "input_request", "content": question})
            return self._inputs.get() if is_asked else {"status": "error", "ename": "KeyboardInterrupt"}

        answer = self._interruptible.shield(wait)
        if answer["status"] == "ok":
            return str(answer["value"])
        raise KeyboardInterrupt if answer["ename"] == "KeyboardInterrupt" else EOFError(answer["evalue"])

    def end(self, reason: str) -> None:
        self._interruptible.shield(lambda: self._server.ended(self._id, reason))

    def _deliver(self, channel: str, message: Json) -> bool:
        deliver = partial(self._server.deliver, self._id, channel, message)
        while (outcome := self._interruptible.shield(deliver)) is Delivery.QUEUE_FULL:
            time.sleep(FULL_QUEUE_SECS)
        if outcome is Delivery.TOO_LARGE:
            raise ValueError("A message from a kernel is at most 256 MiB.")
        return outcome is Delivery.QUEUED

    def _log(self, error: BaseException) -> None:
        self._server.log(self._id, "stderr", "\n".join(_describe(error)["traceback"]))


def require_plain_methods(owner: object, names: Iterable[str]) -> None:
    """Calling any other kind would run none of it, and look like success."""
    for name in names:
        method = getattr(owner, name, None)
        is_async = inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
        if is_async or (inspect.isgeneratorfunction(method) and name != "complete"):  # It may yield matches.
            raise BadInput(
                f"{name} must be a plain method, with no async and no yield. It may run an event loop."
            )


def _writes(kind: type[Kernel], method: str) -> bool:
    return getattr(kind, method) is not getattr(Kernel, method)


def _describe(error: BaseException) -> Json:
    if isinstance(error, KernelError):
        name, text = str(error.name), str(error.message)
        return {"ename": name, "evalue": text, "traceback": [f"{name}: {text}" if text else name]}
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent
    ]
    lines = "".join(report.format()).splitlines()
    return {"ename": type(error).__name__, "evalue": str(report), "traceback": lines}
