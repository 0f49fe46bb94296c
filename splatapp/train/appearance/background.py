"""The colour that a training view's render and photo are put on."""

import numpy as np

from splatapp.core.photo import Photo
from splatapp.core.tensors.rng import uniform
from splatapp.render.engine import BLACK, Color

_RNG_STREAM = 7


def training_background(photo: Photo, view: int, seed: int, step: int, opaque: bool = False) -> Color:
    """A random colour for a photo with alpha: against one fixed colour, a floater of that colour is free.

    Another photo gets one only with `opaque`. Against black, a dark surface could stay half clear.
    """
    if photo.alpha is None and not opaque:
        return BLACK
    samples = uniform(seed, step, 3 * view + np.arange(3), _RNG_STREAM)
    red, green, blue = (np.floor(samples * 256) / 255).tolist()  # levels that 8 bits hold exactly
    return red, green, blue
