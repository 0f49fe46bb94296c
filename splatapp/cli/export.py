"""`splat export`."""

from pathlib import Path
from typing import Annotated

import typer

from splatapp.cli.common.outputs import (
    CropFlag,
    NoEditsFlag,
    SourceArgument,
    UpFlag,
    open_source,
    say_origin,
    tidy_on_sigterm,
)
from splatapp.cli.common.terminal import say, size_in_words, warn
from splatapp.formats.registry import SPLAT_FORMATS, one_of


def export(
    source: SourceArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help=f"The file to write: {one_of(SPLAT_FORMATS)}.")],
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
    no_edits: NoEditsFlag = False,
) -> None:
    """Write a model as a splat file for another tool."""
    from splatapp.export.splats import chosen_format, export_splats

    chosen_format(out, spz_version)
    model = open_source(source, out, up, no_edits).model
    with tidy_on_sigterm():
        count = export_splats(
            model,
            out,
            crop=crop,
            min_opacity=min_opacity,
            min_views=min_views,
            remove_floaters=remove_floaters,
            max_gaussians=max_gaussians,
            sh_degree=sh_degree,
            upright=upright,
            spz_version=spz_version,
            warn=warn,
        )
    of_all = f" of {len(model.gaussians):,}" if count < len(model.gaussians) else ""
    say(f"Wrote {out}: {count:,}{of_all} Gaussians, {size_in_words(out.stat().st_size)}")
    say_origin(model)
