"""What `export`, `mesh` and `render` share: their flags, opening the source, and protecting existing files."""

import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatapp.cli.common.terminal import say, warn
from splatapp.core.errors import InputError, SplatError, is_out_of_memory

if TYPE_CHECKING:
    from splatapp.core.model import Model
    from splatapp.export.saved.opening import Edited
    from splatapp.render.engine import Engine
    from splatapp.render.renderer import Renderer


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


SourceArgument = Annotated[Path, typer.Argument(metavar="RUN|FILE", help="A run folder, a checkpoint or a splat file.")]
CropFlag = Annotated[
    str | None,
    typer.Option(
        metavar="REGION",
        help="The region to keep: `subject` (what the photos are aimed at), `scene` (all but far outliers), "
        "or a box in the capture's coordinates, as X0,Y0,Z0,X1,Y1,Z1.",
    ),
]
UpFlag = Annotated[
    str | None,
    typer.Option(
        metavar="AXIS",
        help="Which way is up in the source: x, y, z, -x, -y, -z, or a direction such as 0,0.6,0.8. "
        "Default: from the run's cameras, or as the file states.",
    ),
]
NoEditsFlag = Annotated[
    bool, typer.Option("--no-edits", help="Ignore the levelling, crop and other edits that were saved with it.")
]
AllowEditsFlag = Annotated[
    bool, typer.Option("--allow-edits", help="Let a viewer that --host opens to the network save edits.")
]
DeviceFlag = Annotated[
    Device, typer.Option(help="Where to render. auto uses a GPU if one works, and otherwise the CPU.")
]
ThreadsFlag = Annotated[int | None, typer.Option(metavar="T", min=1, max=1024, help="CPU threads. Default: all cores.")]


def require_number(flag: str, value: float | None) -> None:
    """Refuse NaN and infinity. NaN passes the range checks of older versions of Typer."""
    if value is not None and not math.isfinite(value):
        raise InputError(f"{flag} is {value}. Give a number.")


def protect_source(source: Path, out: Path) -> None:
    """Refuses an `out` that would replace the source or a run's splats.ply."""
    from splatapp.runs.load import run_of

    if out.is_file() and source.exists() and out.samefile(source):
        raise InputError(f"{out}: this is the input, which is never overwritten. Give another name.")
    # The name is refused even before the run has written it, or the export would pass for the run's model.
    if out.resolve().name.lower() == "splats.ply" and run_of(out.resolve().with_name("splats.ply")):
        raise InputError(f"{out}: this name is kept for a run's own model. Give another name.")


def open_source(source: Path, out: Path, up: str | None, no_edits: bool) -> "Edited":
    """Open the model, with its edits and `up`."""
    from splatapp.export.edits import parse_direction, with_up
    from splatapp.export.saved.opening import open_edited

    protect_source(source, out)
    stated = None if up is None else parse_direction("--up", up)
    opened = open_edited(source, warn, use_edits=not no_edits)
    if opened.note:
        say(f"{opened.note} --no-edits ignores them.")
    return replace(opened, model=with_up(opened.model, stated))


@contextmanager
def opened_renderer(model: "Model", device: Device, threads: int | None, memory_advice: str) -> Iterator["Renderer"]:
    from splatapp.render.renderer import Renderer

    with opened_engine(device, threads, memory_advice) as engine:
        yield Renderer(model, engine)


@contextmanager
def opened_engine(device: Device, threads: int | None, memory_advice: str) -> Iterator["Engine"]:
    from splatapp.render.choose import choose_engine
    from splatapp.simd.jit import on_first_compile
    from splatapp.simd.threads import using_threads

    with using_threads(threads), on_first_compile(lambda text: typer.echo(text, err=True)):
        try:
            yield choose_engine(device.value, warn)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise SplatError(f"out of memory. {memory_advice}") from None


@contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind as Ctrl-C does, so that no partial file stays behind."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def say_origin(model: "Model") -> None:
    if model.placement:
        say("It stands upright, with the floor at zero.")
    elif any(model.origin):
        place = ", ".join(f"{value:.15g}" for value in model.origin)
        say(f"Its coordinates are measured from ({place}) in the capture. Other tools will not add that back.")
