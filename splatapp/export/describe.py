"""Describes a splat file for `splat inspect`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.core.progress import Warn
from splatapp.export.regions import count_outliers
from splatapp.formats.splat_files import read_with_format

_FAINT = 0.05


def describe_splat_file(path: Path, warn: Warn) -> dict[str, Any]:
    """The report of `splat inspect --json`. Bounds are two corners in the capture's coordinates, as a crop takes."""
    model, format_name = read_with_format(path, warn)
    g = model.gaussians
    low, core_low, core_high, high = np.quantile(g.means.double().numpy(), [0, 0.01, 0.99, 1], axis=0) + model.origin
    opacities = g.logit_opacities.sigmoid()
    return {
        "kind": "splats",
        "path": str(path),
        "format": format_name,
        "bytes": sum(x.stat().st_size for x in (path.iterdir() if path.is_dir() else [path])),
        "gaussians": len(g),
        "sh_degree": g.sh_degree,
        "antialiased": model.antialiased,
        "origin": list(model.origin),
        "up": model.up and list(model.up),
        "bounds": [*low.tolist(), *high.tolist()],
        "core_bounds": [*core_low.tolist(), *core_high.tolist()],
        "far_outliers": count_outliers(model),
        "median_opacity": opacities.median().item(),
        "faint_share": (opacities < _FAINT).float().mean().item(),
    }


def splat_file_lines(report: dict[str, Any]) -> list[str]:
    core = np.array(report["core_bounds"])
    decimals = int(np.clip(3 - np.log10((core[3:] - core[:3]).max() or 1), 0, 9))

    def listed(values: Iterable[float], decimals: int = decimals) -> str:
        return ",".join(f"{value:.{decimals}f}" for value in values)

    mode = ", antialiased" if report["antialiased"] else ""
    lines = [
        f"File      {report['path']}: {report['format']}, {report['bytes']:,} bytes",
        f"Splats    {report['gaussians']:,} Gaussians, SH degree {report['sh_degree']}{mode}",
        f"Opacity   median {report['median_opacity']:.2f}; {report['faint_share']:.1%} are under {_FAINT}",
        f"Bounds    {listed(report['bounds'])}",
        f"          {listed(core)} without the outer 1% on each side",
        f"Up        {listed(report['up'], 3) if report['up'] else 'not stated; -y is assumed'}",
    ]
    if any(report["origin"]):
        lines.append(f"Origin    {listed(report['origin'])}, which the bounds include")
    if report["far_outliers"]:
        lines.append(f"Outliers  {report['far_outliers']:,} lie far outside the scene; export --crop scene drops them")
    return lines
