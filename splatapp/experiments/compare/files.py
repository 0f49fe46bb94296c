"""Writes a comparison in the format that a file's suffix names."""

from pathlib import Path

from splatapp.core.errors import InputError
from splatapp.experiments.compare.comparison import Comparison
from splatapp.experiments.compare.tables import as_csv, as_json, as_markdown
from splatapp.runs.folder import RunFolder
from splatapp.system.atomic import write_atomically

_TABLES = {".csv": as_csv, ".md": as_markdown, ".json": as_json}
_PLOTS = (".png", ".svg", ".pdf")


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (*_TABLES, *_PLOTS) or path.is_dir():
        raise InputError(f"{path}: give a file that ends in .csv, .md or .json, or for the plot .png, .svg or .pdf.")
    run = RunFolder(path.parent)
    if path in (run.metrics, run.inputs) and run.config.exists():
        raise InputError(f"{path}: this is a run's own file. Choose another name.")


def write_comparison(path: Path, comparison: Comparison) -> None:
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        content = _TABLES[suffix](comparison).encode()
    elif "psnr" in comparison.measures:
        from splatapp.experiments.compare.plot import quality_against_time

        content = quality_against_time(comparison, suffix[1:])
    else:
        raise InputError(f"{path}: none of these runs held out photos, so there is no quality to plot.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
