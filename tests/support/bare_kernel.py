"""A ZeroMQ kernel that starts fast and costs almost nothing. It runs a cell with `exec`.

A cell can call say(text), publish(msg_type, content) and flood(lines), and use `iopub` and `sign`.
"""

import hmac
import itertools
import json
import signal
import sys
import time

import zmq

with open(sys.argv[1]) as file:
    connection = json.load(file)
context, ids, parent, count = zmq.Context(), itertools.count(), b"{}", 0
HEADER = (
    b'{"msg_id":"bare-%d","msg_type":"%b","session":"bare","username":"","version":"5.3",'
    b'"date":"2026-01-01T00:00:00.000000Z"}'
)
signer = hmac.new(connection["key"].encode(), digestmod="sha256")


def bind(name, kind):
    socket = context.socket(kind)
    socket.sndhwm = 0
    pattern = (
        "ipc://{}-{}" if connection["transport"] == "ipc" and "--only-tcp" not in sys.argv else "tcp://{}:{}"
    )
    socket.bind(pattern.format(connection["ip"], connection[name + "_port"]))
    return socket


iopub = bind("iopub", zmq.PUB)
stdin, heartbeat, control, shell = (bind(name, zmq.ROUTER) for name in ("stdin", "hb", "control", "shell"))


def sign(msg_type, content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    parts = [HEADER % (next(ids), msg_type.encode()), parent, b"{}", content]
    signature = signer.copy()
    signature.update(b"".join(parts))
    return [b"<IDS|MSG>", signature.hexdigest().encode(), *parts]


def send(socket, frames):
    for frame in frames[:-1]:
        socket.send(frame, 2)
    socket.send(frames[-1])


def publish(msg_type, content, buffers=()):
    send(iopub, [*sign(msg_type, content), *buffers])


def say(text):
    publish("stream", {"name": "stdout", "text": text})


def flood(lines, width=0, pause=0):
    for line in range(lines) if lines else itertools.count():
        if interrupted:
            raise KeyboardInterrupt
        publish("stream", b'{"name":"stdout","text":"%*d\\n"}' % (width, line))
        if pause:
            time.sleep(pause)


def execute(code):
    global count
    count += 1
    interrupted.clear()
    publish("execute_input", {"code": code, "execution_count": count})
    try:
        exec(code, globals())
    except (Exception, KeyboardInterrupt) as problem:
        error = {"ename": type(problem).__name__, "evalue": str(problem), "traceback": []}
        publish("error", error)
        return {"status": "error", "execution_count": count} | error
    return {"execution_count": count, "user_expressions": {}, "payload": []}


def handle(socket):
    global parent
    frames = socket.recv_multipart()
    start = frames.index(b"<IDS|MSG>")
    parent, _, _, content, *buffers = frames[start + 2 :]
    msg_type, reply = json.loads(parent)["msg_type"], {"status": "ok"}
    publish("status", {"execution_state": "busy"})
    if msg_type == "execute_request":
        reply |= execute(json.loads(content)["code"])
    elif msg_type == "kernel_info_request":
        reply |= {"protocol_version": "5.3", "implementation": "bare", "language_info": {"name": "python"}}
    elif msg_type == "comm_msg":
        publish("comm_msg", content, buffers)
    if msg_type.endswith("_request"):
        send(socket, frames[:start] + sign(msg_type.replace("request", "reply"), reply))
    publish("status", {"execution_state": "idle"})
    if msg_type == "shutdown_request":
        context.destroy(linger=500)
        sys.exit()


interrupted = []
signal.signal(signal.SIGINT, lambda *_: interrupted.append(True))
poller = zmq.Poller()
poller.register(shell, zmq.POLLIN)
poller.register(control, zmq.POLLIN)
while True:
    for ready, _ in poller.poll():
        handle(ready)
