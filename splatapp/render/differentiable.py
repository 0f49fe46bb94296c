"""The public `render_view`: the engines' forward and backward pairs, wrapped in autograd."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, to_params
from splatapp.core.params import params_sh_degree
from splatapp.render.choose import engine_for
from splatapp.render.engine import BLACK, PLANAR, RGBA, Channel, Color, Engine, Frame
from splatapp.render.surfaces import Medians, mean_depth, median_depth, normals, plane_depth


@dataclass(frozen=True, kw_only=True)
class Rendering:
    color: Tensor  # [H, W, 3] over the background, not clamped
    alpha: Tensor  # [H, W]
    depth: Tensor  # [H, W] the mean camera z of what each pixel shows, and 0 where it shows nothing
    # The rest is None unless surfaces were asked for. Each depth is camera z, and 0 where there is none.
    normal: Tensor | None = None  # [H, W, 3] unit, in the camera's axes, facing the camera
    plane_depth: Tensor | None = None  # [H, W] the mean depth at which the pixel's ray meets the Gaussians' planes
    median_depth: Tensor | None = None  # [H, W] where it meets the plane of the one that makes the pixel half opaque


def rendering_of(frame: Frame, camera: Camera, unit: float = 1.0) -> Rendering:
    """Depths are multiplied by `unit`. Nothing shares the frame's memory, so a caller may edit it in place."""
    assert frame.alpha is not None
    color, depth = frame.color.permute(1, 2, 0).clone(), mean_depth(frame) * unit
    rendering = Rendering(color=color, alpha=frame.alpha.clone(), depth=depth)
    if frame.median is None:
        return rendering
    plane, median = plane_depth(frame, camera) * unit, median_depth(frame, camera) * unit
    return replace(rendering, normal=normals(frame).permute(1, 2, 0).clone(), plane_depth=plane, median_depth=median)


def render_view(
    gaussians: Gaussians,
    camera: Camera,
    *,
    background: Color = BLACK,
    antialiased: bool = False,
    surfaces: bool = False,
) -> Rendering:
    """Draw `gaussians` from `camera`, differentiably in all of their tensors.

    The tensors choose the engine: float32 on the CPU or an NVIDIA GPU, or float64 for the slow reference.
    Use `antialiased` for a model that was trained so. `surfaces` adds normals, plane depth and median depth.
    """
    params = to_params(gaussians)
    return render_params(engine_for(params.device, params.dtype), params, camera, background, antialiased, surfaces)


def render_params(
    engine: Engine,
    params: Tensor,
    camera: Camera,
    background: Color = BLACK,
    antialiased: bool = False,
    surfaces: bool = False,
) -> Rendering:
    channels = RGBA | Channel.DEPTH | PLANAR if surfaces else RGBA | Channel.DEPTH
    return rendering_of(Frame(*_Render.apply(params, engine, camera, background, antialiased, channels)), camera)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        params: Tensor,
        engine: Engine,
        camera: Camera,
        background: Color,
        antialiased: bool,
        channels: Channel,
    ) -> tuple[Tensor, ...]:
        projection = engine.project(params, [camera], params_sh_degree(params.shape[1]), antialiased=antialiased)
        projection = engine.with_planes(projection) if channels & PLANAR else projection
        splats2d, ids = projection.splats2d.values, projection.index.ids
        frame, saved = engine.rasterise(splats2d, ids, camera, background, channels=channels)
        if medians := Medians.wanted(engine, splats2d, ids, camera, channels):
            frame = medians.added_to(frame, splats2d)
        ctx.stages = engine, projection, saved, medians
        return tuple(plane.clone() for plane in frame.planes().values())  # the saved state must not hold the graph

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (engine, projection, saved, medians), grad_frame = ctx.stages, Frame(*upstream)
        grad_splats2d = engine.rasterise_backward(saved, grad_frame)
        if medians:
            medians.add_gradient(grad_splats2d, grad_frame)
        return projection.index.scatter(engine.project_backward(projection, grad_splats2d)), *[None] * 5
