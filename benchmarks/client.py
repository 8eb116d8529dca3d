"""A client that costs as little as Python allows, so that the servers' differences show."""

import http.client
import itertools
import json
import socket
import struct
import uuid
from urllib.parse import parse_qs, urlsplit

_ids = itertools.count()


class Http:
    def __init__(self, url):
        parts = urlsplit(url)
        self.address = (parts.hostname, parts.port)
        self.token = parse_qs(parts.query).get("token", [""])[0]

    def raw(self, method, path, body=None):
        connection = http.client.HTTPConnection(*self.address, timeout=300)
        try:
            headers = {"authorization": f"token {self.token}", "content-type": "application/json"}
            headers["accept"] = "application/json, text/event-stream"  # MCP asks for it.
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        assert response.status < 300, (method, path, response.status, data[:200])
        return data

    def call(self, method, path, body=None):
        return json.loads(self.raw(method, path, body and json.dumps(body)) or "null")

    def open_session(self, kernel, path=None):
        path = path or f"{uuid.uuid4().hex}.ipynb"
        body = {"path": path, "name": path, "type": "notebook", "kernel": {"name": kernel}}
        return self.call("POST", "/api/sessions", body)

    def attach(self, session):
        path = f"/api/kernels/{session['kernel']['id']}/channels?session_id={session['id']}"
        return Socket(self.address, path, self.token, session["id"])


class Socket:
    """In the legacy framing, which all three servers speak."""

    def __init__(self, address, path, token="", session_id=""):
        self._session_id = session_id  # jupyverse routes replies by the header's.
        self.socket = socket.create_connection(address, 60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb", 2**18)
        self.socket.sendall(
            f"GET {path} HTTP/1.1\r\nHost: {address[0]}:{address[1]}\r\nAuthorization: token {token}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        assert b" 101 " in self._file.readline()
        while self._file.readline().strip():
            pass

    def send(self, payload, opcode=1):
        size = len(payload)
        if size >= 2**16:
            self.socket.sendall(struct.pack("!BBQ4x", 0x80 | opcode, 0xFF, size))
            self.socket.sendall(payload)
        else:
            length = bytes([0x80 | size]) if size < 126 else struct.pack("!BH", 0xFE, size)
            self.socket.sendall(bytes([0x80 | opcode]) + length + bytes(4) + payload)

    def receive(self):
        while True:
            first, size = self._file.read(2)
            if size >= 126:
                size = int.from_bytes(self._file.read(2 if size == 126 else 8), "big")
            payload = self._file.read(size)
            if first & 0xF == 9:
                self.send(payload, opcode=10)
            elif first & 0xF == 8:
                raise ConnectionError("the server closed the socket")
            else:
                return payload

    def execute(self, code):
        msg_id = f"request-{next(_ids)}-"
        header = {
            "msg_id": msg_id,
            "msg_type": "execute_request",
            "session": self._session_id,
            "username": "",
        }
        header |= {"version": "5.3", "date": "2026-01-01T00:00:00.000000Z"}
        request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code}}
        self.send(json.dumps(request | {"channel": "shell"}).encode())
        return msg_id.encode()

    def run(self, code):
        """Returns the stream messages, unparsed, once both the reply and idle have come."""
        msg_id, streams, awaited = self.execute(code), [], 2
        while awaited:
            payload = self.receive()
            if b'"stream"' in payload:
                streams.append(payload)
            elif msg_id in payload and (b'"execute_reply"' in payload or b'"idle"' in payload):
                awaited -= 1
        return streams

    def wait_for(self, text):
        while text not in self.receive():
            pass

    def close(self):
        self._file.close()
        self.socket.close()
