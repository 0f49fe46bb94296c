"""Where a scene's subject is, how large it is, and which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatapp.core.camera import Camera, locate
from splatapp.core.model import Model, Vector

FILE_UP: Vector = (0.0, -1.0, 0.0)  # what splat files that do not say usually mean
_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 64
_SPANS_A_PLANE = 0.05  # the share of the variance that a second direction must hold


@dataclass(frozen=True)
class Framing:
    centre: np.ndarray  # [3]
    radius: float  # of a ball about the centre that holds the subject
    up: np.ndarray  # [3] unit


def frame_model(model: Model) -> Framing:
    """The subject is what the photos have in their middle; without cameras, the bulk of the solid Gaussians."""
    step = max(1, len(model.gaussians) // _SAMPLED_POINTS)
    points = model.gaussians.means[::step].detach().double().numpy()
    solid = model.gaussians.logit_opacities[::step].detach().numpy() > -1
    points = points[solid] if solid.sum() >= 10 else points
    up = np.array(model.up or FILE_UP)
    if len(points) == 0:
        return Framing(np.zeros(3), 1.0, up)
    cameras = [view.camera for view in model.views]
    targets, reaches = [], []
    for camera in cameras[:: max(1, len(cameras) // _SAMPLED_VIEWS)]:
        pixels, depths, inside = locate(camera, points)
        middle = inside & (np.abs(pixels / (camera.width, camera.height) - 0.5) < 0.2).all(1)
        if middle.any():
            depth = np.median(depths[middle])
            targets.append(camera.position + depth * camera.viewmat[2, :3])
            reaches.append(depth * min(camera.width / camera.fx, camera.height / camera.fy) / 2)
    places = np.array(targets) if targets else points
    centre = np.median(places, axis=0)
    radius = np.quantile(np.linalg.norm(places - centre, axis=1), 0.8) + (np.median(reaches) if reaches else 0)
    return Framing(centre, float(radius) or 1.0, up)


def up_from_cameras(cameras: Sequence[Camera]) -> Vector:
    """People hold a camera level, so one of its axes stays horizontal: up is the normal of the plane it sweeps."""
    rights, downs, forwards = np.array([camera.viewmat[:3, :3] for camera in cameras]).transpose(1, 0, 2)
    (right_spread, right_axes), (down_spread, down_axes) = (np.linalg.eigh(x.T @ x / len(x)) for x in (rights, downs))
    # Photos have the sky at the top, and look more down than up.
    hint = -downs.mean(0) - 0.5 * forwards.mean(0)
    if down_spread[1] > _SPANS_A_PLANE and down_spread[0] < 0.2 * right_spread[0] - 1e-3:  # stored on their side
        up, hint = down_axes[:, 0], -forwards.mean(0)
    elif right_spread[1] > _SPANS_A_PLANE:
        up = right_axes[:, 0]
    else:  # all face one way, or are a drone's lanes there and back
        up = -downs.mean(0) if np.linalg.norm(downs.mean(0)) > 0.5 else hint
    if np.linalg.norm(up) < 1e-6:
        return FILE_UP
    x, y, z = (up / np.linalg.norm(up) * (1 if up @ hint >= 0 else -1)).tolist()
    return x, y, z
