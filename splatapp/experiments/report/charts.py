"""Lays out the report's training curves in SVG pixels. The template figures.html draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from splatapp.formats.curves import CurvePoint
from splatapp.runs.metrics import Metrics

WIDTH, HEIGHT = 500, 210
LEFT, RIGHT, TOP, BOTTOM = 46, WIDTH - 16, 10, HEIGHT - 26
_MOST_DOTS = 40


class Tick(NamedTuple):
    pixel: float
    label: str


class Dot(NamedTuple):
    x: float
    y: float
    tooltip: str


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    last_value: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    line: list[Dot]
    dotted: bool


# Each field of a CurvePoint that is charted has a title and a format for its values.
_CURVES = {
    "psnr": ("Held-out PSNR", "{:.2f} dB"),
    "ssim": ("Held-out SSIM", "{:.4f}"),
    "loss": ("Training loss", "{:.4g}"),
    "gaussians": ("Gaussians", "{:,}"),
}


def curve_charts(points: Sequence[CurvePoint], metrics: Metrics) -> list[Chart]:
    """A chart by step for each curve. Scores and the Gaussian count end on `metrics`, from after the final pruning."""
    end = CurvePoint(
        step=metrics.steps, seconds=metrics.seconds, gaussians=metrics.gaussians, psnr=metrics.psnr, ssim=metrics.ssim
    )
    x_of, x_ticks = axis(0, metrics.steps, LEFT, RIGHT, steps=True)
    charts = []
    for key, (title, style) in _CURVES.items():
        known = {p.step: p for p in (*points, end) if getattr(p, key) is not None and math.isfinite(getattr(p, key))}
        series = [(p, getattr(p, key)) for step, p in sorted(known.items()) if 0 <= step <= metrics.steps]
        if len(series) < 2:
            continue
        values = [value for _, value in series]
        y_of, y_ticks = axis(min(values) if key in ("psnr", "ssim") else min(0, *values), max(values), BOTTOM, TOP)
        line = [
            Dot(x_of(p.step), y_of(value), f"{style.format(value)} at step {p.step:,}, {p.seconds:,.0f} s")
            for p, value in series
        ]
        charts.append(Chart(key, title, style.format(values[-1]), x_ticks, y_ticks, line, len(line) <= _MOST_DOTS))
    return charts


def axis(
    low: float, high: float, start: float, end: float, *, steps: bool = False
) -> tuple[Callable[[float], float], list[Tick]]:
    """A function from values in `low`..`high` to pixels in `start`..`end`, and the ticks along that axis.

    An axis of `steps` ends exactly at `high` and has whole ticks. Any other is widened to end on ticks.
    """
    high = max(high, low + 1e-4 * max(abs(low), 1))  # A constant curve still needs a range.
    locator = MaxNLocator(nbins=6, steps=[1, 2, 5, 10], integer=steps)
    values = [float(value) for value in locator.tick_values(low, high)]
    if not steps:
        low, high = values[0], values[-1]

    def to_pixel(value: float) -> float:
        return round(start + (value - low) / (high - low) * (end - start), 1)

    spacing = values[1] - values[0]
    return to_pixel, [Tick(to_pixel(value), _tick_label(value, spacing)) for value in values if low <= value <= high]


def _tick_label(value: float, spacing: float) -> str:
    if spacing >= 1000 and value:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k"
    return f"{value:,.{max(0, -math.floor(math.log10(spacing) + 1e-6))}f}"
