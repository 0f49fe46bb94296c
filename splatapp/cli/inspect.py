"""`splat inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

_MOST_LISTED = 10


def inspect(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Report on a run, and on how well its photos cover the scene."""
    from splatapp.train.coverage import describe_run

    report = describe_run(run, lambda text: typer.echo(f"warning: {text}", err=True))
    typer.echo(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> list[str]:
    coverage = report["coverage"]
    state = "finished" if report["finished"] else "unfinished"
    lines = [
        f"Run       {state}, step {report['step']:,} ({report['progress']:.0%}), {report['gaussians']:,} Gaussians",
        f"Capture   {report['capture']}: {report['train_views']} photos trained on, {report['test_views']} held out",
    ]
    if report["psnr"] is not None:
        lines.append(f"Held out  PSNR {report['psnr']:.2f} dB, SSIM {report['ssim']:.3f}")
    drawn = "" if coverage["weak_pixels"] is None else f", which draw {coverage['weak_pixels']:.1%} of the pixels"
    lines += [
        f"Coverage  the median Gaussian is seen by {coverage['median_degree']} photos",
        f"          fewer than three photos see {coverage['weak_gaussians']:.1%} of the Gaussians{drawn}",
    ]
    weak = coverage["weak_photos"]
    if weak is None:
        return [*lines, "Photos    ties between photos are measured when the run finishes"]
    if not weak:
        return [*lines, "Photos    none is weakly tied in"]
    lines.append(f"Photos    {len(weak)} weakly tied in; take more near them. The share that three photos see:")
    lines += [f"          {photo['tie']:4.0%}  {photo['name']}" for photo in weak[:_MOST_LISTED]]
    if len(weak) > _MOST_LISTED:
        lines.append(f"          and {len(weak) - _MOST_LISTED} more, which --json lists")
    return lines
