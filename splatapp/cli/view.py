"""`splat view`: serves a stored model to the browser."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common.imports import heavy_imports
from splatapp.cli.common.outputs import AllowEditsFlag, NoEditsFlag, tidy_on_sigterm
from splatapp.cli.common.terminal import say, warn
from splatapp.core.errors import InputError
from splatapp.viewer.server.access import DEFAULT_HOST, DEFAULT_PORT


def view(
    path: Annotated[Path, typer.Argument(metavar="RUN|FILE", help="The run folder, checkpoint or splat file to show.")],
    port: Annotated[
        int, typer.Option(metavar="P", help="The port to listen on. If it is busy, the next free port is used.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. 0.0.0.0 lets in anyone who can reach the port.")
    ] = DEFAULT_HOST,
    capture: Annotated[
        Path | None, typer.Option(metavar="MOVED", help="The run's capture, if it has moved since training.")
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="D", help="The device that renders on the server: cpu, cuda or auto.")
    ] = "cpu",
    no_edits: NoEditsFlag = False,
    allow_edits: AllowEditsFlag = False,
) -> None:
    """Look at a scene in the browser, and level, crop and clean it."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"--device {device}: it should be cpu, cuda or auto.")
    with heavy_imports():
        from splatapp.render.choose import choose_engine
        from splatapp.simd.jit import on_first_compile
        from splatapp.simd.threads import using_threads
        from splatapp.viewer.app import Editing, Viewer
        from splatapp.viewer.sources.stored import StoredSource

    with using_threads(), on_first_compile(say):
        source = StoredSource(path, capture, choose_engine(device, warn), warn)
        editing = Editing(use_saved=not no_edits, allow_network=allow_edits)
        with suppress(KeyboardInterrupt), tidy_on_sigterm(), Viewer(source, host, port, warn, editing) as viewer:
            if note := viewer.edits_note():
                say(note)
            say(f"Viewer at {viewer.url}   (Ctrl-C ends it)")
            _wait_for_interrupt()


def _wait_for_interrupt() -> None:
    while True:
        time.sleep(3600)  # On Windows, Ctrl-C ends a sleep but not a wait on a lock.
