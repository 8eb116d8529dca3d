"""The host: the callbacks that the server calls, and a thread for each run."""

import queue
import sqlite3
import threading
import time
import traceback
import uuid
from datetime import UTC, datetime
from typing import Any

import ganymede
from ganymede.kernels.sqlite.database import Database, is_complete

Json = dict[str, Any]

CAPABILITIES = {"sql": f"SQLite {sqlite3.sqlite_version}", "fs": True}
SPEC = {
    "name": "sqlite",
    "display_name": "SQLite",
    "language": "sql",
    "metadata": {"capabilities": CAPABILITIES},
}
KERNEL_INFO = {
    "protocol_version": "5.4",
    "implementation": "ganymede-sqlite",
    "implementation_version": ganymede.__version__,
    "language_info": {
        "name": "sql",
        "version": sqlite3.sqlite_version,
        "mimetype": "text/x-sqlite",
        "file_extension": ".sql",
    },
    "banner": f"SQLite {sqlite3.sqlite_version}, in memory. ATTACH a file to keep tables.",
    "help_links": [],
    "capabilities": CAPABILITIES,
}
PLAIN_REPLIES: dict[str, Json] = {
    "kernel_info_request": KERNEL_INFO,
    "comm_info_request": {"comms": {}},
    "history_request": {"history": []},
    "inspect_request": {"found": False, "data": {}, "metadata": {}},
    "interrupt_request": {},
}


class SqliteHost:
    """These run on the server's thread, so they only hand work over."""

    def __init__(self, server: ganymede.Server) -> None:
        self._server = server
        self._runs: dict[str, Run] = {}

    def start(self, kernel_id: str, launch: Json) -> None:
        self._runs[kernel_id] = Run(self._server, launch["run_id"], launch["cwd"])

    def send(self, kernel_id: str, channel: str, message: Json) -> None:
        self._runs[kernel_id].accept(channel, message)

    def stop(self, kernel_id: str) -> None:
        self._runs.pop(kernel_id).stop()


class Run:
    """Requests are numbered as they come, so an interrupt or an error reaches only those before it."""

    def __init__(self, server: ganymede.Server, run_id: str, folder: str) -> None:
        self._server = server
        self._folder = folder
        self._run_id = run_id  # Not the kernel's id: nothing said late can then reach the next run.
        self._requests = queue.SimpleQueue[tuple[int, str, Json] | None]()
        self._accepted = self._current = self._interrupted_through = self._aborted_through = 0
        self._execution_count = 0
        threading.Thread(target=self._work, name="sqlite kernel", daemon=True).start()

    def accept(self, channel: str, message: Json) -> None:
        msg_type = message["header"]["msg_type"]
        if msg_type in ("interrupt_request", "shutdown_request"):
            self._interrupted_through = self._accepted
        self._accepted += 1
        self._requests.put((self._accepted, channel, message))

    def stop(self) -> None:
        self._interrupted_through = self._aborted_through = self._accepted
        self._requests.put(None)

    def _work(self) -> None:
        try:
            with Database(
                self._folder, is_interrupted=lambda: self._current <= self._interrupted_through
            ) as self._database:
                while request := self._requests.get():
                    self._current, channel, message = request
                    self._handle(channel, message)
        except Exception:
            traceback.print_exc()
            self._server.ended(self._run_id, "exited")

    def _handle(self, channel: str, request: Json) -> None:
        msg_type = request["header"]["msg_type"]
        self._say(request, "iopub", "status", {"execution_state": "busy"})
        if msg_type.endswith("_request"):
            reply = {"status": "ok"} | self._answer(msg_type, request)
            self._say(request, channel, msg_type.removesuffix("request") + "reply", reply)
        self._say(request, "iopub", "status", {"execution_state": "idle"})

    def _answer(self, msg_type: str, request: Json) -> Json:
        content = request["content"]
        code = str(content.get("code", ""))
        match msg_type:
            case "execute_request":
                return self._execute(request, code)
            case "complete_request":
                cursor = content.get("cursor_pos")
                return self._database.complete(code, cursor if type(cursor) is int else len(code))
            case "is_complete_request":
                return {"status": "complete"} if is_complete(code) else {"status": "incomplete", "indent": ""}
            case "shutdown_request":
                self._database.close()  # Before the reply: stop may follow it at once.
                return {"restart": bool(content.get("restart"))}
        return PLAIN_REPLIES.get(msg_type, {"status": "error"} | _error("NotSupported", msg_type))

    def _execute(self, request: Json, code: str) -> Json:
        if self._current <= self._aborted_through:
            return {"status": "aborted"}
        options = request["content"]
        is_silent = options.get("silent", False)
        if not is_silent and options.get("store_history", True):
            self._execution_count += 1
        count = {"execution_count": self._execution_count}

        def publish(msg_type: str, content: Json) -> None:
            if not is_silent:
                self._say(request, "iopub", msg_type, content)

        publish("execute_input", {"code": code} | count)
        try:
            for table, is_last in self._database.run(
                code, is_restoring=request["metadata"].get("restoring") is True
            ):
                output = {"data": table, "metadata": {}}
                publish(
                    "execute_result" if is_last else "display_data", output | count if is_last else output
                )
        except (sqlite3.Error, ValueError, MemoryError) as problem:
            was_interrupted = self._current <= self._interrupted_through
            error = _error("KeyboardInterrupt" if was_interrupted else type(problem).__name__, str(problem))
            publish("error", error)
            if options.get("stop_on_error", True):
                self._aborted_through = self._accepted
            return {"status": "error"} | error | count
        if request["metadata"].get("edited") and (skipped := self._database.skipped):
            text = "".join(f"Restore did not run this, as it writes to a file: {line}\n" for line in skipped)
            publish("stream", {"name": "stderr", "text": text})
        return {"user_expressions": {}, "payload": []} | count

    def _say(self, request: Json, channel: str, msg_type: str, content: Json) -> None:
        header = {
            "msg_id": str(uuid.uuid4()),
            "msg_type": msg_type,
            "session": self._run_id,
            "date": datetime.now(UTC).isoformat(),
        }
        message = {"header": header, "parent_header": request["header"], "content": content}
        while self._server.deliver(self._run_id, channel, message) is ganymede.Delivery.QUEUE_FULL:
            time.sleep(0.01)


def _error(name: str, text: str) -> Json:
    return {"ename": name, "evalue": text, "traceback": [f"{name}: {text}"]}
