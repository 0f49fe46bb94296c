"""Finds the nearest triangle in each pixel, for a photo or for the atlas."""

import math

import numpy as np

from splatapp.core.camera import Camera, locate
from splatapp.formats.mesh_files import Mesh
from splatapp.simd.jit import kernel
from splatapp.simd.memory import next_task
from splatapp.simd.threads import run_tasks, thread_count


def rasterise(places: np.ndarray, triangles: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For `places` [V, 3] of x, y and inverse depth: each pixel's triangle [H, W] or -1, and its inverse depth or 0."""
    owners, nearest = np.full(size[::-1], -1, np.int32), np.zeros(size[::-1], np.float32)
    run_tasks(_fill, thread_count(), np.ascontiguousarray(places, np.float32), triangles, owners, nearest)
    return owners, nearest


def seen_from(mesh: Mesh, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's pixel and inverse depth [V, 3], and the inverse depth [H, W] of the mesh in each pixel."""
    pixels, depths, _ = locate(camera, mesh.vertices)
    places = np.column_stack([pixels, 1 / np.where(depths > 0, depths, -1)])
    places = np.nan_to_num(places).clip(-1e9, 1e9).astype(np.float32)
    return places, rasterise(places, mesh.triangles, (camera.width, camera.height))[1]


@kernel
def _fill(
    counter: np.ndarray, tasks: int, places: np.ndarray, triangles: np.ndarray, owners: np.ndarray, nearest: np.ndarray
) -> None:
    """Each task takes a band of lines. A triangle with a corner behind the camera is left out."""
    height, width = owners.shape
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        top, bottom = task * height // tasks, (task + 1) * height // tasks
        for number in range(len(triangles)):
            a, b, c = places[triangles[number, 0]], places[triangles[number, 1]], places[triangles[number, 2]]
            first, last = math.ceil(min(a[1], b[1], c[1]) - 0.5), math.floor(max(a[1], b[1], c[1]) - 0.5)
            area = np.float64((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]))
            if last < top or first >= bottom or min(a[2], b[2], c[2]) <= 0 or area == 0:
                continue
            left, right = math.ceil(min(a[0], b[0], c[0]) - 0.5), math.floor(max(a[0], b[0], c[0]) - 0.5)
            for y in range(max(first, top), min(last + 1, bottom)):
                for x in range(max(left, 0), min(right + 1, width)):
                    dx, dy = x + 0.5 - a[0], y + 0.5 - a[1]
                    of_b = (dx * (c[1] - a[1]) - dy * (c[0] - a[0])) / area
                    of_c = (dy * (b[0] - a[0]) - dx * (b[1] - a[1])) / area
                    inverse_depth = a[2] + of_b * (b[2] - a[2]) + of_c * (c[2] - a[2])
                    if min(of_b, of_c, 1 - of_b - of_c) >= -1e-5 and inverse_depth > nearest[y, x]:
                        owners[y, x], nearest[y, x] = number, inverse_depth
