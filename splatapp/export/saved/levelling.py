"""How a scene stands until the user says otherwise: its front, its floor, and the subject on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from splatapp.core.camera import Camera, spread_over, thumbnail_camera
from splatapp.core.framing import Framing, around_focus, frame_model, lone_object, sheet_normal, solid_points
from splatapp.core.model import Model, Viewpoint, as_vector
from splatapp.core.standing import central_cluster, find_support, standing_clear
from splatapp.export.mesh.depth_maps import render_depth_map
from splatapp.export.mesh.own_views import with_own_views
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.renderer import Renderer
from splatapp.runs.edits import Alignment, CropShape

_STEEP, _A_FLOOR = math.radians(80), math.cos(math.radians(10))
_BELOW_FLOOR, _STRAYS = 0.1, 0.001
_CUT_OFF = 0.05  # of its height: a subject that ends further above the floor stands on something that was cropped
_VIEWS, _PIXELS, _FEWEST_POINTS = 24, 80_000, 100


@dataclass(frozen=True)
class Subject:
    """In the model's coordinates."""

    points: np.ndarray  # [N, 3] of its surface
    up: np.ndarray  # [3]
    floor: float  # the height along `up` that it stands at

    @property
    def height(self) -> float:
        return float(np.quantile(self.points @ self.up, 1 - _STRAYS)) - self.floor


def rough_alignment(model: Model) -> Alignment:
    """Quick, since it draws nothing. It faces as the opening view does."""
    framing = frame_model(model)
    opening, normal = opening_camera(model.views, framing), sheet_normal(model, framing)
    if opening:
        ahead = _heading(opening, framing.up)
    elif normal is not None and abs(normal @ framing.up) < math.sqrt(0.5):  # a wall
        ahead = _perpendicular(-normal, framing.up)
    else:  # Other viewers open a file looking along z.
        ahead = _perpendicular(np.eye(3)[2 if abs(framing.up[2]) < 0.9 else 1], framing.up)
    offsets = solid_points(model)[0] - framing.centre
    heights = offsets[np.linalg.norm(offsets, axis=1) < 1.5 * framing.radius] @ framing.up
    zero = framing.centre + model.origin + (np.quantile(heights, _BELOW_FLOOR) if len(heights) else 0) * framing.up
    return Alignment(up=as_vector(framing.up), ahead=as_vector(ahead), zero=as_vector(zero))


def standing_alignment(model: Model, subject: Subject | None, up: np.ndarray | None = None) -> Alignment:  # [3]
    """With zero under the middle of the subject, if there is one."""
    up = subject.up if subject else up
    rough = rough_alignment(model if up is None else replace(model, up=as_vector(up)))
    if subject is None:
        return rough
    axes = rough.axes()
    middle = np.quantile(subject.points @ axes[:2].T, [_STRAYS, 1 - _STRAYS], axis=0).mean(0)
    return rough.model_copy(update={"zero": as_vector(np.append(middle, subject.floor) @ axes + model.origin)})


def subject_of(
    model: Model, up: np.ndarray | None = None, crop: CropShape | None = None, uncut: Model | None = None
) -> Subject | None:  # [3]
    """What the photos are aimed at, or all that stands in the crop. Without `up`, its floor says which way that is.

    The floor is looked for in the `uncut` model, since a crop may have taken it away.
    """
    seen = model if model.views else with_own_views(model, None)[0]
    cameras, alone = [view.camera for view in spread_over(seen.views, 64)], lone_object(seen)
    ball = alone or (crop and (np.array(crop.centre), math.hypot(*crop.size) / 2)) or around_focus(cameras)
    if ball is None or len(points := _surface(seen, cameras)) < _FEWEST_POINTS:
        return None
    support = find_support(_surface(uncut, cameras) if crop and uncut else points, *ball, cameras)
    rough_up = frame_model(model).up if up is None else up
    stands = support is not None and support.normal @ rough_up > _A_FLOOR
    up = support.normal if support and stands and up is None else rough_up
    # A soft edge is drawn well beyond the Gaussians that make it.
    centres, heights = model.gaussians.means.numpy() @ up, points @ up
    points = standing_clear(
        points[(heights >= centres.min()) & (heights <= centres.max() + np.ptp(centres) / 100)], support
    )
    if crop:
        points = points[crop.holds(points)]
    elif support or not alone:
        points = central_cluster(points, *ball)
    if len(points) < _FEWEST_POINTS:
        return None
    aloft = Subject(points, up, float(np.quantile(points @ up, _STRAYS)))
    if not (support and stands):
        return aloft
    middle = np.median(points, axis=0)
    floor = float((middle - support.heights(middle) * support.normal) @ up)
    return (
        aloft if aloft.floor - floor > 4 * support.thickness + _CUT_OFF * aloft.height else Subject(points, up, floor)
    )


def _surface(model: Model, cameras: Sequence[Camera]) -> np.ndarray:  # [N, 3]
    renderer = Renderer(model, CpuEngine())
    maps = (render_depth_map(renderer, thumbnail_camera(x, _PIXELS)) for x in spread_over(cameras, _VIEWS))
    return np.concatenate([depth_map.points(1)[0] for depth_map in maps]).astype(float)


def opening_camera(views: Sequence[Viewpoint], framing: Framing) -> Camera | None:
    """The training camera that best shows the subject: near the middle of the photo, and not cut off."""

    def penalty(camera: Camera) -> float:
        x, y, z = camera.viewmat[:3, :3] @ framing.centre + camera.viewmat[:3, 3]
        reach = max(z, 0) * min(camera.width / camera.fx, camera.height / camera.fy) / 2
        return 2 * math.atan2(math.hypot(x, y), z) + max(0, 1.2 - reach / framing.radius)

    return min([view.camera for view in views if not view.held_out], key=penalty, default=None)


def _heading(camera: Camera, up: np.ndarray) -> np.ndarray:
    """The camera's horizontal direction. For one that looks straight down, it is towards the top of the photo."""
    down, forward = camera.viewmat[1:3, :3]
    rise = forward @ up
    return _perpendicular(forward if abs(rise) <= math.sin(_STEEP) else np.sign(rise) * down, up)


def _perpendicular(direction: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The part of `direction` that is perpendicular to the unit vector `axis`, normalised."""
    part = direction - (direction @ axis) * axis
    return part / np.linalg.norm(part)
