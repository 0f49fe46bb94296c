"""Internal: the `splat` command. The only layer that prints or exits; heavy libraries load inside commands."""

import errno
import io
import os
import sys
from typing import Annotated

import typer

from splatapp.cli.align import align
from splatapp.cli.common.flags import StrictCommand
from splatapp.cli.compare import compare
from splatapp.cli.doctor import doctor
from splatapp.cli.evaluate import evaluate
from splatapp.cli.export import export
from splatapp.cli.inspect import inspect
from splatapp.cli.map import make_map
from splatapp.cli.mesh import mesh
from splatapp.cli.prepare import prepare
from splatapp.cli.render import render
from splatapp.cli.sweep import sweep
from splatapp.cli.train import train
from splatapp.cli.view import view
from splatapp.core.errors import InputError, PeerError, SplatError, is_out_of_memory
from splatapp.core.version import __version__
from splatapp.parallel.environment import STORE_VARIABLE
from splatapp.parallel.launch import PEER_LOST_STATUS

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    train,
    prepare,
    view,
    inspect,
    align,
    export,
    render,
    mesh,
    make_map,
    evaluate,
    sweep,
    compare,
    doctor,
):
    app.command({"evaluate": "eval", "make_map": "map"}.get(_command.__name__), cls=StrictCommand)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"splatapp {__version__}")
        raise typer.Exit


@app.callback()
def _splat(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn photos into a 3D Gaussian-splat scene."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that a pipe's encoding lacks is no reason to fail
    try:
        app(prog_name="splat")
    except SplatError as error:
        # Under our launcher, only the rank at fault speaks on the terminal; the other ranks' output is kept back.
        follows_another = isinstance(error, PeerError) and STORE_VARIABLE in os.environ
        if not (follows_another and os.environ["RANK"] == "0"):
            typer.echo(f"error: {error}", err=True)
        sys.exit(PEER_LOST_STATUS if follows_another else 2 if isinstance(error, InputError) else 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        typer.echo("error: out of memory. Lower --max-gaussians or --batch-size, or raise --downscale.", err=True)
        sys.exit(1)
    except OSError as error:
        if error.filename is None:
            raise
        typer.echo(f"error: {error.filename}: {error.strerror}.", err=True)
        sys.exit(1 if error.errno in (errno.ENOSPC, errno.EIO) else 2)
