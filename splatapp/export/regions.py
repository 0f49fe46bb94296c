"""Regions that a scene can be cropped to: a box, the subject, or the scene without its far outliers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from splatapp.core.errors import InputError
from splatapp.core.framing import frame_model
from splatapp.core.model import Model, or_sky
from splatapp.runs.edits import CropShape

# "subject", "scene", or a box's lowest and highest corners in the capture's coordinates: six numbers.
Crop = str | Sequence[float]
_SUBJECT_MARGIN = 1.25
_OUTLIER_FACTOR = 20  # an outlier is this many times the 90th-percentile distance from the median position


@dataclass(frozen=True)
class Box:
    low: np.ndarray  # [3]
    high: np.ndarray  # [3]

    def holds(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] bool
        return np.logical_and.reduce((points >= self.low) & (points <= self.high), axis=1)


@dataclass(frozen=True)
class Ball:
    centre: np.ndarray  # [3]
    radius: float

    def holds(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] bool
        return np.linalg.norm(points - self.centre, axis=1) <= self.radius


Region = Box | Ball | CropShape


def region_of(model: Model, crop: Crop) -> Box | Ball:
    """The region that `crop` names, in the model's coordinates."""
    if isinstance(crop, str) and crop == "subject":
        return subject_ball(model)
    if isinstance(crop, str) and crop == "scene":
        return scene_ball(model)
    low, high = box_corners(crop) - model.origin
    return Box(low, high)


def box_corners(crop: Crop) -> np.ndarray:  # [2, 3]
    try:
        corners = np.array(crop.replace(",", " ").split() if isinstance(crop, str) else crop, float).reshape(2, 3)
    except (TypeError, ValueError):
        raise InputError(f"cannot crop to {crop!r}. Give subject, scene, or a box: X0,Y0,Z0,X1,Y1,Z1") from None
    if not (corners[0] < corners[1]).all():
        raise InputError(f"the box {crop!r} is empty. Give its lowest corner, then its highest: X0,Y0,Z0,X1,Y1,Z1")
    return corners


def subject_ball(model: Model) -> Ball:
    """A sphere round what the photos are aimed at."""
    framing = frame_model(model)
    return Ball(framing.centre, _SUBJECT_MARGIN * framing.radius)


def scene_ball(model: Model) -> Ball:
    """A sphere that holds everything but the far outliers."""
    means = model.gaussians.means.numpy()
    sample = means[:: max(1, len(means) // 100_000)].astype(float)
    centre = np.median(sample, axis=0)
    bulk = np.quantile(np.linalg.norm(sample - centre, axis=1), 0.9, method="lower")
    return Ball(centre, _OUTLIER_FACTOR * float(bulk) or np.inf)


def count_outliers(model: Model) -> int:
    return int((~or_sky(model, torch.from_numpy(scene_ball(model).holds(model.gaussians.means.numpy())))).sum())
