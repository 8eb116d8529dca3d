from pathlib import Path

import click

from ganymede.bundle.target import read_target
from ganymede.bundle.writing import write_bundle
from ganymede.errors import Refusal


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--lab", is_flag=True, help="With JupyterLab.")
@click.option(
    "--platform",
    metavar="TAG",
    help="For a phone, as in ios_16_0_arm64_iphoneos or android_28_arm64_v8a. It has the packages and the "
    "C sources, and the app brings its own Python.",
)
@click.option(
    "--wheels",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of wheels to add, such as JupyterLab extensions, or pycrdt built for the phone.",
)
def bundle(out: Path, lab: bool, platform: str | None, wheels: Path | None) -> None:
    """Write a folder that an app ships, with the library, Python and the packages."""
    try:
        problems = write_bundle(out, read_target(platform), has_lab=lab, wheel_folder=wheels)
    except (Refusal, OSError) as error:
        raise click.ClickException(str(error)) from None
    for problem in problems:
        click.echo(f"Warning: {problem}", err=True)
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    click.echo(f"Wrote {out} ({size / 2**20:.0f} MiB).")
