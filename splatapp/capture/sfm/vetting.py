"""Finds bad cameras after SfM. Neither the count registered nor the reprojection error reveals a bad pose."""

import numpy as np

from splatapp.capture.sfm.footage import FEWEST_PHOTOS

_FEWEST_OBSERVATIONS = 12
_OUTLIER_FACTOR = 5.0
_ENOUGH_ANYWAY = 20


def unreliable_cameras(positions: np.ndarray, observations: np.ndarray, depths: np.ndarray) -> dict[int, str]:
    """Why each bad camera is to be dropped, by index.

    Each camera has a position [N, 3], a count of the points that it observes [N], and their median distance [N].
    """
    weak = observations < _FEWEST_OBSERVATIONS
    reasons = {int(n): f"only {observations[n]} points tie it to the others" for n in np.flatnonzero(weak)}
    if weak.all():
        return reasons
    distances = np.linalg.norm(positions - np.median(positions[~weak], axis=0), axis=1)
    # Without the viewing distance, many photos from one spot would make all the others seem outliers.
    usual = max(np.quantile(distances[~weak], 0.75, method="lower"), np.median(depths[~weak]))
    for number in np.flatnonzero(~weak & ~(distances <= _OUTLIER_FACTOR * usual)):
        reasons[int(number)] = f"it was placed {distances[number] / usual:.0f} times farther out than the others"
    return reasons


def is_enough(registered: int, photos: int) -> bool:
    """Whether enough photos were registered to train on."""
    return registered >= max(FEWEST_PHOTOS, min(photos / 2, _ENOUGH_ANYWAY))
