"""Which photos are held out of training, to score the model on."""

import math

from splatapp.capture.capture import Capture
from splatapp.core.faces import photo_name

_HOLDOUT_EVERY, _MOST_HELD_OUT = 8, 50


def split_views(holdout: int | None, capture: Capture) -> tuple[int | None, tuple[int, ...]]:
    """The holdout interval, or None where the capture's own split is used, and the indices of the held-out views."""
    if holdout is None and capture.test_views:
        return None, capture.test_views
    photos = sorted({photo_name(view.name) for view in capture.views})
    if holdout is None:  # The cost of scoring goes by views.
        holdout = _HOLDOUT_EVERY * math.ceil(len(capture.views) / (_HOLDOUT_EVERY * _MOST_HELD_OUT))
    held_out = set(photos[::holdout]) if holdout else set()
    return holdout, tuple(number for number, view in enumerate(capture.views) if photo_name(view.name) in held_out)
