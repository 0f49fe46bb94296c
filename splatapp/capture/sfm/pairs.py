"""Chooses which photos to match when matching all of them would take too long."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.random import default_rng

_MOST_FOR_EXHAUSTIVE = 60
_OFFSETS = (1, 2, 3, 4, 5, 6, 8, 12)
_WORDS, _ROUNDS, _SAMPLED_DESCRIPTORS = 64, 10, 50_000
_TILE = 40  # pairs are sorted into tiles of this many photos a side, so that COLMAP's feature cache is reused

Descriptors = Callable[[int], np.ndarray]  # a photo's number -> [K, 128] uint8


def choose_matching(wanted: str, count: int, is_video: bool) -> str:
    """Resolve the `matching` option to `exhaustive` or `sequential`."""
    if wanted != "auto":
        return wanted
    return "sequential" if is_video or count > _MOST_FOR_EXHAUSTIVE else "exhaustive"


def choose_pairs(matching: str, count: int, similar_photos: int, descriptors: Descriptors) -> list[tuple[int, int]]:
    """The pairs of photos to match, by index.

    `exhaustive` gives every pair. `sequential` pairs each photo with the next few, and with the `similar_photos` that
    look most like it, which closes loops.
    """
    if matching == "exhaustive":
        pairs = set(combinations(range(count), 2))
    else:
        pairs = {(first, first + step) for step in _OFFSETS for first in range(count - step)}
        vectors = _vlad_vectors(count, descriptors)
        for start in range(0, count, 256):
            for first, similarity in enumerate(vectors[start : start + 256] @ vectors.T, start):
                near = [first + sign * step for step in (0, *_OFFSETS) for sign in (-1, 1)]
                ranked = np.argsort(-similarity, kind="stable")
                for second in ranked[~np.isin(ranked, near)][:similar_photos].tolist():
                    pairs.add((min(first, second), max(first, second)))
    return sorted(pairs, key=lambda pair: (pair[0] // _TILE, pair[1] // _TILE, pair))


def _vlad_vectors(count: int, descriptors: Descriptors) -> np.ndarray:  # [count, D] of unit length
    """Each photo's VLAD vector (Jegou et al. 2010). The words are learnt from these photos, so none are downloaded."""
    rng = default_rng(0)
    each = max(1, _SAMPLED_DESCRIPTORS // count)
    sample = np.concatenate([rng.permutation(descriptors(photo))[:each] for photo in range(count)]).astype(np.float32)
    if len(sample) == 0:
        return np.zeros((count, 1), np.float32)
    words = rng.permutation(sample)[:_WORDS]
    for _ in range(_ROUNDS):
        residuals, members = _residuals(sample, words)
        words = words + residuals / np.maximum(members, 1)
    vectors = np.empty((count, words.size), np.float32)
    for photo in range(count):
        # Each word is normalised by itself, or a repeated texture would outweigh the rest.
        vectors[photo] = _unit(_residuals(descriptors(photo).astype(np.float32), words)[0]).ravel()
    return _unit(vectors)


def _residuals(descriptors: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [W, 128], [W, 1]
    """For each word, the sum of the offsets to the descriptors that are nearest to it, and their number."""
    nearest = (descriptors @ words.T - (words * words).sum(1) / 2).argmax(1)
    belongs = (nearest == np.arange(len(words))[:, None]).astype(np.float32)
    members = belongs.sum(1, keepdims=True)
    return belongs @ descriptors - members * words, members


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
