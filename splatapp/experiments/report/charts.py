"""Lays out charts in the pixels of an SVG, which the template draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from splatapp.formats.curves import CurvePoint
from splatapp.runs.metrics import Metrics

WIDTH, HEIGHT = 500, 210
LEFT, RIGHT, TOP, BOTTOM = 46, WIDTH - 16, 10, HEIGHT - 26
_MOST_DOTS = 40


class Tick(NamedTuple):
    at: float
    label: str


class Dot(NamedTuple):
    x: float
    y: float
    tip: str


@dataclass(frozen=True)
class Chart:
    key: str
    title: str
    last: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    line: list[Dot]
    dotted: bool


# By field of a point: the title, and the format of a value.
_CURVES = {
    "psnr": ("Held-out PSNR", "{:.2f} dB"),
    "ssim": ("Held-out SSIM", "{:.4f}"),
    "loss": ("Training loss", "{:.4g}"),
    "gaussians": ("Gaussians", "{:,}"),
}


def curve_charts(points: Sequence[CurvePoint], metrics: Metrics) -> list[Chart]:
    """By step. The scores and the count end on the run's results, which follow the final pruning."""
    end = CurvePoint(
        step=metrics.steps, seconds=metrics.seconds, gaussians=metrics.gaussians, psnr=metrics.psnr, ssim=metrics.ssim
    )
    x_of, x_ticks = axis(0, metrics.steps, LEFT, RIGHT, snug=True)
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
    low: float, high: float, start: float, end: float, *, snug: bool = False
) -> tuple[Callable[[float], float], list[Tick]]:
    """Where a value goes, and round ticks. Unless it is `snug`, the axis ends on ticks."""
    high = max(high, low + 1e-4 * max(abs(low), 1))
    power = 10 ** math.floor(math.log10((high - low) / 5))
    pitch = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6)
    if snug:
        pitch = max(pitch, 1)  # it counts whole things
    else:
        low, high = pitch * math.floor(low / pitch + 1e-9), pitch * math.ceil(high / pitch - 1e-9)

    def place(value: float) -> float:
        return round(start + (value - low) / (high - low) * (end - start), 1)

    counts = range(math.ceil(low / pitch - 1e-9), math.floor(high / pitch + 1e-9) + 1)
    return place, [Tick(place(count * pitch), _tick_label(count * pitch, pitch)) for count in counts]


def _tick_label(value: float, pitch: float) -> str:
    if pitch >= 1000 and value:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k"
    return f"{value:,.{max(0, -math.floor(math.log10(pitch) + 1e-9))}f}"
