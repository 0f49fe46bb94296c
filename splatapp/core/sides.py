"""Which side of their subject a capture's photos miss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatapp.core.camera import spread_over
from splatapp.core.faces import Named, looks_ahead
from splatapp.core.framing import around_focus, up_from_cameras

_WIDEST_GAP = 70.0  # degrees: views that are farther apart share too little
_OVERHEAD = math.radians(70)  # a photo from higher than this is of no one side


@dataclass(frozen=True)
class MissingSide:
    """Seen from above, the gap runs anticlockwise from one photo to another: to the right, if you face the subject."""

    centre: np.ndarray  # [3]
    start: np.ndarray  # [3] the level unit vector from the centre towards the first
    end: np.ndarray  # [3] and towards the second
    degrees: float
    after: str
    before: str

    def as_json(self) -> dict[str, Any]:
        return {"degrees": round(self.degrees), "after": self.after, "before": self.before}


def missing_side(views: Sequence[Named]) -> MissingSide | None:
    """None if the photos go all round, or are not aimed at one subject."""
    views = [view for view in views if looks_ahead(view.name)]
    cameras = [view.camera for view in views]
    if (ball := around_focus(spread_over(cameras, 256))) is None:
        return None
    up, offsets = np.array(up_from_cameras(cameras)), np.array([camera.position for camera in cameras]) - ball[0]
    level = offsets - np.outer(offsets @ up, up)
    lengths = np.linalg.norm(level, axis=1)
    if len(beside := np.flatnonzero(lengths > math.cos(_OVERHEAD) * np.linalg.norm(offsets, axis=1))) < len(views) / 2:
        return None
    sides = level[beside] / lengths[beside, None]
    bearings = np.degrees(np.arctan2(sides @ np.cross(up, sides[0]), sides @ sides[0]))
    order = bearings.argsort(kind="stable")
    gaps = np.diff(bearings[order], append=bearings[order[0]] + 360)
    if gaps.max() < _WIDEST_GAP:
        return None
    first, second = order[gaps.argmax()], order[(gaps.argmax() + 1) % len(order)]
    names = views[beside[first]].name, views[beside[second]].name
    return MissingSide(ball[0], sides[first], sides[second], float(gaps.max()), *names)


def side_in_words(degrees: float, after: str, before: str) -> str:
    return (
        f"The photos cover {360 - degrees:.0f} degrees of the circle round the subject. For the missing side, stand "
        f"where {after} was taken, face the subject, and go on to your right until you reach {before}."
    )
