"""A scripted kernel host, and the C library behind the same methods as the Python API."""

import ctypes
import json
import os
import sys
import threading
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_double, c_int, c_void_p

from support.client import message


class FakeHost:
    """Answers at once, from inside the callback. A cell's result is its code; `hang` never finishes."""

    def __init__(self, server):
        self.server = server
        self.calls = []
        self.threads = set()
        self.launches = []
        self.received = []
        self.start_results = []
        self.ignores = set()
        self.count = 0

    def start(self, kernel_id, launch):
        self._note("start", kernel_id)
        self.launches.append(launch)
        return self.start_results.pop(0) if self.start_results else 0

    def send(self, kernel_id, channel, request):
        self.received.append(request | {"channel": channel})
        msg_type, content = request["header"]["msg_type"], request["content"]
        self._note(msg_type, kernel_id)
        if msg_type in self.ignores or channel == "stdin":
            return
        self.say(kernel_id, request, "status", {"execution_state": "busy"})
        if msg_type == "execute_request":
            self.count += 1
            count = {"execution_count": self.count}
            self.say(kernel_id, request, "execute_input", {"code": content["code"]} | count)
            if content["code"] == "hang":
                return
            self.say(
                kernel_id,
                request,
                "execute_result",
                {"data": {"text/plain": content["code"]}, "metadata": {}} | count,
            )
        elif msg_type == "comm_msg":
            self.say(kernel_id, request, "comm_msg", content, buffers=request["buffers"])
        self.finish(kernel_id, request, channel)

    def stop(self, kernel_id):
        self._note("stop", kernel_id)

    def release(self):
        self._note("release", None)

    def finish(self, kernel_id, request, channel="shell"):
        msg_type = request["header"]["msg_type"]
        if msg_type.endswith("_request"):
            extra = (
                {"capabilities": {"fs": True}, "language_info": {"name": ""}}
                if msg_type == "kernel_info_request"
                else {}
            )
            reply = {"status": "ok", "execution_count": self.count} | extra
            self.say(kernel_id, request, msg_type.replace("request", "reply"), reply, channel)
        self.say(kernel_id, request, "status", {"execution_state": "idle"})

    def say(self, kernel_id, parent, msg_type, content, channel="iopub", **extra):
        return self.server.deliver(kernel_id, channel, message(msg_type, content, parent=parent) | extra)

    def print(self, kernel_id, parent, text):
        return self.say(kernel_id, parent, "stream", {"name": "stdout", "text": text})

    def names(self):
        return [name for name, _ in self.calls]

    def codes(self):
        return [m["content"]["code"] for m in self.received if m["header"]["msg_type"] == "execute_request"]

    def _note(self, name, kernel_id):
        self.threads.add(threading.get_ident())
        self.calls.append((name, kernel_id))


class Callbacks(ctypes.Structure):
    _fields_ = (
        ("ctx", c_void_p),
        ("start", CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p)),
        ("send", CFUNCTYPE(None, c_void_p, c_char_p, c_char_p, c_char_p)),
        ("stop", CFUNCTYPE(None, c_void_p, c_char_p)),
        ("release", CFUNCTYPE(None, c_void_p)),
    )


class CError(Exception):
    pass


def load_library():
    library = ctypes.CDLL(os.environ.get("GANYMEDE_TEST_LIBRARY") or f"{sys.prefix}/lib/libganymede.so")
    for name, result, arguments in [
        ("server_start", c_void_p, [c_char_p, POINTER(c_void_p)]),
        ("server_url", c_char_p, [c_void_p]),
        ("version", c_char_p, []),
        ("server_observe", c_int, [c_void_p, c_void_p, c_void_p]),
        ("server_suspend", c_int, [c_void_p, c_double]),
        ("server_resume", c_int, [c_void_p, POINTER(c_void_p)]),
        ("kernel_unregister", c_int, [c_void_p, c_char_p, POINTER(c_void_p)]),
        ("kernel_log", None, [c_void_p, c_char_p, c_char_p, c_char_p]),
        ("server_stop", None, [c_void_p]),
        ("string_free", None, [c_void_p]),
        ("kernel_register", c_int, [c_void_p, c_char_p, POINTER(Callbacks), POINTER(c_void_p)]),
        ("kernel_deliver", c_int, [c_void_p, c_char_p, c_char_p, c_char_p]),
        ("kernel_ended", None, [c_void_p, c_char_p, c_char_p]),
    ]:
        function = getattr(library, f"ganymede_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _bytes(value):
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value, default=str)).encode()


class CServer:
    CONTEXT = 0x5EED

    def __init__(self, **config):
        self.library = load_library()
        self._kept = []
        error = c_void_p()
        self.handle = self.library.ganymede_server_start(_bytes(config), byref(error))
        self._raise(error, failed=not self.handle)

    @property
    def url(self):
        return self.library.ganymede_server_url(self.handle).decode()

    def observe(self, observer):
        def event(ctx, text):
            observer(json.loads(text) if ctx == self.CONTEXT else None)

        self._kept.append(pointer := observer and CFUNCTYPE(None, c_void_p, c_char_p)(event))
        assert self.library.ganymede_server_observe(self.handle, self.CONTEXT, pointer) == 0

    def suspend(self, seconds):
        return self.library.ganymede_server_suspend(self.handle, seconds) == 0

    def resume(self):
        self._raise(error := c_void_p(), self.library.ganymede_server_resume(self.handle, byref(error)))

    def unregister(self, name):
        error = c_void_p()
        self._raise(error, self.library.ganymede_kernel_unregister(self.handle, _bytes(name), byref(error)))

    def log(self, kernel_id, source, text):
        self.library.ganymede_kernel_log(self.handle, _bytes(kernel_id), _bytes(source), _bytes(text))

    def register(self, spec, host):
        def start(ctx, kernel_id, launch):
            return host.start(kernel_id.decode(), json.loads(launch)) if ctx == self.CONTEXT else 1

        functions = {
            "start": start,
            "send": lambda _, kernel_id, channel, text: host.send(
                kernel_id.decode(), channel.decode(), json.loads(text)
            ),
            "stop": lambda _, kernel_id: host.stop(kernel_id.decode()),
            "release": lambda _: host.release(),
        }
        types = dict(Callbacks._fields_)
        pointers = {
            name: types[name](function) for name, function in functions.items() if getattr(host, name)
        }
        self._kept.append(pointers)
        table, error = Callbacks(ctx=self.CONTEXT, **pointers), c_void_p()
        failed = self.library.ganymede_kernel_register(self.handle, _bytes(spec), byref(table), byref(error))
        ctypes.memset(byref(table), 0, ctypes.sizeof(table))  # The server must have its own copy.
        self._raise(error, failed)

    def deliver(self, kernel_id, channel, message):
        return self.library.ganymede_kernel_deliver(
            self.handle, _bytes(kernel_id), _bytes(channel), _bytes(message)
        )

    def ended(self, kernel_id, reason=None):
        self.library.ganymede_kernel_ended(self.handle, _bytes(kernel_id), _bytes(reason))

    def stop(self):
        self.library.ganymede_server_stop(self.handle)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def _raise(self, error, failed):
        assert bool(error) == bool(failed)
        if failed:
            text = ctypes.string_at(error).decode()
            self.library.ganymede_string_free(error)
            raise CError(text)
