"""Plots held-out PSNR against training time, with a panel for each capture and a colour for each recipe."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splatapp.experiments.compare.comparison import Comparison, Row
from splatapp.experiments.names import as_text, printable
from splatapp.formats.curves import read_curves

_COLORS = ("#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#dc2626", "#4b5563")
_MARKERS = "osD^vP"
_LONGEST_LABEL = 48
_STYLE: Any = {
    "text.parse_math": False,  # A $ in a run's name must not start a formula.
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "xtick.color": "#6b7280",
    "ytick.color": "#6b7280",
}


def quality_against_time(comparison: Comparison, file_format: str) -> bytes:
    panels: dict[str, list[Row]] = {}
    for row in comparison.rows:
        if "psnr" in row.measures and not row.overall:
            panels.setdefault(row.entries[0].options["capture"], []).append(row)
    across = min(len(panels), 1 if len(panels) == 1 else 2 if len(panels) <= 4 else 3)
    down = math.ceil(len(panels) / across)
    file, styles = io.BytesIO(), dict[str, int]()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A run's name may have letters that the font lacks.
        figure = Figure(figsize=(6.8 if across == 1 else 4.6 * across, (4.6 if across == 1 else 3.5) * down))
        figure.set_layout_engine("constrained", wspace=0.06, hspace=0.06)
        handles = {}
        for number, (capture, rows) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, number)
            axes.set(title=_shortened(capture), xlabel="Seconds", ylabel="Held-out PSNR (dB)")
            for row, label in zip(rows, _labels(rows, capture), strict=True):
                handles[label] = _draw(axes, row, styles.setdefault(label, len(styles)))
            axes.set_xlim(left=0)
        figure.legend(handles.values(), map(_shortened, handles), loc="upper left", bbox_to_anchor=(1, 0.96))
        figure.savefig(file, format=file_format, dpi=160, bbox_inches="tight", pad_inches=0.2)
    return file.getvalue()


def _labels(rows: Sequence[Row], capture: str) -> list[str]:
    """Legend labels: the rows' names without the capture's, so that a recipe has one colour in all panels.

    If those names clash, the labels are the options that differ.
    """
    word = re.compile(rf"(?:^|[_/-]){re.escape(capture)}(?=$|[_/-])")
    names = [word.sub("", row.name).strip("_-/") or "result" for row in rows]
    if len(set(names)) == len(names):
        return names
    keys = [key for key in rows[0].options if len({as_text(row.options[key]) for row in rows}) > 1]
    return [", ".join(f"{key} {as_text(row.options[key])}" for key in keys) or row.name for row in rows]


def _draw(axes: Axes, row: Row, style: int) -> Any:
    """Draws each run's curve as a thin line, and their mean result with error bars. Returns the legend's handle."""
    color, marker = _COLORS[style % len(_COLORS)], _MARKERS[style // len(_COLORS) % len(_MARKERS)]
    for entry in row.entries:
        metrics = entry.run.metrics
        curve = [x for x in read_curves(entry.run.folder.curves) if x.psnr is not None and x.step < metrics.steps]
        seconds, scores = zip(*((x.seconds, x.psnr) for x in curve), (metrics.seconds, metrics.psnr), strict=True)
        axes.plot(seconds, scores, ".-", color=color, linewidth=1.1, alpha=0.45, markevery=[-1])
    time, psnr = row.measures["seconds"], row.measures["psnr"]
    axes.errorbar(time.mean, psnr.mean, psnr.std, time.std, color=color, linewidth=1.3, capsize=2.5, zorder=3)
    return axes.plot(time.mean, psnr.mean, marker, color=color, markersize=7.5, markeredgecolor="white", zorder=4)[0]


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL // 2]}…{text[1 - _LONGEST_LABEL // 2 :]}"
