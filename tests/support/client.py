"""A Jupyter client that shares no code with the server."""

import json
import struct
import time
import uuid
from contextlib import ExitStack, suppress
from itertools import accumulate, pairwise
from urllib.parse import parse_qs, urlsplit

import httpx
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

V1 = "v1.kernel.websocket.jupyter.org"
PARTS = ("header", "parent_header", "metadata", "content")
PATIENCE = 30


def eventually(probe):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def message(msg_type, content=None, *, channel="shell", parent=None, metadata=None, **header):
    header = {
        "msg_id": uuid.uuid4().hex,
        "msg_type": msg_type,
        "session": "test",
        "username": "",
        "version": "5.3",
    } | header
    return {
        "channel": channel,
        "header": header,
        "parent_header": parent["header"] if parent else {},
        "metadata": metadata or {},
        "content": content or {},
    }


def kind(message):
    """`idle` or `restarting` for a status, and the type for any other message."""
    msg_type = message["header"]["msg_type"]
    return message["content"]["execution_state"] if msg_type == "status" else msg_type


def content_of(messages, wanted):
    (found,) = (m["content"] for m in messages if kind(m) == wanted)
    return found


def printed(messages):
    return "".join(m["content"]["text"] for m in messages if kind(m) == "stream")


def result(messages):
    return content_of(messages, "execute_result")["data"]["text/plain"]


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"a browser cannot parse {constant}")

    return json.loads(text if isinstance(text, str) else text.decode(), parse_constant=refuse)


class Client(httpx.Client):
    def __init__(self, url):
        parts = urlsplit(url)
        self.url = url
        self.address = (parts.hostname, parts.port)
        self.token = parse_qs(parts.query).get("token", [""])[0]
        self._sockets = ExitStack()
        headers = {"authorization": f"token {self.token}"} if self.token else {}
        super().__init__(
            base_url=parts._replace(query="").geturl(), headers=headers, timeout=PATIENCE, trust_env=False
        )

    def __exit__(self, *exception):
        self._sockets.close()
        super().__exit__(*exception)

    def json(self, method, path, body=None, *, status=None, **options):
        response = self.request(method, path, json=body, **options)
        assert response.status_code == status if status else response.is_success, (response, response.text)
        return response.json() if response.content else None

    def start(self, name="fake", **body):
        return self.json("POST", "api/kernels", {"name": name, **body}, status=201)["id"]

    def start_ready(self, name="fake", **body):
        kernel_id = self.start(name, **body)
        self.wait_for(kernel_id, state="idle")
        return kernel_id

    def open_session(self, path, kernel="fake", **body):
        return self.json(
            "POST", "api/sessions", {"path": path, "kernel": {"name": kernel}, **body}, status=201
        )

    def model(self, kernel_id):
        return self.json("GET", f"api/kernels/{kernel_id}")

    def wait_for(self, kernel_id, **lifecycle):
        eventually(lambda: lifecycle.items() <= self.model(kernel_id)["lifecycle"].items())

    def log(self, kernel_id, source=None):
        lines = self.json("GET", f"api/kernels/{kernel_id}/log")["lines"]
        return "\n".join(line["text"] for line in lines if source in (None, line["source"]))

    def end_run(self, kernel_id, reason):
        self.json("POST", f"api/testing/kernels/{kernel_id}/end", {"reason": reason}, status=204)

    def submit(self, kernel_id, body, route="execute"):
        """The location to poll."""
        response = self.post(f"api/kernels/{kernel_id}/{route}", json=body)
        assert response.status_code == 202, response.text
        return response.headers["location"]

    def poll(self, location, status=200):
        url = self.base_url.join(location)
        return eventually(lambda: (response := self.get(url)).status_code == status and response.json())

    def run_cells(self, kernel_id, path, cells):
        return self.poll(self.submit(kernel_id, {"path": path, "cells": cells}))

    def plan(self, kernel_id):
        return self.json("GET", f"api/kernels/{kernel_id}/restore")

    def restore(self, kernel_id, **body):
        return self.poll(self.submit(kernel_id, body, "restore"))

    def websocket(self, path, **options):
        defaults = {
            "additional_headers": {"authorization": f"token {self.token}"},
            "max_size": None,
            "max_queue": None,
            "proxy": None,
            "close_timeout": 5,
            "ping_interval": None,
        }
        return self._sockets.enter_context(
            connect("ws" + str(self.base_url)[4:] + path, **defaults | options)
        )

    def attach(self, kernel_id, session_id=None, v1=False, **options):
        path = f"api/kernels/{kernel_id}/channels?session_id={session_id or uuid.uuid4()}"
        return Channels(self.websocket(path, subprotocols=[V1] if v1 else None, **options), kernel_id)

    def kernel(self, name="fake", **options):
        return self.attach(self.start_ready(name), **options)


