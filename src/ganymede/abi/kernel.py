"""`ganymede.Kernel`: a kernel in Python, on top of the server's managed kernels."""

import base64
import threading
import uuid
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, Self

from ganymede.abi.mime import mime_bundle
from ganymede.protocol.jsontext import Json

Buffers = Iterable[bytes | bytearray | memoryview]


class KernelError(Exception):
    """An error in the user's code. It is shown as `name: message`, with no Python traceback."""

    def __init__(self, name: str, message: str = "") -> None:
        super().__init__(name, message)
        self.name, self.message = name, message


class Link(Protocol):
    """All that a kernel knows of its run."""

    launch: Json
    request: Json
    interrupted: threading.Event

    def publish(self, msg_type: str, content: Json, /, **extra: object) -> None: ...

    def ask(self, prompt: str, password: bool) -> str: ...

    def end(self, reason: str) -> None: ...


current_link = ContextVar[Link]("the run whose kernel is being made")


class Comm:
    """A channel between the kernel and a client, such as a widget's. Any thread may use it."""

    def __init__(self, link: Link, id: str, target: str) -> None:
        self._link, self.id, self.target = link, id, target

    def send(self, data: Json | None = None, buffers: Buffers = ()) -> None:
        self._link.publish("comm_msg", {"comm_id": self.id, "data": data}, buffers=_encoded(buffers))

    def close(self, data: Json | None = None) -> None:
        self._link.publish("comm_close", {"comm_id": self.id, "data": data})


class Kernel:
    """Subclass it and write `execute`. Each run has an instance, made and called on the run's thread."""

    __link: Link

    def __new__(cls, /, *arguments: object, **keywords: object) -> Self:
        # Not in __init__, so that a subclass's own need not call ours.
        kernel = super().__new__(cls)
        if link := current_link.get(None):
            attach(kernel, link)
        return kernel

    # To write

    def execute(self, code: str, /) -> object:
        """Runs a cell. What it returns is shown as `display` would show it, and an exception is the error."""
        raise NotImplementedError

    def complete(self, word: str, /) -> Iterable[str] | Mapping[str, Any] | None:
        """What may replace the word before the cursor, or else the content of a complete_reply."""
        return None

    def inspect(self, word: str, /) -> object:
        """What to show about the word at the cursor, or None."""
        return None

    def is_complete(self, code: str, /) -> bool | str | Mapping[str, Any] | None:
        """Whether a console should run this now. It may also be a status, or a whole reply."""
        return None

    def on_comm_open(self, comm: Comm, data: Json, buffers: list[bytes], /) -> None:
        """A client has opened a comm. Raise to refuse it."""
        raise KernelError("NotSupported", f"This kernel has no comm target {comm.target!r}.")

    def on_comm_message(self, comm: Comm, data: Json, buffers: list[bytes], /) -> None:
        """A client has sent a message on an open comm."""

    def on_comm_close(self, comm: Comm, data: Json, buffers: list[bytes], /) -> None:
        """A client has closed a comm."""

    def interrupt(self) -> None:
        """Write it to stop the engine in your own way, in place of a KeyboardInterrupt in the run's thread.

        It is called on the server's thread, and must not block.
        """

    def close(self) -> None:
        """The run is over, for whatever reason. Any request has been interrupted, and has ended."""

    # To call

    @property
    def launch(self) -> Json:
        """As the start callback has it: `kernelspec`, `cwd`, `env`, `run_id` and perhaps `files`."""
        return self.__link.launch

    @property
    def request(self) -> Json:
        """The whole message that is being answered."""
        return self.__link.request

    @property
    def is_restoring(self) -> bool:
        """Whether a Restore is running this cell again."""
        return self.request.get("metadata", {}).get("restoring") is True

    @property
    def interrupted(self) -> threading.Event:
        """Set once the present request is to stop."""
        return self.__link.interrupted

    def print(
        self, *values: object, sep: str = " ", end: str = "\n", stderr: bool = False, flush: bool = True
    ) -> None:
        """Text is always sent at once, whatever `flush` is."""
        text = sep.join(map(str, values)) + end
        self.publish("stream", {"name": "stderr" if stderr else "stdout", "text": text})

    def display(self, value: object, *, display_id: str | None = None, update: bool = False) -> None:
        """Shows a string, a dict by MIME type, or any other object as IPython would."""
        content = mime_bundle(value) | ({"transient": {"display_id": display_id}} if display_id else {})
        self.publish("update_display_data" if update else "display_data", content)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        return self.__link.ask(str(prompt), password)

    def open_comm(
        self, target: str, data: Json | None = None, buffers: Buffers = (), metadata: Json | None = None
    ) -> Comm:
        comm = Comm(self.__link, uuid.uuid4().hex, target)
        content = {"comm_id": comm.id, "target_name": target, "data": data}
        self.__link.publish("comm_open", content, buffers=_encoded(buffers), metadata=metadata)
        return comm

    def publish(self, msg_type: str, content: Json) -> None:
        """Any other message on iopub, such as clear_output."""
        self.__link.publish(msg_type, content)

    def end(self, reason: str) -> None:
        """Ends the run: "lost" if the platform took its engine, and anything else for a crash."""
        self.__link.end(reason)


def attach(kernel: Kernel, link: Link) -> None:
    object.__setattr__(kernel, "_Kernel__link", link)  # Its class may be frozen.


def _encoded(buffers: Buffers) -> list[str]:
    return [base64.b64encode(buffer).decode() for buffer in buffers]
