"""`splat render`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common import outputs
from splatapp.cli.common.terminal import Bars, say, size_in_words
from splatapp.core.errors import InputError

_LONGEST_SIDE = 16384


class PathKind(StrEnum):
    capture = "capture"
    orbit = "orbit"


def render(
    source: outputs.SourceArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="An .mp4, or a folder for PNG frames.")],
    path: Annotated[
        PathKind | None,
        typer.Option(
            help="The camera path: `capture` passes through the photos' cameras, and `orbit` circles the subject. "
            "Default: capture for a run, orbit for a file."
        ),
    ] = None,
    depth: Annotated[
        bool, typer.Option("--depth", help="Show depth instead of colour: red is near and blue is far.")
    ] = False,
    size: Annotated[
        str | None,
        typer.Option(metavar="W[xH]", help="Frame size in pixels. Default: as trained, or 1280x720 for a file."),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            min=0,
            max=3600,
            help="Length of the video. Default: 10 for an orbit, or 3 to 60 by the path's length.",
        ),
    ] = None,
    fps: Annotated[float, typer.Option(metavar="F", min=1, max=240, help="Frames per second.")] = 30,
    background: Annotated[str, typer.Option(metavar="COLOR", help="Background colour: a name or #rrggbb.")] = "black",
    up: outputs.UpFlag = None,
    device: outputs.DeviceFlag = outputs.Device.auto,
    threads: outputs.ThreadsFlag = None,
) -> None:
    """Render a fly-through, as a video or as frames."""
    from splatapp.export import camera_paths, video
    from splatapp.export.frames import draw_frames

    as_video, sides, color = video.is_video(out), _sides(size), _color(background)
    outputs.require_number("--seconds", seconds)
    outputs.require_number("--fps", fps)
    model = outputs.open_source(source, out, up)
    orbits = path == PathKind.orbit or (path is None and len(model.views) < 2)
    camera_path = camera_paths.orbit(model) if orbits else camera_paths.through_cameras(model)
    lens = camera_paths.video_lens(model, *sides)
    cameras = camera_path.cameras(lens, max(1, round((camera_path.seconds if seconds is None else seconds) * fps)))
    summary = f"{len(cameras):,} frames of {lens.width}x{lens.height}"
    with (
        outputs.opened_renderer(model, device, threads, "Lower --size.") as renderer,
        outputs.tidy_on_sigterm(),
        Bars() as bars,
    ):
        frames = draw_frames(renderer, cameras, bars, depth=depth, background=color)
        if as_video:
            codec = video.write_mp4(out, frames, lens.width, lens.height, fps)
            summary += f", {len(cameras) / fps:.1f} s of {codec}, {size_in_words(out.stat().st_size)}"
        else:
            video.write_frame_folder(out, frames)
    say(f"Wrote {out}: {summary}")


def _sides(size: str | None) -> list[int]:
    if size is None:
        return []
    sides = [int(side) for side in re.findall("[0-9]+", size)] if re.fullmatch(r"\d{1,9}([xX]\d{1,9})?", size) else []
    if not sides or not all(2 <= side <= _LONGEST_SIDE for side in sides):
        raise InputError(f"--size {size}: give a width, or a size such as 1920x1080, of 2 to {_LONGEST_SIDE} a side.")
    return sides


def _color(name: str) -> tuple[float, float, float]:
    from PIL import ImageColor

    try:
        red, green, blue = ImageColor.getrgb(name)[:3]
    except ValueError:
        raise InputError(f"--background {name}: give a colour's name, such as white, or '#rrggbb'.") from None
    return red / 255, green / 255, blue / 255
