"""Random numbers keyed by (seed, step, id), so that no state is saved and sharding cannot change them."""

import numpy as np
from scipy.special import ndtri

_NORMAL_STREAMS = 1000  # and up


def _scramble(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(seed: int, step: int, ids: np.ndarray, stream: int = 0) -> np.ndarray:  # [N] -> [N] in (0, 1)
    key = np.zeros(1, np.uint64)
    for part in (seed, step, stream):
        key = _scramble(key ^ np.uint64(part))
    return ((_scramble(key + _scramble(ids.astype(np.uint64))) >> np.uint64(12)) + 0.5) / 2.0**52


def shuffled(seed: int, step: int, ids: np.ndarray, stream: int = 0) -> np.ndarray:  # [N] -> [N]
    return ids[np.argsort(uniform(seed, step, ids, stream), kind="stable")]


def normal(seed: int, step: int, ids: np.ndarray, columns: int) -> np.ndarray:  # [N] -> [N, columns]
    return ndtri(np.stack([uniform(seed, step, ids, _NORMAL_STREAMS + column) for column in range(columns)], 1))
