"""Judges recovered cameras. Neither the count registered nor the reprojection error reveals a bad pose."""

import numpy as np

from splatapp.capture.sfm.footage import FEWEST_PHOTOS

_FEWEST_OBSERVATIONS = 12
_WILD = 5.0
_ENOUGH_ANYWAY = 20


def unsound_cameras(positions: np.ndarray, observations: np.ndarray, depths: np.ndarray) -> dict[int, str]:
    """The cameras to drop, and why. Each has a position [N, 3], a count of points [N] and their distance [N]."""
    weak = observations < _FEWEST_OBSERVATIONS
    reasons = {int(n): f"only {observations[n]} points tie it to the others" for n in np.flatnonzero(weak)}
    if weak.all():
        return reasons
    distances = np.linalg.norm(positions - np.median(positions[~weak], axis=0), axis=1)
    # The viewing distance keeps a camera that lingered in one place from making all the others look wild.
    usual = max(np.quantile(distances[~weak], 0.75, method="lower"), np.median(depths[~weak]))
    for number in np.flatnonzero(~weak & ~(distances <= _WILD * usual)):
        reasons[int(number)] = f"it was placed {distances[number] / usual:.0f} times farther out than the others"
    return reasons


def is_enough(registered: int, photos: int) -> bool:
    return registered >= max(FEWEST_PHOTOS, min(photos / 2, _ENOUGH_ANYWAY))
