"""`splat prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common.signals import handling_signals
from splatapp.cli.common.terminal import Bars, say, warn
from splatapp.system.shell import quoted


def prepare(
    source: Annotated[Path, typer.Argument(metavar="PHOTOS|VIDEO", help="A folder of photos, or a video file.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder for the capture.")],
    frames: Annotated[
        int | None,
        typer.Option(metavar="N", help="Frames to take from a video. Default: 3 per second, but 60 to 300 in all."),
    ] = None,
    matching: Annotated[
        str,
        typer.Option(
            metavar="auto|exhaustive|sequential",
            help="Which pairs of photos to match: `exhaustive` is every pair, `sequential` is neighbours by name and "
            "similar photos, and `auto` is exhaustive for up to 60 photos and sequential for more or for a video.",
        ),
    ] = "auto",
    threads: Annotated[int | None, typer.Option(metavar="T", help="CPU threads. Default: all cores.")] = None,
) -> None:
    """Run structure from motion on photos or a video, and write a COLMAP capture. Run it again to resume."""
    with handling_signals():
        from splatapp.capture.capture import file_errors_explained, open_capture
        from splatapp.capture.sfm.prepare import prepare_capture
        from splatapp.capture.source import find_footage
        from splatapp.config.files import Options, merge_options

        config = merge_options(
            Options("the command line", {"frames": frames, "matching": matching, "threads": threads})
        )
        with file_errors_explained(source), Bars() as bars:
            footage = find_footage(source, config)
            for warning in footage.warnings:
                warn(warning)
            if frames and not footage.is_video:
                warn(f"{source}: --frames is for a video, so every photo is used.")
            prepare_capture(source, footage, out, config, bars)
        capture = open_capture(out)
    for warning in capture.warnings:
        warn(warning)
    for note in capture.notes:
        say(note)
    say(f"Wrote {out}, with {len(capture.points):,} points. Next: splat train {quoted(out)}")
