import html
import os
import threading
import webbrowser

import click
from attrs import evolve

from ganymede import jupyter_dirs
from ganymede.backends.local.connection_file import write_private
from ganymede.cli.options import with_config
from ganymede.cli.serve import daemon
from ganymede.config import Config


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@with_config()
def lab(config: Config, no_browser: bool) -> None:
    """Run the server with JupyterLab, and open it in the browser."""
    # The browser is given a private file, because any user can read a command line.
    opener = jupyter_dirs.writable_runtime_dir(config.state_dir) / f"jpserver-{os.getpid()}-open.html"
    with daemon(evolve(config, lab=True)) as running:
        address, mark, query = running.server.url.partition("?")
        url = address + ("lab" if config.static_dir else "") + mark + query
        click.echo(url)
        try:
            if not no_browser:
                write_private(
                    opener, f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">'.encode()
                )
                threading.Thread(target=webbrowser.open, args=[opener.as_uri()], daemon=True).start()
            running.wait()
        finally:
            opener.unlink(missing_ok=True)
