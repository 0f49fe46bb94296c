"""`splat view`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.imports import heavy_imports
from splatapp.cli.terminal import say, warn
from splatapp.core.errors import InputError
from splatapp.viewer.server.access import DEFAULT_HOST, DEFAULT_PORT


def view(
    path: Annotated[Path, typer.Argument(metavar="RUN|FILE", help="A run, a checkpoint or a splat file.")],
    port: Annotated[int, typer.Option(metavar="P", help="If it is busy, the next free one is used.")] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on; 0.0.0.0 lets in anyone who can reach it.")
    ] = DEFAULT_HOST,
    capture: Annotated[Path | None, typer.Option(metavar="MOVED", help="Where the run's capture is now.")] = None,
    device: Annotated[str, typer.Option(metavar="D", help="What draws the exact picture: cpu, cuda or auto.")] = "cpu",
) -> None:
    """Look at a scene in the browser."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"--device {device}: it should be cpu, cuda or auto.")
    with heavy_imports():
        from splatapp.render.choose import choose_engine
        from splatapp.simd.jit import on_first_compile
        from splatapp.simd.threads import using_threads
        from splatapp.viewer.app import Viewer
        from splatapp.viewer.sources.stored import StoredSource

    with using_threads(), on_first_compile(say):
        source = StoredSource(path, capture, choose_engine(device, warn), warn)
        with suppress(KeyboardInterrupt), Viewer(source, host, port, warn) as viewer:
            say(f"Viewer at {viewer.url}   (Ctrl-C ends it)")
            _wait_for_interrupt()


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(3600)  # on Windows, Ctrl-C ends a sleep but not a wait on a lock
