import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from urllib.parse import urlsplit

import click
from attrs import asdict, frozen

import ganymede
from ganymede import jupyter_dirs
from ganymede.backends.local.connection_file import write_private
from ganymede.cli.options import with_config
from ganymede.config import Config
from ganymede.kernels.sqlite import SPEC, SqliteKernel
from ganymede.protocol import jsontext


@click.command()
@with_config()
def serve(config: Config) -> None:
    """Run the server, with its own in-app sqlite kernel. Prints its URL."""
    with daemon(config) as running:
        click.echo(running.server.url)
        running.wait()


@frozen
class Daemon:
    server: ganymede.Server
    stopping: threading.Event
    """Set by SIGINT, SIGTERM and SIGHUP."""

    def wait(self) -> None:
        while not self.stopping.wait(1):
            if not self.server.is_running:
                raise click.ClickException("The server failed.")


@contextmanager
def daemon(config: Config, *, is_for_one_job: bool = False) -> Iterator[Daemon]:
    """One that is for one job is not listed, and leaves a killed server's sessions to a server that stays."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    running = Daemon(server := ganymede.Server(config), threading.Event())
    hangs_up = signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN  # It is ignored under nohup.
    for number in (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])):
        # From a thread, because the handler may run while this thread holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=running.stopping.set).start())
    server.listen([(SPEC, SqliteKernel)], takes_over=not is_for_one_job)
    with server, nullcontext() if is_for_one_job else _listed(server, config):
        yield running


def settings_of(config: Config) -> dict[str, str]:
    """Those that bear on what a client can do, in a form that another process can compare with its own."""
    how_to_reach = (
        "ip",
        "port",
        "base_url",
        "token",
        "gateway_token",
        "static_dir",
        "allow_origins",
        "mcp",
        "lab",
    )
    return {name: str(value) for name, value in asdict(config).items() if name not in how_to_reach}


@contextmanager
def _listed(server: ganymede.Server, config: Config) -> Iterator[None]:
    """Where `jupyter server list` looks."""
    url = urlsplit(server.url)
    info = {
        "url": url._replace(query="").geturl(),
        "hostname": url.hostname,
        "port": url.port,
        "sock": "",
        "secure": False,
        "base_url": config.base_url,
        "token": config.token,
        "password": False,
        "root_dir": str(config.root_dir),
        "pid": os.getpid(),
        "version": ganymede.__version__,
        "server": "ganymede",
        "settings": settings_of(config),
    }
    path = jupyter_dirs.writable_runtime_dir(config.state_dir) / f"jpserver-{os.getpid()}.json"
    try:
        write_private(path, jsontext.dump(info))
    except OSError as error:
        logging.warning("This server will not be in `jupyter server list`: %s", error)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
