"""Where a scene's subject is, how large it is, and which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatapp.core.camera import Camera, locate
from splatapp.core.faces import cameras_as_held
from splatapp.core.model import Model, Vector

FILE_UP: Vector = (0.0, -1.0, 0.0)  # what splat files that do not say usually mean
_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 64
_SPANS_A_PLANE = 0.05  # the share of the variance that a second direction must hold
_AXES_CROSS = 0.03  # the mean squared sine between the optical axes and their main direction: 10 degrees
_MOST_PHOTOS = 0.6
_CORE, _CORE_ROUNDS = 0.1, 5  # the share of the points that is the core
_SCENE_GROWTH = 3.0  # in the size of Gaussians, from the core to the outer quarter
_SURROUNDINGS = 4.0  # in radii of the subject
_SHEET = 0.5  # the most that a wall or a piece of ground is thick, as a share of its lesser width
_STRAYS, _WELL_OUTSIDE = 0.003, 0.7

_Ball = tuple[np.ndarray, float]


@dataclass(frozen=True)
class Framing:
    centre: np.ndarray  # [3]
    radius: float  # of a ball about the centre that holds the subject
    up: np.ndarray  # [3] unit


def frame_model(model: Model) -> Framing:
    """The subject is what the photos have in their middle; without cameras, where the solid Gaussians gather."""
    up = np.array(model.up or FILE_UP)
    aimed, cameras = (
        x[:: max(1, len(x) // _SAMPLED_VIEWS)] for x in (cameras_as_held(model.views), [v.camera for v in model.views])
    )
    points, log_sizes = solid_points(model)
    centre, radius = around_focus(aimed) or _along_path(cameras, points) or _around_bulk(points, log_sizes)
    return Framing(centre, radius or 1.0, up)


def lone_object(model: Model) -> _Ball | None:
    """A ball round all that is solid, if that is one thing which the photos stand well outside of."""
    if not model.views or len(points := solid_points(model)[0]) < 10:
        return None
    directions = np.random.default_rng(0).normal(size=(64, 3))
    middles = np.quantile(points @ directions.T, [_STRAYS, 1 - _STRAYS], axis=0).mean(0)
    centre = np.linalg.lstsq(directions, middles, rcond=None)[0]
    radius = float(np.quantile(np.linalg.norm(points - centre, axis=1), 1 - _STRAYS))
    distances = np.linalg.norm([view.camera.position - centre for view in model.views], axis=1)
    return (centre, radius) if 0 < radius < _WELL_OUTSIDE * np.median(distances) else None


def sheet_normal(model: Model, framing: Framing) -> np.ndarray | None:
    """If the scene about the subject is mostly one wall or floor: its unit normal [3], on the subject's side."""
    offsets = solid_points(model)[0] - framing.centre
    distances = np.linalg.norm(offsets, axis=1) / framing.radius
    subject, around = offsets[distances <= 1], offsets[(distances > 1) & (distances < _SURROUNDINGS)]
    if min(len(subject), len(around)) < 10:
        return None
    variances, axes = np.linalg.eigh(np.cov(np.concatenate([subject, around]).T))
    if variances[0] >= _SHEET**2 * variances[1]:
        return None
    normal = axes[:, 0]
    if len(around) < _CORE * len(subject):  # nothing stands out of it, and most files are made looking along z
        return normal if normal[2] <= 0 else -normal
    return normal if (subject @ normal).mean() >= np.median(around @ normal) else -normal


def solid_points(model: Model) -> tuple[np.ndarray, np.ndarray]:  # [n, 3], and the log size [n] of each
    step = max(1, len(model.gaussians) // _SAMPLED_POINTS)
    points = model.gaussians.means[::step].detach().double().numpy()
    log_sizes = np.median(model.gaussians.log_scales[::step].detach().numpy(), axis=1)
    finite = np.isfinite(points).all(1) & np.isfinite(log_sizes)
    solid = finite & (model.gaussians.logit_opacities[::step].detach().numpy() > -1)
    kept = solid if solid.sum() >= 10 else finite
    return points[kept], log_sizes[kept]


def around_focus(cameras: Sequence[Camera]) -> _Ball | None:
    """The subject of photos that are aimed at one place from several sides, or None if they are not."""
    if len(cameras) < 3:
        return None
    across = np.array([np.eye(3) - np.outer(camera.viewmat[2, :3], camera.viewmat[2, :3]) for camera in cameras])
    if np.linalg.eigvalsh(across.mean(0))[0] < _AXES_CROSS:
        return None
    positions = np.array([camera.position for camera in cameras])
    focus = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, positions))
    reaches = [_reach(camera, depths[0]) for camera in cameras if len(depths := _middle(camera, focus[None], 0.3))]
    if len(reaches) < _MOST_PHOTOS * len(cameras) or np.median(reaches) < 1e-9:  # the second is a tripod's panorama
        return None
    return focus, float(np.median(reaches))


def _along_path(cameras: Sequence[Camera], points: np.ndarray) -> _Ball | None:
    """A ball that holds what a walk or a flight looks at, where each photo has a subject of its own."""
    targets, reaches = [], []
    for camera in cameras:
        if len(depths := _middle(camera, points, 0.2)):
            depth = np.median(depths)
            targets.append(camera.position + depth * camera.viewmat[2, :3])
            reaches.append(_reach(camera, depth))
    if not targets:
        return None
    centre = np.median(targets, axis=0)
    return centre, float(np.quantile(np.linalg.norm(targets - centre, axis=1), 0.8) + np.median(reaches))


def _around_bulk(points: np.ndarray, log_sizes: np.ndarray) -> _Ball:
    """An object is taken whole. In a scene, Gaussians grow with distance from the subject, where the finest gather."""
    if len(points) == 0:
        return np.zeros(3), 1.0
    fine = points[log_sizes <= np.quantile(log_sizes, _CORE)]
    centre = np.median(fine, axis=0)
    for _ in range(_CORE_ROUNDS):
        distances = np.linalg.norm(fine - centre, axis=1)
        centre = np.median(fine[distances <= np.median(distances)], axis=0)
    distances = np.linalg.norm(points - centre, axis=1)
    near, far = np.quantile(distances, [_CORE, 0.75])
    growth = np.median(log_sizes[distances >= far]) - np.median(log_sizes[distances <= near])
    if growth > np.log(_SCENE_GROWTH) and near > 0:
        return centre, float(1.7 * near)
    centre = np.quantile(points, [0.02, 0.98], axis=0).mean(0)
    return centre, float(np.quantile(np.linalg.norm(points - centre, axis=1), 0.95))


def _middle(camera: Camera, points: np.ndarray, share: float) -> np.ndarray:
    """The depths of the points that are within `share` of the photo's size from its middle."""
    pixels, depths, inside = locate(camera, points)
    return depths[inside & (np.abs(pixels / (camera.width, camera.height) - 0.5) < share).all(1)]


def _reach(camera: Camera, depth: float) -> float:
    """The distance from the middle of the photo to its nearer edge, at `depth`."""
    return depth * min(camera.width / camera.fx, camera.height / camera.fy) / 2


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
