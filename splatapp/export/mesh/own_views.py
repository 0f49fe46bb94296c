"""Cameras for a splat file, which has none."""

import math
from dataclasses import replace

import numpy as np
import torch

from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.core.framing import frame_model, sheet_normal
from splatapp.core.model import Model, Viewpoint, selected
from splatapp.export.regions import Ball, Region, subject_ball

_VIEWS, _SIDE, _DISTANCE = 72, 800, 2.6  # the distance is in radii
_WHOLE_OBJECT = 0.95  # of the Gaussians are within the subject's ball
_LOWEST_SINE = 0.15  # over a floor, whose back would spoil it
_MARGIN = 1.1


def with_own_views(model: Model, crop: Region | None) -> tuple[Model, Region | None]:
    """The part of the model that is meshed, with views round it, and the region to keep if that is not all of it.

    A scene is cut down to its subject or to the `crop`, since the rest would be in the cameras' way.
    """
    framing, means = frame_model(model), model.gaussians.means.numpy()
    is_object = (subject := subject_ball(model)).holds(means).mean() >= _WHOLE_OBJECT
    region = crop if crop is not None else None if is_object else subject
    inside = means[(region or Ball(subject.centre, 2 * subject.radius)).holds(means)]
    if not len(inside):
        raise InputError("no Gaussian is inside the crop. Widen it.")
    centre = np.quantile(inside, [0.002, 0.998], axis=0).mean(0)
    radius = float(np.quantile(np.linalg.norm(inside - centre, axis=1), 0.998)) or framing.radius
    floor = None if is_object else sheet_normal(model, framing)
    axis, lowest = (framing.up if floor is None else floor), -1.0 if is_object else _LOWEST_SINE
    views = tuple(
        Viewpoint(name=str(number), camera=_camera(centre, radius, axis, lowest, number), held_out=False)
        for number in range(_VIEWS)
    )
    kept = torch.from_numpy(Ball(centre, _MARGIN * radius if region else _DISTANCE * radius).holds(means))
    return replace(selected(model, kept), views=views), region


def _camera(centre: np.ndarray, radius: float, axis: np.ndarray, lowest_sine: float, number: int) -> Camera:
    """One of a Fibonacci spiral round the `axis`, which the ball just fills."""
    sine, bearing = lowest_sine + (1 - lowest_sine) * (number + 0.5) / _VIEWS, number * math.pi * (3 - math.sqrt(5))
    east = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
    east /= np.linalg.norm(east)
    level = math.cos(bearing) * east + math.sin(bearing) * np.cross(axis, east)
    forward, right = -(sine * axis + math.sqrt(1 - sine**2) * level), np.cross(axis, level)
    rotation = np.array([right, np.cross(forward, right), forward])
    viewmat = np.column_stack([rotation, -rotation @ (centre - _DISTANCE * radius * forward)])
    focal = _SIDE / 2 * math.sqrt(_DISTANCE**2 - 1) / _MARGIN
    return Camera(viewmat=viewmat, fx=focal, fy=focal, cx=_SIDE / 2, cy=_SIDE / 2, width=_SIDE, height=_SIDE)
