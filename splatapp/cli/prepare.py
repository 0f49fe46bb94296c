"""`splat prepare`."""

from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common.signals import handling_signals
from splatapp.cli.common.terminal import Bars, say, warn
from splatapp.system.shell import quoted


def prepare(
    source: Annotated[
        Path, typer.Argument(metavar="PHOTOS|VIDEO", help="A folder of photos or videos, a video, or a zip.")
    ],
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
    lens: Annotated[
        str, typer.Option(metavar="auto|ordinary|fisheye|360", help="The kind of lens. `auto` finds it out.")
    ] = "auto",
    common_mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One mask for every photo, black where they are left out.")
    ] = None,
    tripod: Annotated[
        float, typer.Option(metavar="DEGREES", help="Mask 360 photos within this angle of straight down.")
    ] = 0.0,
    threads: Annotated[int | None, typer.Option(metavar="T", help="CPU threads. Default: all cores.")] = None,
) -> None:
    """Run structure from motion on photos or a video, and write a COLMAP capture. Run it again to resume."""
    with handling_signals():
        from splatapp.capture.archives import unpacked
        from splatapp.capture.capture import file_errors_explained, open_capture
        from splatapp.capture.sfm.prepare import prepare_capture
        from splatapp.capture.source import find_footage
        from splatapp.config.files import Options, merge_options

        given = {"frames": frames, "matching": matching, "lens": lens, "common_mask": common_mask, "tripod": tripod}
        config, warn_once = merge_options(Options("the command line", given | {"threads": threads})), cache(warn)
        with file_errors_explained(source), Bars() as bars:
            footage = find_footage(unpacked(source, bars), config)
            for warning in footage.warnings:
                warn(warning)
            for note in footage.notes:
                say(note)
            if frames and not footage.is_video:
                warn(f"{source}: --frames is for a video, so every photo is used.")
            prepare_capture(source, footage, out, config, bars, warn_once)
        capture = open_capture(out)
    for warning in capture.warnings:
        warn_once(warning)
    for note in capture.notes:
        say(note)
    say(f"Wrote {out}, with {len(capture.points):,} points. Next: splat train {quoted(out)}")
