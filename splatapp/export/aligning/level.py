"""Which way is up, by each thing that shows it, with how far off each may be."""

import math
from typing import NamedTuple

import numpy as np

from splatapp.core.framing import FILE_UP, solid_points
from splatapp.core.model import Model, or_sky, selected
from splatapp.export.aligning.similarity import independent_count, robust_plane, spreads

# Degrees by which each may be off however well it fits: a gimbal's zero, a barometer's drift, a field's slope.
_CAMERAS_BIAS, _FLIGHT_BIAS, _GROUND_BIAS, _UNKNOWN = 0.1, 1.0, 2.0, 10.0
_STEADY_ROLL = 3.0  # degrees
_HABIT = 0.3  # the share of the cameras' roll that does not average out
_TURNED, _LOOKING_DOWN = 0.05, math.cos(math.radians(35))


class Level(NamedTuple):
    up: np.ndarray  # [3] unit
    degrees: float  # its standard error
    source: str


def levels_without_gps(model: Model) -> list[Level]:
    """The surest first."""
    up = np.array(model.up or FILE_UP)
    rights, downs, forwards = np.array([view.camera.viewmat[:3, :3] for view in model.views]).transpose(1, 0, 2)
    error = _UNKNOWN
    for axes in (rights, downs):  # the second is level in photos that are stored on their side
        if (turned := np.linalg.eigvalsh(axes.T @ axes / len(axes))[1]) > _TURNED:
            roll = math.degrees(np.sqrt(np.square(axes @ up).mean()))
            # A steady roll looks like a tilt, unless the cameras face all ways.
            steady = _STEADY_ROLL * float(np.linalg.norm(axes.mean(0)))
            error = min(error, math.hypot(_CAMERAS_BIAS, steady, roll * max(_HABIT, len(axes) ** -0.5) / turned**0.5))
    levels = [Level(up, error, "how the cameras were held")]
    if np.median(-forwards @ up) > _LOOKING_DOWN:
        positions = np.array([view.camera.position for view in model.views])
        ground = solid_points(selected(model, ~or_sky(model, model.gaussians.logit_opacities.isnan())))[0]
        flight = _of_sheet(positions, up, _FLIGHT_BIAS, "the flight's steady height")
        flat = _of_sheet(ground, up, _GROUND_BIAS, "the ground, taken to be flat")
        levels += [flight, flat]
        if degrees_between(flight.up, flat.up) < 2 * math.hypot(flight.degrees, flat.degrees):
            mean = flight.up / flight.degrees**2 + flat.up / flat.degrees**2
            error = (flight.degrees**-2 + flat.degrees**-2) ** -0.5
            levels.append(Level(mean / np.linalg.norm(mean), error, "the flight's steady height and the ground"))
    return sorted(levels, key=lambda level: level.degrees)


def level_axes(up: np.ndarray) -> np.ndarray:  # [3] -> [3, 3] right-handed rows, of which the last is up
    side = np.cross(np.eye(3)[np.abs(up).argmin()], up)
    side /= np.linalg.norm(side)
    return np.array([side, np.cross(up, side), up])


def tilt_error(across: np.ndarray, residuals: np.ndarray) -> float:  # [N, 2], [N] in the order of time -> degrees
    """The standard error of a plane's tilt, about the axis that its points fix least."""
    if len(residuals) <= 3:
        return 90.0
    noise = math.sqrt(np.square(residuals).sum() / (len(residuals) - 3))
    width = spreads(across)
    return math.degrees(math.atan2(noise + 1e-3 * width[0], width[1] * math.sqrt(independent_count(residuals))))


def tipped(axes: np.ndarray, slopes: np.ndarray) -> np.ndarray:  # [3, 3], [2] -> [3]
    """The normal of a plane that rises by `slopes` along the first two axes."""
    normal = np.append(-slopes, 1) @ axes
    return normal / np.linalg.norm(normal)


def degrees_between(a: np.ndarray, b: np.ndarray) -> float:  # [3] each, unit
    return math.degrees(math.atan2(np.linalg.norm(np.cross(a, b)), a @ b))


def _of_sheet(points: np.ndarray, up: np.ndarray, bias: float, source: str) -> Level:  # [N, 3], [3]
    local = points @ (axes := level_axes(up)).T
    plane = robust_plane(local[:, :2], local[:, 2])
    error = tilt_error(local[plane.inliers, :2], plane.residuals[plane.inliers])
    return Level(tipped(axes, plane.slopes), math.hypot(bias, error), source)
