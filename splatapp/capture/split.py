"""Which photos are held out of training, to score the model on."""

import math

from splatapp.capture.capture import Capture

_HOLDOUT_EVERY, _MOST_HELD_OUT = 8, 50


def split_views(holdout: int | None, capture: Capture) -> tuple[int | None, tuple[int, ...]]:
    """The holdout that is in force, None for the capture's own split, and the views that it holds out."""
    count = len(capture.views)
    if holdout is None and capture.test_views:
        return None, capture.test_views
    if holdout is None:
        holdout = _HOLDOUT_EVERY * math.ceil(count / (_HOLDOUT_EVERY * _MOST_HELD_OUT))
    return holdout, tuple(range(0, count, holdout)) if holdout else ()
