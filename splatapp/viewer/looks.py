"""What a tab has chosen to see of a model, and the engine's picture of that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from viser.transforms import SO3

from splatapp.core.camera import Camera
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model, Vector, selected
from splatapp.render.engine import BLACK, Color
from splatapp.viewer import ramps
from splatapp.viewer.sources.source import Moment
from splatapp.viewer.stage import Stage

COLOUR, DEPTH, ALPHA, COVERAGE = MODES = ("Colour", "Depth", "Alpha", "Coverage")
BACKGROUNDS: dict[str, Color] = {"Black": BLACK, "Grey": (0.5, 0.5, 0.5), "White": (1.0, 1.0, 1.0)}
WELL_COVERED = 16  # photos; the ramp's five colours are 1, 2, 4, 8 and this


@dataclass(frozen=True)
class Box:
    """On the stage."""

    centre: Vector
    wxyz: tuple[float, float, float, float]
    size: Vector

    def holds(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] bool
        along_edges = (points - self.centre) @ SO3(np.array(self.wxyz)).normalize().as_matrix()
        return (2 * np.abs(along_edges) <= self.size).all(1)


@dataclass(frozen=True)
class Look:
    mode: str = COLOUR
    background: Color = BLACK
    min_opacity: float = 0.0
    min_degree: int = 0
    crop: Box | None = None


@dataclass(frozen=True)
class Sight:
    """A model with a look. Equal sights give equal pictures."""

    moment: Moment
    look: Look
    stage: Stage

    @property
    def background(self) -> Color:
        return BLACK if self.look.mode in (DEPTH, ALPHA) else self.look.background

    @cached_property
    def kept(self) -> Tensor | None:  # [N] bool, or None for all
        model, look, tests = self.moment.model, self.look, []
        if look.min_opacity > 0:
            tests.append(model.gaussians.logit_opacities.sigmoid() >= look.min_opacity)
        if look.min_degree > 0 and model.degrees is not None:
            tests.append(model.degrees >= look.min_degree)
        if look.crop:
            tests.append(torch.from_numpy(look.crop.holds(self.stage.points(model.gaussians.means.numpy()))))
        return torch.stack(tests).all(0) if tests else None

    @cached_property
    def count(self) -> int:
        return len(self.moment.model.gaussians) if self.kept is None else int(self.kept.sum())

    @cached_property
    def colors(self) -> Tensor | None:  # [N, 3], or None for their own
        model = self.moment.model
        if self.look.mode == ALPHA:
            return torch.ones(len(model.gaussians), 3)
        if self.look.mode != COVERAGE or model.degrees is None:
            return None
        hues = ramps.colored(np.log(model.degrees.numpy().clip(min=1)) / math.log(WELL_COVERED), ramps.COVERAGE)
        # Some of the scene's own shading is left, so that one can tell where the thin places are.
        return torch.from_numpy(hues) * (0.4 + base_colors(model).mean(1, keepdim=True)).clamp_(max=1)

    def cleaned(self) -> Model:
        return self.moment.model if self.kept is None else selected(self.moment.model, self.kept)

    def picture(self, camera: Camera) -> np.ndarray:  # [H, W, 3] uint8
        frame = self.moment.renderer.draw(
            camera, self.background, depth=self.look.mode == DEPTH, shown=self.kept, colors=self.colors
        )
        if frame.depth is None or frame.alpha is None:
            return as_pixels(frame.color)
        return as_pixels(torch.from_numpy(_depth_colors(frame.depth.numpy(), frame.alpha.numpy())).permute(2, 0, 1))


def base_colors(model: Model) -> Tensor:  # [N, 3]
    return (0.5 + SH_DC * model.gaussians.sh[:, 0]).clamp_(0, 1)


def as_pixels(color: Tensor) -> np.ndarray:  # [3, H, W] from 0 to 1 -> [H, W, 3] uint8
    return np.stack(list(color.mul(255).add_(0.5).clamp_(0, 255).byte().numpy()), axis=-1)


def _depth_colors(depth: np.ndarray, alpha: np.ndarray) -> np.ndarray:  # [H, W] -> [H, W, 3]
    """The ramp spans the depths in the picture, by their logarithm."""
    logs = np.log(depth.clip(min=1e-30))
    seen = logs[::4, ::4][alpha[::4, ::4] > min(0.5, alpha[::4, ::4].max() / 2)]
    near, far = np.quantile(seen, [0.02, 0.98]) if len(seen) else (0.0, 1.0)
    return ramps.colored((logs - near) / max(far - near, 1e-3), ramps.DEPTH) * alpha[..., None]
