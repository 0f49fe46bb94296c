"""A gain for each part of a photo and each level of brightness, which is how phones map their tones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.render.engine import Frame
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.corrections.learnt import Correction
from splatapp.train.step.objective_part import TrainingView

_LEVELS, _CELLS = 4, 8  # in brightness, and along each side
_SMOOTHNESS = 2e-3  # the weight of half the squared differences between neighbouring cells


class _Saved(NamedTuple):
    color: Tensor  # [3, H, W]
    gains: Tensor  # [H, W]
    grid: Tensor  # [_LEVELS, _CELLS, _CELLS]
    by_level: Tensor  # [_LEVELS, H, W] each cell's share of a pixel is the product of these three
    by_row: Tensor  # [_CELLS, H]
    by_column: Tensor  # [_CELLS, W]


def _remove_shared(values: np.ndarray) -> None:  # [V, width]
    """What all photos share belongs to the scene, and what all of one photo shares is its exposure."""
    values -= values.mean(0)
    values -= values.mean(1, keepdims=True)


class BilateralGrid(AppearanceStage):
    """The render's brightness chooses the level, and gets no gradient for that."""

    correction = Correction("bilateral_grid", _LEVELS * _CELLS**2, 0.03, _remove_shared)
    is_replayable = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.bilateral_grid

    def forward(self, frame: Frame, view: TrainingView, learnt: Tensor) -> tuple[Frame, _Saved]:
        color, grid = frame.color, learnt.view(_LEVELS, _CELLS, _CELLS)
        by_level = _shares(color.mean(0).clamp(0, 1), _LEVELS)
        by_row, by_column = (
            _shares(torch.linspace(0, 1, n, device=color.device, dtype=color.dtype), _CELLS) for n in color.shape[1:]
        )
        if view.photo.alpha is not None:  # the background was put behind the photo after it was taken
            by_level *= view.photo.alpha / 255
        gains = (by_row.T @ grid @ by_column).mul_(by_level).sum(0).exp_()
        return replace(frame, color=color * gains), _Saved(color, gains, grid, by_level, by_row, by_column)

    def backward(self, saved: _Saved, grad_frame: Frame) -> tuple[Frame, Tensor]:
        grad_color = grad_frame.color * saved.gains
        grad_grid = saved.by_row @ (saved.by_level * (grad_color * saved.color).sum(0)) @ saved.by_column.T
        for axis in range(3):
            steps = _SMOOTHNESS * saved.grid.diff(dim=axis)
            grad_grid.narrow(axis, 1, steps.shape[axis]).add_(steps)
            grad_grid.narrow(axis, 0, steps.shape[axis]).sub_(steps)
        return replace(grad_frame, color=grad_color), grad_grid.flatten()


def _shares(places: Tensor, count: int) -> Tensor:  # [...] in 0..1 -> [count, ...]
    """The weights of linear interpolation between `count` evenly spaced knots."""
    knots = torch.arange(count, device=places.device, dtype=places.dtype).view(-1, *[1] * places.dim())
    return (places * (count - 1) - knots).abs_().neg_().add_(1).clamp_(min=0)
