"""A path through the keyframes that were set in the viewer."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from splatapp.core.framing import frame_model
from splatapp.core.model import Model
from splatapp.export.paths.path import CameraPath, looking, unit
from splatapp.runs.edits import Edits

_KNOTS_PER_KEYFRAME, _STEEPEST = 60, np.radians(89.9)


def through_keyframes(model: Model, edits: Edits) -> CameraPath:
    """It needs two. Heading and pitch are interpolated apart, which keeps the horizon level."""
    framing, keys = frame_model(model), [*edits.keyframes, *edits.keyframes[: edits.path_loops]]
    up, forwards = framing.up, np.array([key.forward for key in keys])
    east = unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    north = np.cross(up, east)
    positions = np.array([key.position for key in keys]) - model.origin
    headings = np.unwrap(np.arctan2(forwards @ north, forwards @ east))
    pitches, zooms = np.arcsin((forwards @ up).clip(-1, 1)), np.log(np.radians([key.fov for key in keys]))
    values = np.column_stack([positions, headings, pitches, zooms])
    reach = max(float(np.median(np.linalg.norm(positions - framing.centre, axis=1))), framing.radius)
    efforts = np.linalg.norm(np.diff(values, axis=0) / (reach, reach, reach, 1, 1, 1), axis=1)
    times = np.r_[0, np.cumsum(efforts.clip(min=0.1 * efforts.mean() + 1e-9))]
    at = np.linspace(0, times[-1], 1 + _KNOTS_PER_KEYFRAME * (len(keys) - 1))
    if not edits.path_loops:  # It eases in and out.
        at = times[-1] * (1 - np.cos(np.pi * at / times[-1])) / 2
    path = CubicHermiteSpline(times, values, _velocities(times, values, loops=edits.path_loops))(at)
    heading, pitch = path[:, 3:4], path[:, 4:5].clip(-_STEEPEST, _STEEPEST)
    forward = np.cos(pitch) * (np.cos(heading) * east + np.sin(heading) * north) + np.sin(pitch) * up
    fovs = np.exp(path[:, 5]).clip(max=np.radians(170))
    return CameraPath(path[:, :3], looking(forward, -up), edits.path_seconds, edits.path_loops, fovs)


def _velocities(times: np.ndarray, values: np.ndarray, *, loops: bool) -> np.ndarray:  # [K], [K, C] -> [K, C]
    """The longer leg at a keyframe sets the direction, so a short turn cannot swing it wide."""
    spans = np.diff(times)[:, None]
    slopes = np.diff(values, axis=0) / spans
    ends = [-1, *range(len(spans)), 0] if loops else [0, *range(len(spans)), -1]
    spans, slopes = spans[ends], slopes[ends]
    return (slopes[:-1] * spans[:-1] + slopes[1:] * spans[1:]) / (spans[:-1] + spans[1:])
