"""Which photos are held out of training, to score the model on."""

import math

from splatapp.capture.capture import Capture

_HOLDOUT_EVERY, _MOST_HELD_OUT = 8, 50


def split_views(holdout: int | None, capture: Capture) -> tuple[int | None, tuple[int, ...]]:
    """The holdout interval, or None where the capture's own split is used, and the indices of the held-out views."""
    count = len(capture.views)
    if holdout is None and capture.test_views:
        return None, capture.test_views
    if holdout is None:
        holdout = _HOLDOUT_EVERY * math.ceil(count / (_HOLDOUT_EVERY * _MOST_HELD_OUT))
    return holdout, tuple(range(0, count, holdout)) if holdout else ()
