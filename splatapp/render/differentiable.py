"""The public `render_view`: the engines' forward and backward pairs, wrapped in autograd."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, to_params
from splatapp.core.params import params_sh_degree
from splatapp.render.choose import engine_for
from splatapp.render.engine import BLACK, RGBA, Channel, Color, Engine, Frame


@dataclass(frozen=True, kw_only=True)
class Rendering:
    color: Tensor  # [H, W, 3] over the background, not clamped
    alpha: Tensor  # [H, W]
    depth: Tensor  # [H, W] the mean camera z of what each pixel shows, and 0 where it shows nothing


def render_view(
    gaussians: Gaussians, camera: Camera, *, background: Color = BLACK, antialiased: bool = False
) -> Rendering:
    """Draw `gaussians` from `camera`, differentiably in all of their tensors.

    The tensors choose the engine: float32 on the CPU or an NVIDIA GPU, or float64 for the slow reference.
    Use `antialiased` for a model that was trained so.
    """
    params = to_params(gaussians)
    return render_params(engine_for(params.device, params.dtype), params, camera, background, antialiased)


def render_params(
    engine: Engine, params: Tensor, camera: Camera, background: Color = BLACK, antialiased: bool = False
) -> Rendering:
    color, alpha, depth = _Render.apply(params, engine, camera, background, antialiased)
    return Rendering(color=color.permute(1, 2, 0), alpha=alpha, depth=depth / alpha.clamp(min=1e-10))


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, params: Tensor, engine: Engine, camera: Camera, background: Color, antialiased: bool
    ) -> tuple[Tensor, ...]:
        projection = engine.project(params, [camera], params_sh_degree(params.shape[1]), antialiased=antialiased)
        frame, saved = engine.rasterise(
            projection.splats2d.values, projection.index.ids, camera, background, channels=RGBA | Channel.DEPTH
        )
        ctx.stages = engine, projection, saved
        assert frame.alpha is not None and frame.depth is not None
        # Copies, since the backward pass reads the frame and callers may edit theirs in place.
        return frame.color.clone(), frame.alpha.clone(), frame.depth.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        engine, projection, saved = ctx.stages
        grad_rows = engine.project_backward(projection, engine.rasterise_backward(saved, Frame(*upstream)))
        return projection.index.scatter(grad_rows), None, None, None, None
