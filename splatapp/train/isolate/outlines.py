"""Outlines the subject in each photo, given where it is expected."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from torch import Tensor

from splatapp.capture.images.cutouts import Cutout, encoded
from splatapp.train.isolate.segmenter import Prompt, Segmenter

_CONTEXT, _LEAST_CONTEXT = 0.25, 0.05  # round the subject's box, as shares of its longer side
_REACH, _THINNEST_HIDDEN = 0.07, 0.06  # as shares of the root of the expected area
_LARGE_GAP = 0.1  # of the expected area
_LEAST_AGREEMENT = 0.5  # a photo whose mask agrees less with the others is not trusted near the subject
_EDGE_LOGITS = 2.0  # over which the mask goes from clear to solid
_OUTSIDE = -20.0


class Outliner:
    """It shows the model a window round the subject, and keeps the features while the subject stays inside that."""

    def __init__(self, segmenter: Segmenter, photo_of: Callable[[int], Tensor]) -> None:
        self._segmenter, self._photo_of = segmenter, photo_of
        self._kept: dict[int, tuple[np.ndarray, list[Tensor]]] = {}

    def forget(self, view: int) -> None:
        self._kept.pop(view, None)

    def prompted(self, view: int, prompt: Prompt) -> tuple[np.ndarray, np.ndarray]:
        """The logits [k, H, W] and scores [k] of the readings of a prompt in the whole photo."""
        photo = self._photo_of(view)
        return self._segmenter.outline(self._segmenter.describe(photo), prompt, (photo.shape[2], photo.shape[1]))

    def outline(self, view: int, expected: np.ndarray, visible: np.ndarray) -> np.ndarray:  # [H, W] bool -> logits
        """The model's reading of the `expected` region's box that best fits its `visible` part."""
        result, size = np.full(expected.shape, _OUTSIDE, np.float32), np.array(expected.shape[::-1])
        if not visible.any():
            return result
        box = _box(expected)
        if view not in self._kept or not _holds(self._kept[view][0], _widened(box, _LEAST_CONTEXT, size)):
            (left, top), (right, bottom) = window = _widened(box, _CONTEXT, size)
            self._kept[view] = window, self._segmenter.describe(self._photo_of(view)[:, top:bottom, left:right])
        window, features = self._kept[view]
        inside, sides = (slice(*window[:, 1]), slice(*window[:, 0])), window[1] - window[0]
        visible, box = visible[inside], (box - window[0]) / sides
        # A point says which thing in the box is meant, but it may land on something in front, so both are tried.
        depths = ndimage.distance_transform_edt(np.pad(visible, 1))[1:-1, 1:-1]
        deepest = (np.array([np.unravel_index(depths.argmax(), depths.shape)[::-1]]) + 0.5) / sides
        readings = (self._segmenter.outline(features, Prompt(x, box), tuple(sides)) for x in (deepest[:0], deepest))
        logits, scores = map(np.concatenate, zip(*readings, strict=True))
        result[inside] = logits[(scores * [agreement(each > 0, visible) for each in logits]).argmax()]
        return result


def cutout_of(logits: np.ndarray, expected: np.ndarray, covered: np.ndarray) -> tuple[Cutout, bool]:  # [H, W] each
    """Also whether the photo's own outline is trusted. What the subject should fill and does not is hidden."""
    scale, distances = np.sqrt(expected.sum()), ndimage.distance_transform_edt(~expected)
    near = (distances <= _REACH * scale) & expected.any()
    pieces = ndimage.label((logits > -_EDGE_LOGITS / 2) & near)[0]
    kept = np.isin(pieces, pieces[expected & (logits > 0)]) & (pieces > 0)
    alpha = (0.5 + logits / _EDGE_LOGITS).clip(0, 1) * kept
    if is_trusted := not expected.any() or agreement(alpha > 0.5, expected) >= _LEAST_AGREEMENT:
        side = 2 * round(_THINNEST_HIDDEN * scale / 2) + 1
        wide = ndimage.minimum_filter(expected & (alpha < 0.5), side)
        gaps = ndimage.label(ndimage.maximum_filter(wide, side + 4))[0]
        # The hull is too fat in hollows, so a small gap counts only if something is in front of it.
        is_large = np.bincount(gaps.ravel()) > _LARGE_GAP * expected.sum()
        hidden = (is_large[gaps] | np.isin(gaps, gaps[covered])) & (gaps > 0)
    else:
        alpha, hidden = alpha * expected, near
    ignored = encoded(255 * hidden.astype(np.uint8)) if hidden.any() else b""
    return Cutout(encoded(np.rint(255 * alpha).astype(np.uint8)), ignored), is_trusted


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union."""
    return float((first & second).sum() / max(1, (first | second).sum()))


def _box(region: np.ndarray) -> np.ndarray:  # [H, W] bool -> [2, 2] its lowest and highest corners
    columns, rows = np.flatnonzero(region.any(0)), np.flatnonzero(region.any(1))
    return np.array([[columns[0], rows[0]], [columns[-1] + 1, rows[-1] + 1]])


def _widened(box: np.ndarray, share: float, size: np.ndarray) -> np.ndarray:  # [2, 2]
    margin = round(share * np.ptp(box, axis=0).max())
    return np.stack([box[0] - margin, box[1] + margin]).clip(0, size)


def _holds(outer: np.ndarray, inner: np.ndarray) -> bool:
    return bool((outer[0] <= inner[0]).all() and (outer[1] >= inner[1]).all())
