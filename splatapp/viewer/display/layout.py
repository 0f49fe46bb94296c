"""What a tab is told of a scene once: its size and floor, where to look from, and the photos' cameras."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from splatapp.core.camera import Camera
from splatapp.core.framing import Framing, frame_model, sheet_normal
from splatapp.core.model import Model, Viewpoint
from splatapp.experiments.scoring.pictures import FULL_ERROR
from splatapp.export import ramps
from splatapp.formats.splat_files import SUFFIXES
from splatapp.viewer.display.pictures import FULL_COVERAGE
from splatapp.viewer.server.web import valid_unicode

_LOW_ELEVATION, _HIGH_ELEVATION = 15.0, 40.0  # degrees above the horizon
_STEEP = math.radians(80)
_SAMPLED, _BELOW_FLOOR = 100_000, 0.1
_RAMPS = {"depth": ramps.DEPTH, "alpha": ramps.ALPHA, "coverage": ramps.COVERAGE, "error": ramps.ERROR}


def layout(model: Model) -> dict[str, Any]:
    """Positions are in the capture's coordinates."""
    framing = frame_model(model)
    opening, normal = _best_camera(model.views, framing), sheet_normal(model, framing)
    is_ground = normal is not None and abs(normal @ framing.up) > math.sqrt(0.5)
    if opening:
        ahead = _heading(opening, framing.up)
    elif normal is not None and not is_ground:
        ahead = _perpendicular(-normal, framing.up)
    else:  # Other viewers open a file looking along z.
        ahead = _perpendicular(np.eye(3)[2 if abs(framing.up[2]) < 0.9 else 1], framing.up)
    centre = framing.centre + model.origin
    zero = centre + _floor_height(model, framing) * framing.up
    return {
        "centre": centre.tolist(),
        "radius": float(framing.radius),
        "alignment": {"up": framing.up.tolist(), "ahead": ahead.tolist(), "zero": zero.tolist()},
        "opening": next((index for index, view in enumerate(model.views) if view.camera is opening), None),
        "elevation": _HIGH_ELEVATION if is_ground else _LOW_ELEVATION,  # of the opening view, if no photo gives it
        "photos": [_photo(view, model) for view in model.views],
        "ramps": {name: ramp(np.linspace(0, 1, 17)).astype(float).round(3).tolist() for name, ramp in _RAMPS.items()},
        "full_coverage": FULL_COVERAGE,
        "full_error": FULL_ERROR,
        "formats": SUFFIXES,
    }


def _photo(view: Viewpoint, model: Model) -> dict[str, Any]:
    camera = view.camera
    return {
        "name": valid_unicode(view.name),
        "held_out": view.held_out,
        "position": (camera.position + model.origin).tolist(),
        "axes": camera.viewmat[:3, :3].round(6).tolist(),  # right, down and forward
        "slopes": [float(camera.width / camera.fx / 2), float(camera.height / camera.fy / 2)],
    }


def _floor_height(model: Model, framing: Framing) -> float:
    """A first guess, above the centre: the height under which little of the subject lies."""
    offsets = model.gaussians.means[:: len(model.gaussians) // _SAMPLED + 1].numpy() - framing.centre
    near = offsets[np.linalg.norm(offsets, axis=1) < 1.5 * framing.radius]
    return float(np.quantile(near @ framing.up, _BELOW_FLOOR)) if len(near) else 0.0


def _best_camera(views: Sequence[Viewpoint], framing: Framing) -> Camera | None:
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
