"""The ganymede command. Each subcommand is imported only when it is used, so each starts fast."""

import gc
import importlib

import click

_COMMANDS = ("serve", "lab", "run", "runs", "mcp", "abi", "bundle", "simulate")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        # Imports make objects that last for good, so collecting garbage among them only costs time.
        gc.disable()
        try:
            module = importlib.import_module(f"{__name__}.{cmd_name}")
        finally:
            gc.freeze()
            gc.enable()
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"max_content_width": 110})
@click.version_option(package_name="ganymede")
def main() -> None:
    """A Jupyter server that apps embed."""
