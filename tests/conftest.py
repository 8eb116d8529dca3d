import os
from contextlib import ExitStack

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright
from support.browser import Window, launch_chromium
from support.client import Client
from support.gateways import gateway
from support.hosts import FakeHost
from support.programs import PROJECT, build_c, run, running
from support.shipping import bundle, made_once, with_swift

import ganymede
from ganymede.actors.rooms import awake, registry

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_jupyter_dirs(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own Jupyter files."""
    home = tmp_path_factory.mktemp("jupyter")
    for name in [name for name in os.environ if name.startswith("JUPYTER")]:
        monkeypatch.delenv(name)
    for name in (
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTER_CONFIG_DIR",
        "IPYTHONDIR",
        "XDG_DATA_HOME",
    ):
        monkeypatch.setenv(name, str(home / name.lower()))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, tmp_path):
    """Starts a server with a kernel named `fake`. The client has `.server` and `.host`."""

    def serve(**config):
        server = stack.enter_context(ganymede.start(**{"root_dir": tmp_path, "testing": True} | config))
        client = stack.enter_context(Client(server.url))
        client.server, client.host = server, FakeHost(server)
        server.register({"name": "fake"}, client.host)
        return client

    return serve


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture(scope="session")
def kernel_gateway(tmp_path_factory):
    with gateway("kernel gateway", tmp_path_factory.mktemp("kg")) as url:
        yield url


@pytest.fixture(scope="session")
def echo_host_program(tmp_path_factory):
    return build_c("c/echo_host.c", tmp_path_factory.mktemp("c"))


@pytest.fixture
def c_client(stack, echo_host_program, tmp_path):
    """A client of a compiled C app, whose kernel is named `echo`."""
    process, url = stack.enter_context(running([echo_host_program, f'{{"root_dir": "{tmp_path}"}}']))
    client = stack.enter_context(Client(url))
    client.process = process
    return client


@pytest.fixture
def manual_sync(monkeypatch):
    """Rooms look at their files and save only when asked to."""
    monkeypatch.setattr(registry, "WATCH_EVERY_SECS", 3600)
    monkeypatch.setattr(awake, "SAVE_AFTER_SECS", 3600)
    monkeypatch.setattr(awake, "LONGEST_WAIT_SECS", 3600)


@pytest.fixture(scope="session")
def lab_bundle(tmp_path_factory):
    return made_once(tmp_path_factory, "lab-bundle", lambda out: bundle(out, "--lab"))


@pytest.fixture(scope="session")
def swift_products(tmp_path_factory):
    """Where the package and its tests have been built. Any warning is an error."""

    def build(folder):
        strict = ["-Xswiftc", "-warnings-as-errors"]
        run(*with_swift("swift", "build", "--build-tests", "--scratch-path", folder, *strict), cwd=PROJECT)

    return made_once(tmp_path_factory, "swift", build)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def new_window(browser, stack):
    """Each has cookies of its own. None may have logged an error by the end."""
    windows = []

    def new_window():
        windows.append(Window(stack.enter_context(browser.new_context()).new_page()))
        return windows[-1]

    yield new_window
    errors = [error for window in windows for error in window.unexpected_errors()]
    # JupyterLab's debugger expects no failure, even of a question that the kernel's end cuts off.
    cut_off = ("reading 'isStarted'", "Canceled future for debug_request")
    errors = [error for error in errors if not any(sign in error for sign in cut_off)]
    # On any server, each page's widget manager is sent the answers to the others' and complains.
    assert [error for error in errors if len(windows) == 1 or "Comm not found" not in error] == []
