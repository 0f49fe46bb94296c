"""Which parts of a triangle mesh touch."""

import numpy as np
from scipy.sparse import coo_array, csr_array


def half_edges(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [T, 3] -> [3T] starts, [3T] ends
    return triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()


def twins(triangles: np.ndarray) -> np.ndarray:  # [T, 3] -> [3T]
    """For each half edge, one that runs the other way, or -1 on a border."""
    starts, ends = (each.astype(np.int64) for each in half_edges(triangles))
    keys, wanted = starts << 32 | ends, ends << 32 | starts
    order = keys.argsort()
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1).astype(np.int32)


def neighbours(triangles: np.ndarray) -> np.ndarray:  # [T, 3] -> [T, 3]
    """The triangle across each edge, or the triangle itself on a border."""
    across = twins(triangles).reshape(-1, 3)
    return np.where(across < 0, np.arange(len(triangles), dtype=np.int32)[:, None], across // 3)


def border_edges(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [T, 3] -> [B] starts, [B] ends
    (starts, ends), on_border = half_edges(triangles), twins(triangles) < 0
    return starts[on_border], ends[on_border]


def incidence(triangles: np.ndarray, vertex_count: int) -> csr_array:  # [V, T]
    """Multiplying by it sums a value of each triangle over each vertex."""
    places = triangles.ravel(), np.arange(len(triangles), dtype=np.int32).repeat(3)
    return coo_array((np.ones(triangles.size, np.float32), places), shape=(vertex_count, len(triangles))).tocsr()


def area_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:  # [V, 3], [T, 3] -> [T, 3]
    """Each is twice as long as its triangle's area."""
    first, second, third = (vertices[corners] for corners in triangles.T)
    return np.cross(second - first, third - first)


def unit(vectors: np.ndarray) -> np.ndarray:  # [n, 3]
    """One of no length becomes the z axis, since glTF demands unit normals."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > 1e-18, vectors / lengths.clip(min=1e-18), np.array([0, 0, 1], vectors.dtype))
