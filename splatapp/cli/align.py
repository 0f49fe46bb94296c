"""`splat align`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splatapp.cli.common import outputs
from splatapp.cli.common.terminal import say, warn
from splatapp.core.errors import InputError

if TYPE_CHECKING:
    from splatapp.core.model import Model
    from splatapp.export.aligning.geotags import Geotags

_METRES = (1e-6, 1e6)


def align(
    source: outputs.SourceArgument,
    gps: Annotated[bool, typer.Option("--gps", help="Use where the photos were taken, from their EXIF.")] = False,
    geotags: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Take the GPS from a geo.txt, a CSV file, or a folder of the original photos."
        ),
    ] = None,
    distance: Annotated[
        tuple[str, str, float] | None,
        typer.Option(
            metavar="PHOTO:X,Y PHOTO:X,Y METRES", help="Use the distance between two points, given as pixels."
        ),
    ] = None,
    height: Annotated[float | None, typer.Option(metavar="METRES", help="Use the height of the subject.")] = None,
    control_points: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use surveyed points, in OpenDroneMap's gcp_list.txt format.")
    ] = None,
    metres: Annotated[bool, typer.Option("--metres", "--meters", help="The capture is in metres already.")] = False,
    crs: Annotated[
        str | None, typer.Option(metavar="SYSTEM", help="The capture is in this coordinate system, such as EPSG:32617.")
    ] = None,
    keep_level: Annotated[bool, typer.Option("--keep-level", help="With GPS, keep the saved levelling.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Forget the scale, the levelling and the place.")] = False,
    capture: Annotated[
        Path | None, typer.Option(metavar="MOVED", help="The run's capture, if it has moved since training.")
    ] = None,
) -> None:
    """Give a scene its size in metres, its level, and its place on Earth."""
    ways = {"--gps": gps or geotags, "--distance": distance, "--height": height is not None, "--clear": clear}
    ways |= {"--control-points": control_points, "--metres": metres, "--crs": crs is not None}
    if len(chosen := [flag for flag, value in ways.items() if value]) > 1:
        raise InputError(f"give one of {' and '.join(chosen)} at a time. A later scale keeps an earlier place.")
    if keep_level and chosen != ["--gps"]:
        raise InputError("--keep-level is for --gps. A length always keeps the saved levelling.")
    length = distance[2] if distance else height
    if length is not None and not (math.isfinite(length) and _METRES[0] <= length <= _METRES[1]):
        raise InputError(f"{chosen[0]}: {length:g} is not a length in metres, from {_METRES[0]:g} to {_METRES[1]:g}.")

    from splatapp.export.aligning import lengths
    from splatapp.export.aligning.control_points import by_control_points
    from splatapp.export.aligning.geodesy import parse_crs
    from splatapp.export.aligning.gps import by_gps
    from splatapp.export.aligning.points import Marker
    from splatapp.export.saved.opening import open_edited
    from splatapp.runs.captures import capture_of
    from splatapp.runs.edits import EditsFile
    from splatapp.runs.units import known_units

    file, opened = EditsFile.of(source), open_edited(source, warn)
    model, kept = opened.model, opened.edits.alignment
    if clear:
        file.write(file.read().model_copy(update=dict.fromkeys(("alignment", "metres_per_unit", "place"))))
        say(f"{file.path} now has no scale, levelling or place.")
        return
    if chosen in (["--gps"], ["--distance"], ["--control-points"]) and not model.views:
        raise InputError(f"{source}: {chosen[0]} needs a run's cameras. Use --height, or measure in `splat view`.")
    if keep_level and kept is None:
        raise InputError("--keep-level: no levelling is saved. Set the floor in `splat view` first.")
    with outputs.opened_renderer(model, outputs.Device.cpu, None, "Crop it first.") as renderer:
        if gps or geotags:
            places = _geotags(source, model, geotags, capture)
            result = by_gps(opened.whole, places, str(geotags or source), kept if keep_level else None)
        elif distance:
            marker = Marker(capture_of(source, capture)[0], renderer)
            result = lengths.by_distance(opened, marker, distance[:2], distance[2])
        elif control_points:
            result = by_control_points(opened.whole, Marker(capture_of(source, capture)[0], renderer), control_points)
        elif height is not None:
            result = lengths.by_height(opened, height)
        elif (units := known_units(source, model)) or chosen:
            system = crs if chosen else units and units.crs
            result = lengths.by_own_units(opened, None if system is None else parse_crs("--crs", system))
        else:
            raise InputError(
                f"{source}: nothing says what its unit is. Give --gps, --distance, --height or --control-points."
            )
    file.write(result.applied_to(file.read()))
    for label, text in result.lines:
        say(f"{label:<10}{text}")
    for text in result.warnings:
        warn(text)
    say(f"Saved in {file.path}. Exports are now upright and in metres.")


def _geotags(source: Path, model: "Model", file: Path | None, moved: Path | None) -> "Geotags":
    from splatapp.capture.archives import unpacked
    from splatapp.capture.marks import PhotoNames
    from splatapp.core.faces import photo_name
    from splatapp.export.aligning.geotags import geotags_of, read_geotags
    from splatapp.runs.captures import capture_of

    names = PhotoNames(dict.fromkeys(photo_name(view.name) for view in model.views))
    if file:
        return read_geotags(file, names)
    capture, _ = capture_of(source, moved)
    # A photo that was turned or converted for SfM has lost its EXIF, but its original has it.
    originals = read_geotags(unpacked(capture.root), names) if capture.kind == "photos" else {}
    paths = {photo_name(view.name): view.path for view in capture.views}
    return originals | geotags_of({name: path for name, path in paths.items() if name not in originals})
