"""What only a Python host can do."""

import asyncio
import sys

import trio
from support.client import Client, content_of, result
from support.hosts import FakeHost
from support.programs import run, running

import ganymede


async def run_a_cell():
    with ganymede.start(local_kernels=False) as server, Client(server.url) as client:
        server.register({"name": "fake"}, FakeHost(server))
        return result(client.kernel().run("hello"))


def test_a_host_may_have_any_event_loop():
    assert asyncio.run(run_a_cell()) == trio.run(run_a_cell) == "hello"


def test_a_callback_that_raises_fails_only_its_own_request(client):
    kernel = client.kernel()
    client.host.send = lambda *_: 1 / 0
    assert "ZeroDivisionError" in content_of(kernel.run("1"), "error")["evalue"]
    del client.host.send
    assert result(kernel.run("2")) == "2"


def test_stopping_from_a_callback_is_refused(client):
    kernel = client.kernel()
    client.host.send = lambda *_: client.server.stop()
    assert "its own callbacks" in content_of(kernel.run("1"), "error")["evalue"]
    del client.host.send


HOST = """
import importlib.machinery, sys, ganymede
from ganymede.kernels.sqlite import SPEC, SqliteKernel

with ganymede.start() as server:
    server.register(SPEC, SqliteKernel)
    print(server.url, flush=True)
    input()
    print([
        name for name, module in sys.modules.items()
        if isinstance(getattr(module, "__loader__", None), importlib.machinery.ExtensionFileLoader)
        and name.partition(".")[0] not in sys.stdlib_module_names
    ], flush=True)
    input()
"""


def compiled_modules_after_a_cell_on(kernel_name):
    with running([sys.executable, "-c", HOST]) as (process, url), Client(url) as client:
        client.json("GET", "api/kernelspecs")
        kernel_id = client.open_session("a.ipynb", kernel_name)["kernel"]["id"]
        client.attach(kernel_id).run("select 1")
        print(file=process.stdin, flush=True)
        return process.stdout.readline().strip()


def test_a_cell_on_an_in_app_kernel_imports_no_compiled_third_party_module():
    assert compiled_modules_after_a_cell_on("sqlite") == "[]"
    assert "zmq" in compiled_modules_after_a_cell_on("python3")


def test_a_host_may_exit_without_stopping():
    assert run(sys.executable, "-c", "import ganymede; ganymede.start()") == ""
