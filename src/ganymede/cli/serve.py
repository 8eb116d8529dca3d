import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import click
from jupyter_core.paths import jupyter_runtime_dir

import ganymede
from ganymede.backends.connection_file import write_private
from ganymede.cli.options import with_config
from ganymede.config import Config
from ganymede.protocol import jsontext
from ganymede.sqlite_kernel import SPEC, SqliteHost


@click.command()
@with_config()
def serve(config: Config) -> None:
    """Run the server, with its own in-app sqlite kernel. Prints its URL."""
    with daemon(config) as (server, wait_for_signal):
        click.echo(server.url)
        wait_for_signal()


@contextmanager
def daemon(config: Config) -> Iterator[tuple[ganymede.Server, Callable[[], None]]]:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    signalled = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: signalled.set())

    def wait_for_signal() -> None:
        while not signalled.wait(1):
            if not server.is_running:
                raise click.ClickException("The server failed.")

    server = ganymede.Server(config)
    with server.listen([(SPEC, SqliteHost(server))]), _listed(server, config):
        yield server, wait_for_signal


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
    }
    path = Path(jupyter_runtime_dir(), f"jpserver-{os.getpid()}.json")
    try:
        write_private(path, jsontext.dump(info))
    except OSError as error:
        logging.warning("This server will not be in `jupyter server list`: %s", error)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
