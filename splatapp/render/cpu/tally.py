"""Adds what one view measured to each Gaussian's running sums."""

import numpy as np

from splatapp.core.simd.jit import kernel
from splatapp.core.simd.memory import at
from splatapp.core.tally import (
    GROWTH_SUM,
    PASS_DEGREE,
    PASS_VISIBILITY,
    PULL_SUM,
    SEEN_WEIGHT,
    TALLY_WIDTH,
    VIEWS,
    WEIGHT_PEAK,
)
from splatapp.render.conventions import GROWTH, WEIGHT, X, Y


@kernel
def tally(
    sums: np.ndarray,  # [N, TALLY_WIDTH]
    index: np.ndarray,  # [m]
    row_gradients: np.ndarray,  # [m, ROW_WIDTH]
    width: int,
    height: int,
    pixel_area: int,
    repeated: bool,
) -> None:
    for row in range(len(index)):
        own, weight = at(sums, index[row] * TALLY_WIDTH), row_gradients[row, WEIGHT] * np.float32(pixel_area)
        pull_x, pull_y = row_gradients[row, X] * np.float32(width), row_gradients[row, Y] * np.float32(height)
        own[VIEWS] += np.float32(1)
        own[GROWTH_SUM] += row_gradients[row, GROWTH]
        own[PULL_SUM] += np.float32(0.5) * np.sqrt(pull_x * pull_x + pull_y * pull_y)
        own[WEIGHT_PEAK] = max(own[WEIGHT_PEAK], weight)
        if not repeated:
            own[PASS_DEGREE] += np.float32(weight >= np.float32(SEEN_WEIGHT))
            own[PASS_VISIBILITY] += weight
