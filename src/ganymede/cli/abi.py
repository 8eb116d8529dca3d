import shlex

import click

from ganymede.abi.flags import compile_flags, link_flags


@click.command()
@click.option("--cflags", is_flag=True, help="The flags that find ganymede.h.")
@click.option("--libs", is_flag=True, help="The flags that link libganymede, and find it at run time.")
def abi(cflags: bool, libs: bool) -> None:
    """Print the flags that build a C host."""
    if not (cflags or libs):
        raise click.UsageError("Give --cflags, --libs or both.")
    flags = (compile_flags() if cflags else []) + (link_flags() if libs else [])
    click.echo(" ".join(shlex.quote(flag) if " " in flag else flag for flag in flags))
