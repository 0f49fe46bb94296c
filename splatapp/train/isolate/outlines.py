"""Outlines the subject in one photo, given where it is expected."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from splatapp.capture.images.cutouts import Cutout, encoded
from splatapp.train.isolate.segmenter import Prompt, Segmenter

# As shares of the root of the expected area:
_REACH, _THINNEST_HIDDEN = 0.12, 0.06
_LEAST_AGREEMENT = 0.5  # a photo whose mask agrees less with the others is not trusted near the subject
_EDGE_LOGITS = 2.0  # over which the mask goes from clear to solid


def outline(segmenter: Segmenter, features: list[Tensor], expected: np.ndarray) -> np.ndarray:  # [h, w] bool -> logits
    """The model's reading of the `expected` region's box that fits that region best, and stays near it."""
    if not expected.any():
        return np.full(expected.shape, -np.inf, np.float32)
    size, (rows, columns) = expected.shape[::-1], np.nonzero(expected)
    box = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) / size
    # A point says which thing in the box is meant, but it may land on something in front, so both are tried.
    deepest = np.unravel_index(ndimage.distance_transform_edt(np.pad(expected, 1)).argmax(), np.add(expected.shape, 2))
    prompts = Prompt(np.zeros((0, 2)), box), Prompt((np.array([deepest[::-1]]) - 0.5) / size, box)
    logits, scores = map(np.concatenate, zip(*(segmenter.outline(features, x, size) for x in prompts), strict=True))
    return logits[(scores * [agreement(each > 0, expected) for each in logits]).argmax()]


def cutout_of(logits: np.ndarray, expected: np.ndarray) -> tuple[Cutout, bool]:  # [h, w] each
    """Also whether the photo's own outline is trusted. What the subject should fill and does not is hidden."""
    scale, distances = np.sqrt(expected.sum()), ndimage.distance_transform_edt(~expected)
    near = (distances <= _REACH * scale) & expected.any()
    pieces = ndimage.label((logits > -_EDGE_LOGITS / 2) & near)[0]
    kept = np.isin(pieces, pieces[expected & (logits > 0)]) & (pieces > 0)
    alpha = (0.5 + logits / _EDGE_LOGITS).clip(0, 1) * kept
    if is_trusted := not expected.any() or agreement(alpha > 0.5, expected) >= _LEAST_AGREEMENT:
        side = 2 * round(_THINNEST_HIDDEN * scale / 2) + 1  # the hull is a little fat all round, which hides nothing
        hidden = ndimage.maximum_filter(ndimage.minimum_filter(expected & (alpha < 0.5), side), side + 4)
    else:
        alpha, hidden = alpha * expected, near
    covered = encoded(255 * hidden.astype(np.uint8)) if hidden.any() else b""
    return Cutout(encoded(np.rint(255 * alpha).astype(np.uint8)), covered), is_trusted


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union."""
    return float((first & second).sum() / max(1, (first | second).sum()))
