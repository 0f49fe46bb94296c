"""`splat export`."""

from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common.outputs import (
    CropFlag,
    NoEditsFlag,
    SourceArgument,
    UpFlag,
    protect_source,
    require_number,
    say_origin,
    tidy_on_sigterm,
)
from splatapp.cli.common.terminal import Bars, say, size_in_words, warn
from splatapp.core.errors import InputError
from splatapp.formats.registry import SPLAT_FORMATS, TILESET, WEB_ENDINGS, WEB_PAGE, one_of


def export(
    source: SourceArgument,
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help=f"The file to write: {one_of([*SPLAT_FORMATS, *WEB_ENDINGS])}.")
    ],
    crop: CropFlag = None,
    min_opacity: Annotated[
        float,
        typer.Option(
            metavar="A", min=0, max=1, help="Leave out Gaussians whose opacity is below A.", show_default=False
        ),
    ] = 0.0,
    min_views: Annotated[
        int,
        typer.Option(
            "--min-views",
            "--min-degree",
            metavar="K",
            min=0,
            help="Leave out Gaussians that fewer than K training photos see. Needs a run.",
            show_default=False,
        ),
    ] = 0,
    remove_floaters: Annotated[
        bool,
        typer.Option(
            "--remove-floaters", help="Leave out what hangs in space that the photos see through. Needs a run."
        ),
    ] = False,
    max_gaussians: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Keep only the N most visible Gaussians.")
    ] = None,
    sh_degree: Annotated[
        int | None,
        typer.Option(
            metavar="D",
            min=0,
            max=3,
            help="Leave out spherical harmonics above SH degree D. 0 drops all view-dependent colour.",
        ),
    ] = None,
    upright: Annotated[
        bool, typer.Option("--upright", help="Rotate the scene so that other viewers show it upright.")
    ] = False,
    up: UpFlag = None,
    spz_version: Annotated[
        int | None,
        typer.Option(
            metavar="V",
            min=3,
            max=4,
            help="The version of an .spz. Default: 3, which the most readers show upright. "
            "4 labels its axes, for Niantic's library.",
        ),
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Keep as many of the most visible Gaussians as fit, as in 20MB.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="A web page's title. Default: its name.")] = None,
    height_offset: Annotated[
        float | None,
        typer.Option(metavar="METRES", min=-1e4, max=1e4, help="Raise 3D Tiles, as from sea level to the ellipsoid."),
    ] = None,
    no_edits: NoEditsFlag = False,
) -> None:
    """Write a model as a splat file for another tool, or as a web page."""
    from splatapp.export.choices import Choices
    from splatapp.export.edits import parse_direction, with_up
    from splatapp.export.saved.chunked import open_chunks
    from splatapp.export.sizing import parse_size
    from splatapp.export.splats import chosen_format, export_chunks, is_folder
    from splatapp.export.web.folders import refuse_own_data, written_size
    from splatapp.export.web.page import Staging, saved_flight
    from splatapp.export.web.tiles import earth_transform

    is_for_web, is_tiles = chosen_format(out, spz_version) is None, out.name == TILESET
    is_page = is_for_web and not is_tiles
    if height_offset is not None and not is_tiles:
        raise InputError(f"--height-offset is for 3D Tiles, but {out} is not called {TILESET}.")
    require_number("--height-offset", height_offset)
    if title is not None and not is_page:
        raise InputError(f"--title is for a web page, but {out} does not end in {WEB_PAGE}.")
    require_number("--min-opacity", min_opacity)
    choices = Choices(
        crop=crop,
        min_opacity=min_opacity,
        min_views=min_views,
        remove_floaters=remove_floaters,
        max_gaussians=max_gaussians,
        sh_degree=sh_degree,
        upright=upright,
        up=None if up is None else parse_direction("--up", up),
        max_bytes=None if max_size is None else parse_size("--max-size", max_size),
    )
    protect_source(source, out)
    if is_folder(out):
        refuse_own_data(source, out)
    with tidy_on_sigterm(), Bars() as bars:
        opened = open_chunks(source, warn, bars, use_edits=not no_edits)
        if opened.note:
            say(f"{opened.note} --no-edits ignores them.")
        model, total = with_up(opened.chunks.sample, choices.up), opened.chunks.count
        if is_tiles and opened.edits.place and choices.up:
            raise InputError("--up would turn tiles that have a place on Earth. Level them in `splat view`.")
        on_earth = earth_transform(opened.edits, height_offset or 0.0) if is_tiles else None
        name = out.resolve().parent.name if is_folder(out) else out.stem
        staging = Staging(title or name, saved_flight(model, opened.edits) if is_page else None, on_earth)
        count = export_chunks(opened.chunks, out, choices, spz_version, staging, warn)
    of_all = f" of {total:,}" if count < total else ""
    size = written_size(out) if is_folder(out) else out.stat().st_size
    say(f"Wrote {out}: {count:,}{of_all} Gaussians, {size_in_words(size)}")
    if not is_for_web:
        say_origin(model)
