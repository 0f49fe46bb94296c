"""Robust fits of one set of points to another, by scale, rotation and shift."""

import itertools
import math
from typing import NamedTuple

import numpy as np

_TRIALS, _MOST_TESTED, _ROUNDS = 500, 500, 10
_OUTLIER = 3.0  # in medians of a 2D distance, which is 3.5 standard deviations


class Similarity(NamedTuple):
    scale: float
    rotation: np.ndarray  # [D, D]
    shift: np.ndarray  # [D]

    def __call__(self, points: np.ndarray) -> np.ndarray:  # [..., D]
        return self.scale * points @ self.rotation.T + self.shift


def fitted(source: np.ndarray, target: np.ndarray) -> Similarity:  # [N, D] each
    """Umeyama's least squares. It never mirrors."""
    ours, theirs = source - source.mean(0), target - target.mean(0)
    left, values, right = np.linalg.svd(theirs.T @ ours)
    signs = np.append(np.ones(len(values) - 1), np.sign(np.linalg.det(left @ right)))
    rotation, scale = left * signs @ right, float(values @ signs / max(np.square(ours).sum(), 1e-300))
    return Similarity(scale, rotation, target.mean(0) - scale * rotation @ source.mean(0))


def misses(fit: Similarity, source: np.ndarray, target: np.ndarray) -> np.ndarray:  # [N, D] each -> [N]
    return np.linalg.norm(fit(source) - target, axis=1)


def robustly_fitted(source: np.ndarray, target: np.ndarray) -> tuple[Similarity, np.ndarray]:  # [N, D] each -> [N] bool
    """With its inliers. The least median of many small samples finds them, so up to half may be wrong."""
    count, size = source.shape
    if count < size + 2:
        return fitted(source, target), np.ones(count, bool)
    rng, tested = np.random.default_rng(0), slice(None, None, 1 + count // _MOST_TESTED)
    if math.comb(count, size) <= _TRIALS:
        samples = np.array(list(itertools.combinations(range(count), size)))
    else:
        samples = rng.integers(count, size=(_TRIALS, size))

    def usual_miss(fit: Similarity) -> float:
        """Somewhat above the median, since the sample's own points always fit."""
        ordered = np.sort(misses(fit, source[tested], target[tested]))
        return float(ordered[(len(ordered) + size) // 2])

    fit = min((fitted(source[sample], target[sample]) for sample in samples), key=usual_miss)
    least = 1e-4 * float(np.median(np.linalg.norm(target - np.median(target, axis=0), axis=1)))
    for _ in range(_ROUNDS):
        inliers = misses(fit, source, target) <= _OUTLIER * max(usual_miss(fit), least)
        fit = fitted(source[inliers], target[inliers])
    return fit, inliers


class Plane(NamedTuple):
    slopes: np.ndarray  # [2]
    residuals: np.ndarray  # [N]
    inliers: np.ndarray  # [N] bool


def robust_plane(across: np.ndarray, heights: np.ndarray) -> Plane:  # [N, 2], [N]
    """By least absolute deviations, and then by least squares on the inliers."""
    design, weights = np.column_stack([across - across.mean(0), np.ones(len(heights))]), np.ones(len(heights))
    least = 1e-6 * float(across.std(0).max())
    for round_ in range(3 * _ROUNDS):
        solution = np.linalg.lstsq(design * weights[:, None], heights * weights, rcond=None)[0]
        residuals = heights - design @ solution
        usual = max(float(np.median(np.abs(residuals))), least)
        inliers = np.abs(residuals) <= 5 * usual
        weights = np.abs(residuals).clip(min=0.1 * usual) ** -0.5 if round_ < 2 * _ROUNDS else inliers.astype(float)
    return Plane(solution[:2], residuals, inliers)


def spreads(points: np.ndarray) -> np.ndarray:  # [N, D] -> [D] the standard deviations along its axes, widest first
    return np.sqrt(np.linalg.eigvalsh(np.cov(points.T, bias=True)).clip(min=0))[::-1]


def independent_count(residuals: np.ndarray) -> float:  # [N, ...] in the order of time
    """How many independent measurements they are worth. Errors that drift do not average out."""
    centred = residuals - residuals.mean(0)
    likeness = max(0.0, float((centred[1:] * centred[:-1]).sum() / max(np.square(centred).sum(), 1e-300)))
    return max(1.0, len(residuals) * (1 - likeness) / (1 + likeness))
