"""The top of the panel: the model's name, the training status, the loss curve and the slider through saved steps."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import viser

from splatapp.formats.curves import CurvePoint
from splatapp.viewer.panels.markup import render
from splatapp.viewer.sources.source import Snapshot, Source

_html = partial(render, "timeline.html")


class Timeline:
    def __init__(self, gui: viser.GuiApi, source: Source) -> None:
        self._source = source
        self._header, self._status, self._pause, self._curve, self._slider = (gui.add_html("") for _ in range(5))
        self._steps: list[int] = []  # The slider has a position for each, and then one that follows the newest model.
        self._wanted_step: int | None = None
        self._earlier: Snapshot | None = None  # None while the slider follows the newest model
        self._generation = source.generation
        self._curve_of: tuple[list[CurvePoint], int | None] | None = None

    @property
    def _earlier_step(self) -> int | None:
        return self._earlier.step if self._earlier else None

    def move_to(self, position: int) -> None:
        self._wanted_step = self._steps[position] if position < len(self._steps) else None

    def snapshot(self) -> Snapshot | None:
        """The snapshot that the slider is at, which is loaded if need be."""
        if overwritten := self._generation != self._source.generation:
            self._generation, self._wanted_step = self._source.generation, None
        step, saved = self._wanted_step, self._source.earlier
        if step is None:
            self._earlier = None
        elif step in saved and step != self._earlier_step:
            self._wanted_step = self._earlier_step  # If the load fails, it is not tried again.
            self._wanted_step, self._earlier = step, self._source.load(step, saved[step])
        # Training deletes old steps, but the one being shown keeps its position.
        shown = self._earlier_step
        steps = sorted({*saved} if shown is None else {*saved, shown})
        # Replacing the slider interrupts a drag, so that is done only when its positions change.
        if steps != self._steps or overwritten:
            position = len(steps) if shown is None else steps.index(shown)
            self._steps, self._slider.content = steps, _html("slider", last=len(steps), position=position)
        return self._earlier or self._source.newest

    def update(self, snapshot: Snapshot | None) -> None:
        source, status = self._source, self._source.status
        facts = ["Waiting for the first model…"]
        if snapshot:
            step = "" if snapshot.step is None else f"step {snapshot.step:,}"
            facts = [fact for fact in (f"{len(snapshot.model.gaussians):,} Gaussians", step, snapshot.caveat) if fact]
        self._header.content = _html("header", title=source.title, facts=facts)
        self._status.content = _html("training_status", status=status)
        self._pause.content = _html("pause_button", status=status)
        if (curve_of := (source.curve, self._earlier_step)) != self._curve_of:
            self._curve_of, self._curve.content = curve_of, _html("loss_curve", curve=_loss_curve(*curve_of))


class _LossCurve(NamedTuple):
    points: list[tuple[float, float]]  # x and y in an SVG of 100 by 100
    marked_x: float | None
    last_loss: float
    last_psnr: float | None


def _loss_curve(points: Sequence[CurvePoint], marked_step: int | None) -> _LossCurve | None:
    """Lays out the loss on a logarithmic scale. Returns None if there are too few points for a line."""
    losses = [(point.step, point.loss) for point in points if point.loss and 0 < point.loss < math.inf]
    if len(losses) < 2:
        return None
    steps, values = np.array(losses, dtype=float).T
    last_step, logs = max(steps.max(), 1), np.log(values)
    xs, ys = 100 * steps / last_step, 92 - 84 * (logs - logs.min()) / (np.ptp(logs) or 1)
    marked_x = None if marked_step is None else 100 * marked_step / last_step
    last_psnr = next((point.psnr for point in reversed(points) if point.psnr is not None), None)
    return _LossCurve(list(zip(xs, ys, strict=True)), marked_x, values[-1], last_psnr)
