"""`splat render`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli import outputs
from splatapp.cli.terminal import Bars, say, size_in_words
from splatapp.core.errors import InputError

_LONGEST_SIDE = 16384


class Route(StrEnum):
    capture = "capture"
    orbit = "orbit"


def render(
    source: outputs.SourceArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="An .mp4, or a folder for PNG frames.")],
    path: Annotated[
        Route | None,
        typer.Option(help="Through the capture's cameras, or round the subject. Default: capture, if there is one."),
    ] = None,
    depth: Annotated[bool, typer.Option("--depth", help="Show depth: red is near and blue is far.")] = False,
    size: Annotated[
        str | None, typer.Option(metavar="W[xH]", help="In pixels. Default: as trained, or 1280x720 for a file.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", min=0, max=3600, help="Default: by the length of the path.")
    ] = None,
    fps: Annotated[float, typer.Option(metavar="F", min=1, max=240, help="Frames a second.")] = 30,
    background: Annotated[str, typer.Option(metavar="COLOR", help="A name or #rrggbb.")] = "black",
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
    orbits = path == Route.orbit or (path is None and len(model.views) < 2)
    camera_path = camera_paths.orbit(model) if orbits else camera_paths.through_cameras(model)
    lens = camera_paths.video_lens(model, *sides)
    cameras = camera_path.cameras(lens, max(1, round((camera_path.seconds if seconds is None else seconds) * fps)))
    facts = f"{len(cameras):,} frames of {lens.width}x{lens.height}"
    with (
        outputs.opened_renderer(model, device, threads, "Lower --size.") as renderer,
        outputs.tidy_on_sigterm(),
        Bars() as bars,
    ):
        frames = draw_frames(renderer, cameras, bars, depth=depth, background=color)
        if as_video:
            codec = video.write_mp4(out, frames, lens.width, lens.height, fps)
            facts += f", {len(cameras) / fps:.1f} s of {codec}, {size_in_words(out.stat().st_size)}"
        else:
            video.write_frame_folder(out, frames)
    say(f"Wrote {out}: {facts}")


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
