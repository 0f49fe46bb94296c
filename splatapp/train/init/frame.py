"""Refuses an `--init` that is not in the coordinates of poses that we recovered, which are arbitrary."""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from splatapp.capture.capture import Capture
from splatapp.capture.point_cloud import Cloud
from splatapp.core.errors import InputError
from splatapp.core.model import Model

_SAMPLED, _MOST_GIVEN = 5000, 500_000
_SHIFT, _CHANCE, _LIFT = 0.15, 0.02, 3.0  # in viewing distances; a share of the points; and a multiple of that share


def refuse_other_frame(path: Path, given: Cloud | Model, capture: Capture) -> None:
    """In the right coordinates, it lies much nearer to the SfM points than it does once they are shaken."""
    points = capture.points[:: max(1, len(capture.points) // _SAMPLED)]
    theirs = given.points if isinstance(given, Cloud) else given.gaussians.means.double().numpy() + given.origin
    if not (capture.is_recovered and len(points) and len(theirs)):
        return
    tree = KDTree(theirs[:: max(1, len(theirs) // _MOST_GIVEN)], balanced_tree=False)
    distances = KDTree([view.camera.position for view in capture.views]).query(points)[0]
    directions = np.random.default_rng(0).normal(size=(4, *points.shape))
    shaken = points + _SHIFT * distances[:, None] * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    near = np.quantile(tree.query(shaken)[0], _CHANCE)
    if (tree.query(points)[0] < near).mean() < _LIFT * _CHANCE:
        raise InputError(
            f"{path}: this does not lie on the scene. The poses of {capture.root} were recovered from its photos, so "
            "their coordinates are new.\nLeave out --init, or give the poses that this was made with."
        )
