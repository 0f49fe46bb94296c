"""The box that a viewer culls a part of the scene by."""

import numpy as np

from splatapp.core.gaussians import Gaussians, rotation_matrices


def bounds_of(g: Gaussians) -> np.ndarray:  # [2, 3] the lowest and highest corners
    """It covers each Gaussian's own box, to one standard deviation."""
    reach = (rotation_matrices(g.quats).abs() * g.log_scales.exp()[:, None]).sum(2)
    return np.array([(g.means - reach).amin(0).numpy(), (g.means + reach).amax(0).numpy()], float)


def union(boxes: list[np.ndarray]) -> np.ndarray:  # [2, 3] each
    return np.array([np.min(boxes, axis=(0, 1)), np.max(boxes, axis=(0, 1))])
