"""Edits to a model before export: cropping, filtering and rotating. Each returns a new Model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.framing import FILE_UP
from splatapp.core.harmonics import sh_basis
from splatapp.core.model import Model, Vector, as_vector, or_sky, selected
from splatapp.core.params import sh_count
from splatapp.export.regions import Crop, region_of
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.free_space import are_floaters, witnesses
from splatapp.render.renderer import Renderer
from splatapp.render.surfaces import centre_depth

_WIDEST_OF_SKY = 600


def cropped(model: Model, crop: Crop, framed_by: Model | None = None) -> Model:
    """The Gaussians whose centres lie in a box, in the subject, or in the scene less its far outliers."""
    inside = torch.from_numpy(region_of(framed_by or model, crop).holds(model.gaussians.means.numpy()))
    return selected(model, or_sky(model, inside) if isinstance(crop, str) and crop == "scene" else inside)


def without_floaters(model: Model) -> Model:
    return selected(model, ~floaters(model))


def floaters(model: Model) -> Tensor:  # [N] bool
    """The Gaussians in space which most of the training photos that show them see through."""
    if not (trained := [view.camera for view in model.views if not view.held_out]):
        raise InputError("a splat file does not say where its photos were taken. Remove floaters from a run.")
    renderer, cameras = Renderer(replace(with_sh_degree(model, 0), antialiased=True), CpuEngine()), witnesses(trained)
    depths = [centre_depth(renderer.engine, *renderer.project(camera), camera).numpy() for camera in cameras]
    return ~or_sky(model, torch.from_numpy(~are_floaters(model.gaussians.means.numpy(), cameras, depths)))


def with_min_opacity(model: Model, opacity: float) -> Model:
    """The Gaussians that are at least this opaque, from 0 to 1."""
    return selected(model, model.gaussians.logit_opacities.sigmoid() >= opacity)


def with_min_views(model: Model, count: int) -> Model:
    """The Gaussians that at least `count` training photos see, and the sky."""
    if model.degrees is None:
        raise InputError("a splat file does not say how many photos see each Gaussian. Filter by views from a run.")
    return selected(model, or_sky(model, model.degrees >= count))


def most_visible(model: Model, count: int) -> Model:
    return model if count >= len(model.gaussians) else selected(model, most_visible_rows(model, count))


def most_visible_rows(model: Model, count: int) -> Tensor:  # [min(N, count)], ascending
    """The Gaussians with the most blend weight in the training photos, or else most opacity times area."""
    if count >= len(model.gaussians):
        return torch.arange(len(model.gaussians))
    return top_rows(rankings(model), count)


def rankings(model: Model) -> Tensor:  # [3, N]
    """Blend weight, log of opacity times area, and for the sky its log size. Those of chunks can be joined."""
    g = model.gaussians
    painted = torch.nn.functional.logsigmoid(g.logit_opacities) + g.log_scales.topk(2, dim=1).values.sum(1)
    seen = torch.zeros(len(g)) if model.visibilities is None else model.visibilities.float()
    sky = torch.zeros(len(g), dtype=torch.bool) if model.sky is None else model.sky
    return torch.stack([seen, painted, g.log_scales.amin(1).masked_fill(~sky, -math.inf)])


def top_rows(ranked: Tensor, count: int) -> Tensor:  # [3, N] -> [min(N, count)], ascending
    weights, painted, sky_sizes = ranked
    if weights.any():  # The sky's widest include its backdrop, and one that is left out is a hole.
        widest = sky_sizes.topk(min(_WIDEST_OF_SKY, count // 2, len(weights))).indices
        weights = weights.index_fill(0, widest[sky_sizes[widest].isfinite()], math.inf)
    return (weights if weights.any() else painted).argsort(descending=True, stable=True)[:count].sort().values


def with_sh_degree(model: Model, sh_degree: int) -> Model:
    """The model without the bands of spherical harmonics above `sh_degree`."""
    return replace(model, gaussians=replace(model.gaussians, sh=model.gaussians.sh[:, : sh_count(sh_degree)]))


def parse_direction(name: str, given: str | Sequence[float]) -> Vector:
    """The unit vector that the option `name` gives, as an axis such as "-y" or as three numbers."""
    axes = {"x": "1,0,0", "y": "0,1,0", "z": "0,0,1", "-x": "-1,0,0", "-y": "0,-1,0", "-z": "0,0,-1"}
    numbers = axes.get(given.lower().removeprefix("+"), given).split(",") if isinstance(given, str) else given
    try:
        x, y, z = map(float, numbers)
    except (TypeError, ValueError):
        x = y = z = 0.0
    if not 0 < (length := math.hypot(x, y, z)) < math.inf:
        raise InputError(f"{name} {given}: give one of {', '.join(axes)}, or a direction such as 0,0.6,0.8.")
    return x / length, y / length, z / length


def stood_upright(model: Model) -> Model:
    """The model with -y up, as viewers expect of a splat file: as placed, or else turned about zero by the least."""
    if (placement := model.placement) is None:
        return replace(rotated(model, upright_rotation(model.up)), up=FILE_UP)
    g, target = model.gaussians, Coordinates(tuple(np.subtract(placement.zero, model.origin)), 1 / placement.scale)
    gaussians = replace(
        g, means=target.means(g.means, Coordinates()), log_scales=g.log_scales + math.log(placement.scale)
    )
    views = tuple(replace(view, camera=target.camera(view.camera)) for view in model.views)
    moved = replace(model, gaussians=gaussians, views=views, origin=(0.0, 0.0, 0.0), placement=None)
    return replace(rotated(moved, placed_rotation(model)), up=FILE_UP)


def placed_rotation(model: Model) -> np.ndarray:  # [3, 3]
    assert model.placement is not None and model.up is not None
    right = np.cross(model.placement.ahead, model.up)
    right /= np.linalg.norm(right)
    return np.array([right, np.negative(model.up), np.cross(model.up, right)])


def with_up(model: Model, up: Vector | None) -> Model:
    """An up direction that the user states replaces any levelling, but not a scale."""
    if up is None:
        return model
    if (placement := model.placement) is None or placement.scale == 1:
        return replace(model, up=up, placement=None)
    return replace(model, up=up, placement=replace(placement, ahead=as_vector(upright_rotation(up)[2])))


def upright_rotation(up: Vector | None) -> np.ndarray:  # [3, 3]
    """The smallest rotation that takes `up` to -y."""
    if up is None:
        raise InputError("this file does not say which way is up. Export from its run, or say it: --up z")
    axis = np.cross(up, FILE_UP)
    sine = np.linalg.norm(axis)
    axis = axis / sine if sine > 1e-12 else np.array([1.0, 0.0, 0.0])
    return Rotation.from_rotvec(axis * math.atan2(sine, np.dot(up, FILE_UP))).as_matrix()


def rotated(model: Model, rotation: np.ndarray) -> Model:  # [3, 3]
    """Rotate the Gaussians, their harmonics, the origin and the cameras, so that every view looks as it did."""
    g = model.gaussians
    x, y, z, w = Rotation.from_matrix(rotation).as_quat()
    product = g.quats.new_tensor([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    gaussians = replace(
        g,
        means=(g.means.double() @ torch.from_numpy(rotation).T).to(g.means.dtype),
        quats=g.quats @ product.T,
        sh=_sh_rotation(rotation, g.sh.shape[1]).to(g.sh.dtype) @ g.sh,
    )
    back = np.eye(4)
    back[:3, :3] = rotation.T
    views = tuple(
        replace(view, camera=replace(view.camera, viewmat=view.camera.viewmat @ back)) for view in model.views
    )
    origin, up = turned(model.origin, rotation), model.up and turned(model.up, rotation)
    return replace(model, gaussians=gaussians, views=views, origin=origin, up=up)


def turned(vector: Sequence[float], rotation: np.ndarray) -> Vector:
    x, y, z = (rotation @ vector + 0.0).tolist()
    return x, y, z


def _sh_rotation(rotation: np.ndarray, count: int) -> Tensor:  # [K, K]
    """The matrix that rotates SH coefficients. Bands are closed under rotation, so a least-squares fit is exact."""
    directions = np.random.default_rng(0).normal(size=(3, 64))
    directions /= np.linalg.norm(directions, axis=0)
    before, after = (np.stack(sh_basis(*x)[:count], axis=1) for x in (directions, rotation @ directions))
    return torch.from_numpy(np.linalg.lstsq(after, before, rcond=None)[0])
