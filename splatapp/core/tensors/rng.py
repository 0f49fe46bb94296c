"""Random numbers keyed by (seed, step, id), so that no state is saved and sharding cannot change them."""

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

_NORMAL_STREAMS = 1000  # and up


def _scramble(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _key(seed: int, step: int, stream: int) -> np.ndarray:  # [1] uint64
    key = np.zeros(1, np.uint64)
    for part in (seed, step, stream):
        key = _scramble(key ^ np.uint64(part))
    return key


def uniform(seed: int, step: int, ids: np.ndarray, stream: int = 0) -> np.ndarray:  # [N] -> [N] in (0, 1)
    return ((_scramble(_key(seed, step, stream) + _scramble(ids.astype(np.uint64))) >> np.uint64(12)) + 0.5) / 2.0**52


def shuffled(seed: int, step: int, ids: np.ndarray, stream: int = 0) -> np.ndarray:  # [N] -> [N]
    return ids[np.argsort(uniform(seed, step, ids, stream), kind="stable")]


def normal(seed: int, step: int, ids: np.ndarray, columns: int) -> np.ndarray:  # [N] -> [N, columns]
    return ndtri(np.stack([uniform(seed, step, ids, _NORMAL_STREAMS + column) for column in range(columns)], 1))


def normal_on_device(seed: int, step: int, ids: Tensor, columns: int) -> Tensor:  # [N] -> [N, columns] float64
    """The same numbers as `normal`, computed on the device that holds the ids."""
    keys = [int(_key(seed, step, _NORMAL_STREAMS + column).view(np.int64)[0]) for column in range(columns)]
    scrambled = _scramble_signed(ids.long())
    bits = _scramble_signed(torch.stack([scrambled + key for key in keys], dim=1))
    return torch.special.ndtri((_shifted(bits, 12).double() + 0.5) / 2.0**52)


def _scramble_signed(x: Tensor) -> Tensor:
    """torch has no unsigned arithmetic, but int64 wraps round to the same bits."""
    x = x + (0x9E3779B97F4A7C15 - 2**64)
    x = (x ^ _shifted(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ _shifted(x, 27)) * (0x94D049BB133111EB - 2**64)
    return x ^ _shifted(x, 31)


def _shifted(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << 64 - bits) - 1)
