"""`splat map`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common import outputs
from splatapp.cli.common.terminal import Bars, say, size_in_words, warn
from splatapp.core.errors import InputError, SplatError


def make_map(
    source: outputs.SourceArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write the map's files in.")],
    resolution: Annotated[
        float | None,
        typer.Option(metavar="METRES", min=1e-6, max=1e4, help="The width of a pixel. Default: as in the photos."),
    ] = None,
    crs: Annotated[
        str | None, typer.Option(metavar="SYSTEM", help="The projection, such as EPSG:3734. Default: the UTM zone.")
    ] = None,
    no_edits: Annotated[
        bool, typer.Option("--no-edits", help="Ignore the crop, filters and erasing. The alignment still applies.")
    ] = False,
    device: outputs.DeviceFlag = outputs.Device.auto,
    threads: outputs.ThreadsFlag = None,
) -> None:
    """Write an orthophoto, a height map and a point cloud."""
    from splatapp.export.aligning.geodesy import parse_crs
    from splatapp.export.aligning.lengths import by_own_units
    from splatapp.export.maps.ground import Georeference
    from splatapp.export.saved.levelling import rough_alignment
    from splatapp.runs.edits import EditsFile
    from splatapp.runs.units import known_units

    try:
        from splatapp.export.maps.build import NAMES, write_map
    except ModuleNotFoundError as error:
        raise SplatError(f'maps need {error.name}. Install the extra that has it: pip install ".[maps]"') from None

    outputs.require_number("--resolution", resolution)
    system = None if crs is None else parse_crs("--crs", crs)
    opened = outputs.open_source(source, folder, None, no_edits)
    model, edits = opened.model, EditsFile.of(source).read()
    if edits.metres_per_unit is None and (units := known_units(source, model)):
        own = None if units.crs is None else parse_crs("the capture", units.crs)
        edits = by_own_units(replace(opened, edits=edits), own).applied_to(edits)
        say(f"The capture is in metres: {units.reason}.")
    if edits.metres_per_unit is None:
        raise InputError(f"{source}: a map needs a scale. Give it one with `splat align`.")
    if system and edits.place is None:
        raise InputError("--crs: the scene has no place on Earth. Align it with --gps or --control-points first.")
    alignment = edits.alignment or edits.place or rough_alignment(model)
    reference = Georeference.of(model, alignment, edits.metres_per_unit, edits.place, system)
    with outputs.opened_engine(device, threads, "Crop it first.") as engine, outputs.tidy_on_sigterm(), Bars() as bars:
        made = write_map(model, reference, folder, resolution, engine, bars)
    where = reference.crs.name if reference.crs else "a local plan, with no place on Earth"
    say(f"Map       {made.grid.width:,} x {made.grid.height:,} pixels of {made.metres:g} m, in {where}")
    area = f"{made.square_metres:,.{0 if made.square_metres > 100 else 3}f}"
    say(f"Covers    {area} square metres, with {made.points:,} points")
    for name in NAMES:
        say(f"Wrote {folder / name}, {size_in_words((folder / name).stat().st_size)}")
    if made.photo_metres and made.metres < made.photo_metres / 2:
        warn(f"the photos were trained at {made.photo_metres:.2g} m a pixel, so a finer map shows no more.")
