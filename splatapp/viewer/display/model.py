"""Applies a tab's display settings to a model, and renders the result with the engine."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model, or_sky, selected
from splatapp.export import ramps
from splatapp.render.engine import BLACK, Color
from splatapp.viewer.display.settings import ALPHA, COVERAGE, DEPTH, FULL_COVERAGE, DisplaySettings
from splatapp.viewer.display.space import ViewerSpace
from splatapp.viewer.sources.source import Snapshot


@dataclass(frozen=True)
class DisplayedModel:
    """A snapshot as one tab displays it. Equal instances give equal pictures, so a tab redraws only on a change."""

    snapshot: Snapshot
    settings: DisplaySettings
    space: ViewerSpace

    @property
    def background(self) -> Color:
        return BLACK if self.settings.mode in (DEPTH, ALPHA) else self.settings.background

    @cached_property
    def kept(self) -> Tensor | None:  # [N] bool
        """Which Gaussians pass the filters, or None if no filter is on."""
        model, settings, tests = self.snapshot.model, self.settings, []
        if settings.min_opacity > 0:
            tests.append(model.gaussians.logit_opacities.sigmoid() >= settings.min_opacity)
        if settings.min_view_degree > 0 and model.degrees is not None:
            tests.append(or_sky(model, model.degrees >= settings.min_view_degree))

        if settings.crop:
            tests.append(torch.from_numpy(settings.crop.contains(self.space.points(model.gaussians.means.numpy()))))
        return torch.stack(tests).all(0) if tests else None

    @cached_property
    def count(self) -> int:
        return len(self.snapshot.model.gaussians) if self.kept is None else int(self.kept.sum())

    @cached_property
    def colors(self) -> Tensor | None:  # [N, 3]
        """The colours that the display mode gives the Gaussians, or None if they keep their own."""
        model = self.snapshot.model
        if self.settings.mode == ALPHA:
            return torch.ones(len(model.gaussians), 3)
        if self.settings.mode != COVERAGE or model.degrees is None:
            return None
        hues = ramps.COVERAGE(np.log(model.degrees.numpy().clip(min=1)) / math.log(FULL_COVERAGE))
        # Some of the scene's own shading is kept, so that the poorly covered places can be recognised.
        return torch.from_numpy(hues) * (0.4 + base_colors(model).mean(1, keepdim=True)).clamp_(max=1)

    def filtered(self) -> Model:
        return self.snapshot.model if self.kept is None else selected(self.snapshot.model, self.kept)

    def render(self, camera: Camera) -> np.ndarray:  # [H, W, 3] uint8
        frame = self.snapshot.renderer.draw(
            camera, self.background, depth=self.settings.mode == DEPTH, shown=self.kept, colors=self.colors
        )
        if frame.depth is None or frame.alpha is None:
            return as_pixels(frame.color)
        return as_pixels(torch.from_numpy(_depth_colors(frame.depth.numpy(), frame.alpha.numpy())).permute(2, 0, 1))


def base_colors(model: Model) -> Tensor:  # [N, 3]
    """The colours without their view-dependent part."""
    return (0.5 + SH_DC * model.gaussians.sh[:, 0]).clamp_(0, 1)


def as_pixels(color: Tensor) -> np.ndarray:  # [3, H, W] from 0 to 1 -> [H, W, 3] uint8
    return np.stack(list(color.mul(255).add_(0.5).clamp_(0, 255).byte().numpy()), axis=-1)


def _depth_colors(depth: np.ndarray, alpha: np.ndarray) -> np.ndarray:  # [H, W] -> [H, W, 3]
    """Colours depth on a logarithmic scale that spans the picture's own depths, without outliers."""
    logs = np.log(depth.clip(min=1e-30))
    seen = logs[::4, ::4][alpha[::4, ::4] > min(0.5, alpha[::4, ::4].max() / 2)]
    near, far = np.quantile(seen, [0.02, 0.98]) if len(seen) else (0.0, 1.0)
    return ramps.DEPTH((logs - near) / max(far - near, 1e-3)) * alpha[..., None]
