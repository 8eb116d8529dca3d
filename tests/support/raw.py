"""A kernel websocket that reads, and answers pings, only when told to."""

import json
import socket

from wsproto import ConnectionType, WSConnection, events

from support.client import PATIENCE, answers, kind, message


class RawSocket:
    def __init__(self, client, kernel_id, session_id="raw"):
        self.socket = socket.create_connection(client.address, PATIENCE)
        self._parser = WSConnection(ConnectionType.CLIENT)
        target = f"/api/kernels/{kernel_id}/channels?session_id={session_id}&token={client.token}"
        self.send_event(events.Request("localhost", target))
        assert isinstance(self.next_event(), events.AcceptConnection)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def send_event(self, event):
        self.socket.sendall(self._parser.send(event))

    def execute(self, code):
        request = message("execute_request", {"code": code})
        self.send_event(events.TextMessage(json.dumps(request)))
        return request

    def next_event(self):
        while not (event := next(self._parser.events(), None)):
            self._parser.receive_data(self.socket.recv(2**16) or None)
        return event

    def receive(self):
        text = ""
        while True:
            event = self.next_event()
            assert not isinstance(event, events.CloseConnection), event
            if isinstance(event, events.Ping):
                self.send_event(event.response())
            elif (text := text + event.data) and event.message_finished:
                return json.loads(text)

    def rest(self):
        """The messages up to the server's close frame. Answers no ping."""
        seen, text = [], ""
        while not isinstance(event := self.next_event(), events.CloseConnection):
            if (
                isinstance(event, events.TextMessage)
                and (text := text + event.data)
                and event.message_finished
            ):
                seen.append(json.loads(text))
                text = ""
        return seen

    def until(self, wanted, request=None):
        seen = [self.receive()]
        while kind(seen[-1]) != wanted or (request and not answers(seen[-1], request)):
            seen.append(self.receive())
        return seen
