"""`splat compare`: prints a table of finished runs."""

from pathlib import Path
from typing import Annotated

import typer


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs such as a sweep's.")],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Write the table (.csv, .md, .json), or a plot of PSNR against time (.png, .svg, .pdf). Repeatable.",
        ),
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="Give each run its own row, instead of averaging over seeds.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Compare runs in a table of their differing options, quality, time, size and memory."""
    from splatapp.cli.common.terminal import say, warn
    from splatapp.experiments.compare import tables
    from splatapp.experiments.compare.comparison import compare_runs
    from splatapp.experiments.compare.files import check_destination, write_comparison

    for path in out or []:
        check_destination(path)
    comparison = compare_runs(runs, warn, each=each)
    for text in comparison.warnings:
        warn(text)
    say(tables.as_json(comparison).rstrip() if as_json else tables.as_columns(comparison))
    for path in out or []:
        write_comparison(path, comparison)
        typer.echo(f"Wrote {path}", err=as_json)
