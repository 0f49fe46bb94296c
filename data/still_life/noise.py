"""Hashed patterns that never repeat and depend on nothing but position."""

import math

import numpy as np
from numba import njit

NO_WRAP = 1 << 20


@njit
def _hash(x: int, y: int, z: int) -> float:
    """A value in [0, 1) for a lattice point."""
    bits = (x * 374761393 + y * 668265263 + z * 1440662683 + 12345) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 15)) * 1274126177) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 13)) * 1103515245) & 0xFFFFFFFF
    return (bits ^ (bits >> 16)) / 4294967296.0


@njit
def fractal(points: np.ndarray, octaves: int) -> np.ndarray:  # [N,3] -> [N]
    """Value noise about 0, mostly within +-0.5, whose coarsest features are one unit wide."""
    values = np.empty(len(points))
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        total, amplitude = 0.0, 1.0
        for _ in range(octaves):
            i, j, k = math.floor(x), math.floor(y), math.floor(z)
            u, v, w = x - i, y - j, z - k
            u, v, w = u * u * (3 - 2 * u), v * v * (3 - 2 * v), w * w * (3 - 2 * w)
            for corner in range(8):
                a, b, c = corner & 1, (corner >> 1) & 1, corner >> 2
                weight = (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
                total += amplitude * weight * (_hash(i + a, j + b, k + c) - 0.5)
            # Turning each octave hides the lattice.
            x, y, z = 1.6 * y + 1.2 * z + 7.1, -1.6 * x + 0.72 * y - 0.96 * z, -1.2 * x - 0.96 * y + 1.28 * z
            amplitude *= 0.6
        values[n] = total
    return values


@njit
def cells(u: np.ndarray, v: np.ndarray, jitter: float, period: int) -> np.ndarray:  # [N], [N] -> [5,N]
    """Voronoi cells about one unit wide, which wrap around after `period` units of u.

    Rows: the offset (u, v) from the cell's seed, how much further the next seed is (0 on a border),
    and two random values in [0, 1) that are constant over the cell.
    """
    found = np.empty((5, len(u)))
    for n in range(len(u)):
        nearest, second = np.inf, np.inf
        for neighbour in range(9):
            i, j = math.floor(u[n]) + neighbour % 3 - 1, math.floor(v[n]) + neighbour // 3 - 1
            du = u[n] - i - 0.5 - jitter * (_hash(i % period, j, 0) - 0.5)
            dv = v[n] - j - 0.5 - jitter * (_hash(i % period, j, 1) - 0.5)
            squared = du * du + dv * dv
            second = min(second, max(squared, nearest))
            if squared < nearest:
                nearest = squared
                found[0, n], found[1, n], found[3, n], found[4, n] = (
                    du,
                    dv,
                    _hash(i % period, j, 2),
                    _hash(i % period, j, 3),
                )
        found[2, n] = math.sqrt(second) - math.sqrt(nearest)
    return found