class Channels:
    def __init__(self, socket, kernel_id):
        self.socket = socket
        self.id = kernel_id

    def send(self, msg_type, content=None, *, buffers=(), **options):
        sent = message(msg_type, content, **options)
        self.socket.send((encode_v1 if self.socket.subprotocol == V1 else encode_legacy)(sent, buffers))
        return sent

    def execute(self, code, *, metadata=None, **content):
        options = {"silent": False, "store_history": True, "allow_stdin": True, "stop_on_error": True}
        return self.send("execute_request", {"code": code} | options | content, metadata=metadata)

    def receive(self):
        return (decode_v1 if self.socket.subprotocol == V1 else decode_legacy)(self.socket.recv(PATIENCE))

    def until(self, wanted, request=None):
        """All that comes, up to and with the first message of this kind."""
        seen = [self.receive()]
        while kind(seen[-1]) != wanted or (request and not answers(seen[-1], request)):
            seen.append(self.receive())
        return seen

    def finish(self, request, already=()):
        """What answers the request, up to both its reply and its idle."""
        seen, awaited = [], {"idle", request["header"]["msg_type"].replace("request", "reply")}
        awaited -= {kind(m) for m in already if answers(m, request)}
        while awaited:
            if answers(received := self.receive(), request):
                seen.append(received)
                awaited.discard(kind(received))
        return seen

    def run(self, code, **options):
        return self.finish(self.execute(code, **options))

    def ask(self, msg_type, content=None, **options):
        return content_of(
            self.finish(self.send(msg_type, content, **options)), msg_type.replace("request", "reply")
        )

    def close(self):
        """Closes cleanly, and returns what had still come."""
        self.socket.close()
        return self.rest()

    def rest(self):
        seen = []
        with suppress(ConnectionClosed):
            while True:
                seen.append(self.receive())
        return seen


def answers(message, request):
    return message["parent_header"].get("msg_id") == request["header"]["msg_id"]


def encode_v1(message, buffers=()):
    parts = [
        message["channel"].encode(),
        *(json.dumps(message[part], separators=(",", ":")).encode() for part in PARTS),
        *buffers,
    ]
    offsets = list(accumulate(map(len, parts), initial=8 * (len(parts) + 2)))
    return struct.pack(f"<{len(offsets) + 1}Q", len(offsets), *offsets) + b"".join(parts)


def decode_v1(frame):
    offsets = struct.unpack_from(f"<{int.from_bytes(frame[:8], 'little')}Q", frame, 8)
    channel, *parts = (frame[start:end] for start, end in pairwise(offsets))
    return dict(
        zip(PARTS, map(strict_json, parts[:4]), strict=True), channel=channel.decode(), buffers=parts[4:]
    )


def encode_legacy(message, buffers=()):
    if not buffers:
        return json.dumps(message)
    parts = [json.dumps(message).encode(), *buffers]
    offsets = list(accumulate(map(len, parts), initial=4 * (len(parts) + 1)))[:-1]
    return struct.pack(f">{len(parts) + 1}I", len(parts), *offsets) + b"".join(parts)


def decode_legacy(frame):
    if isinstance(frame, str):
        return strict_json(frame)
    offsets = struct.unpack_from(f">{int.from_bytes(frame[:4], 'big')}I", frame, 4)
    text, *buffers = (frame[start:end] for start, end in pairwise((*offsets, len(frame))))
    return strict_json(text) | {"buffers": buffers}
