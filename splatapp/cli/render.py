"""`splat render`."""

import math
import re
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatapp.cli.common import outputs
from splatapp.cli.common.terminal import Bars, say, size_in_words, warn
from splatapp.core.errors import InputError

if TYPE_CHECKING:
    from splatapp.core.model import Model
    from splatapp.export.paths.orbit import OrbitChoices
    from splatapp.export.paths.path import CameraPath
    from splatapp.runs.edits import Edits

_LONGEST_SIDE = 16384


class PathKind(StrEnum):
    capture = "capture"
    orbit = "orbit"
    saved = "saved"


def render(
    source: outputs.SourceArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="An .mp4, or a folder for PNG frames.")],
    path: Annotated[
        PathKind | None,
        typer.Option(
            help="The camera path: `capture` passes through the photos' cameras, `orbit` circles the subject, and "
            "`saved` follows the viewer's keyframes. Default: saved if there is one; orbit for a file or a lone "
            "object; else capture."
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
    background: Annotated[
        str, typer.Option(metavar="COLOR", help="Background: a colour's name, #rrggbb, or for frames `transparent`.")
    ] = "black",
    centre: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The point that an orbit circles, in the capture's coordinates.")
    ] = None,
    distance: Annotated[
        float | None, typer.Option(metavar="D", min=1e-9, help="An orbit's distance from it, in the capture's units.")
    ] = None,
    elevation: Annotated[
        float | None,
        typer.Option(metavar="DEGREES", min=-89, max=89, help="An orbit's height, as an angle above its centre."),
    ] = None,
    arc: Annotated[
        float | None,
        typer.Option(metavar="DEGREES", min=-3600, max=3600, help="How far an orbit goes; clockwise if negative."),
    ] = None,
    crop: outputs.CropFlag = None,
    up: outputs.UpFlag = None,
    no_edits: outputs.NoEditsFlag = False,
    device: outputs.DeviceFlag = outputs.Device.auto,
    threads: outputs.ThreadsFlag = None,
) -> None:
    """Render a fly-through, as a video or as frames."""
    from splatapp.export import video
    from splatapp.export.edits import cropped
    from splatapp.export.encoders import H264
    from splatapp.export.frames import draw_frames
    from splatapp.export.paths.orbit import OrbitChoices
    from splatapp.export.paths.path import video_lens

    as_video, sides, color = video.is_video(out), _sides(size), _color(background)
    if as_video and color is None:
        raise InputError(f"{out}: an MP4 cannot be transparent. Give a folder, for PNG frames.")
    numbers = {"--seconds": seconds, "--fps": fps, "--distance": distance, "--elevation": elevation, "--arc": arc}
    for flag, number in numbers.items():
        outputs.require_number(flag, number)
    choices = OrbitChoices(_point(centre), distance, elevation, arc)
    if choices != OrbitChoices() and (path := path or PathKind.orbit) != PathKind.orbit:
        raise InputError(f"--centre, --distance, --elevation and --arc are for an orbit, but --path is {path}.")
    opened = outputs.open_source(source, out, up, no_edits)
    model = opened.model if crop is None else cropped(opened.model, crop)
    if not len(model.gaussians):
        raise InputError("no Gaussian is inside the crop. Widen it.")
    with (
        outputs.opened_renderer(model, device, threads, "Lower --size.") as renderer,
        outputs.tidy_on_sigterm(),
        Bars() as bars,
    ):
        camera_path, lens = _camera_path(model, opened.edits, path, choices, sides), video_lens(model, *sides)
        cameras = camera_path.cameras(lens, max(1, round((camera_path.seconds if seconds is None else seconds) * fps)))
        summary, codec = f"{len(cameras):,} frame{'s' * (len(cameras) > 1)} of {lens.width}x{lens.height}", H264
        frames = draw_frames(renderer, cameras, bars, depth=depth, background=color)
        if as_video:
            codec = video.write_mp4(out, frames, lens.width, lens.height, fps)
            summary += f", {len(cameras) / fps:.1f} s of {codec}, {size_in_words(out.stat().st_size)}"
        else:
            video.write_frame_folder(out, frames)
    say(f"Wrote {out}: {summary}")
    if codec != H264:
        odd = lens.width % 2 or lens.height % 2
        remedy = "give a --size with even sides" if odd else "install an ffmpeg that has libopenh264, as conda's does"
        warn(f"this is {codec}, which browsers and VLC play, but QuickTime does not. For H.264, {remedy}.")


def _camera_path(
    model: "Model", edits: "Edits", kind: PathKind | None, choices: "OrbitChoices", sides: list[int]
) -> "CameraPath":
    from splatapp.core.framing import lone_object
    from splatapp.export.paths.keyframes import through_keyframes
    from splatapp.export.paths.orbit import orbit
    from splatapp.export.paths.tour import through_cameras

    if len(edits.keyframes) > 1 and kind in (None, PathKind.saved):
        say(f"Following the saved path of {len(edits.keyframes)} keyframes.")
        return through_keyframes(model, edits)
    if kind == PathKind.saved:
        raise InputError("no path is saved. Set two or more keyframes on the Path page of `splat view`.")
    if kind == PathKind.orbit or (kind is None and (len(model.views) < 2 or lone_object(model))):
        return orbit(model, choices, tuple(sides))
    return through_cameras(model)


def _point(text: str | None) -> tuple[float, float, float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        x, y, z = map(float, text.split(","))
        if math.isfinite(x + y + z):
            return x, y, z
    raise InputError(f"--centre {text}: give three numbers, as X,Y,Z.")


def _sides(size: str | None) -> list[int]:
    if size is None:
        return []
    sides = [int(side) for side in re.findall("[0-9]+", size)] if re.fullmatch(r"\d{1,9}([xX]\d{1,9})?", size) else []
    if not sides or not all(2 <= side <= _LONGEST_SIDE for side in sides):
        raise InputError(f"--size {size}: give a width, or a size such as 1920x1080, of 2 to {_LONGEST_SIDE} a side.")
    return sides


def _color(name: str) -> tuple[float, float, float] | None:
    from PIL import ImageColor

    if name.lower() == "transparent":
        return None
    try:
        red, green, blue = ImageColor.getrgb(name)[:3]
    except ValueError:
        raise InputError(f"--background {name}: give a colour's name, such as white, or '#rrggbb'.") from None
    return red / 255, green / 255, blue / 255
