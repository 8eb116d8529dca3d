"""The real actors and a scripted host, on trio's virtual clock."""

import itertools
import json
from contextlib import asynccontextmanager

import trio
from trio.testing import wait_all_tasks_blocked as settle

from ganymede.actors.kernel.handle import Place
from ganymede.actors.system import start_actors
from ganymede.backends.chain import KernelChain
from ganymede.backends.in_app.inbox import PythonInbox
from ganymede.config import Policy
from ganymede.protocol.message import Author, from_object, to_json
from ganymede.sim.machine import Machine, Process
from support.client import kind, message
from support.hosts import FakeHost


class Stage:
    def __init__(self, nursery, policy, **services):
        self.nursery = nursery
        self.inbox = PythonInbox()
        self.host = FakeHost(self)
        self.started_at = []
        self.registered = KernelChain(self.inbox)
        self.registered.register(b'{"name": "fake"}', self)
        ids = (f"id-{number}" for number in itertools.count())
        self.author = Author(lambda: next(ids), trio.current_time)
        self.machine = Machine()
        storage = Process(self.machine, "server", "/state").storage("server")
        self.actors = start_actors(
            nursery, self.registered, storage, self.author, policy, **{"can_share": True} | services
        )
        self.kernels = self.actors.kernels

    def start(self, kernel_id, launch_json):
        self.started_at.append(trio.current_time())
        return self.host.start(kernel_id, json.loads(launch_json))

    def send(self, kernel_id, channel, msg_json):
        self.host.send(kernel_id, channel, json.loads(msg_json))

    def stop(self, kernel_id):
        self.host.stop(kernel_id)

    def deliver(self, kernel_id, channel, message):
        return self.inbox.deliver(kernel_id, channel, json.dumps(message).encode())

    async def start_kernel(self):
        self.kernel = await self.kernels.start(await self.registered.find("fake"), Place())
        await settle()
        return self.kernel

    async def end(self, reason):
        self.inbox.ended(self.kernel.id, reason)
        await settle()

    async def attach(self, name="client", reads=True):
        viewer = Viewer(self.kernel, name, reads)
        await self.nursery.start(viewer.watch)
        await settle()
        return viewer

    @property
    def state(self):
        return self.kernel.snapshot().state

    @property
    def tally(self):
        return self.kernel.snapshot().tally


class Viewer:
    def __init__(self, kernel, name, reads):
        self.kernel = kernel
        self.name = name
        self.reads = trio.Event()
        self.confirms = True
        self.seen = []
        self._scope = trio.CancelScope()
        if reads:
            self.reads.set()

    async def watch(self, task_status):
        with self._scope:
            async with self.kernel.attach(self.name, may_return=True) as reader:
                task_status.started()
                await self.reads.wait()
                while batch := await reader.take():
                    self.seen += [json.loads(to_json(message)) for message in batch]
                    if self.confirms:
                        reader.confirm(reader.position)

    async def leave(self):
        self._scope.cancel()
        await settle()

    async def send(self, msg_type, content=None, channel="shell", **options):
        sent = message(msg_type, content, **options)
        await self.kernel.submit(self.name, from_object(channel, sent))
        await settle()
        return sent

    async def execute(self, code, **options):
        return await self.send("execute_request", {"code": code}, **options)

    def answers_to(self, request):
        return [m for m in self.seen if m["parent_header"].get("msg_id") == request["header"]["msg_id"]]

    def outcome(self, request):
        replies = [m for m in self.answers_to(request) if kind(m).endswith("_reply")]
        assert len(replies) <= 1
        return replies[0]["content"]["status"] if replies else None

    def announcements(self):
        statuses = (m for m in self.seen if not m["parent_header"] and kind(m) in ("restarting", "dead"))
        return [(kind(m), m["content"]["reason"]) for m in statuses]


@asynccontextmanager
async def staged(services=None, **policy):
    async with trio.open_nursery() as nursery:
        yield Stage(nursery, Policy(**policy), **services or {})
        nursery.cancel_scope.cancel()


async def wait(seconds):
    await trio.sleep(seconds)
    await settle()
