"""Gives each texel the colour of the pictures that show its place on the mesh best."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from splatapp.core.camera import Camera
from splatapp.export.texture.raster import rasterise, seen_from
from splatapp.formats.mesh_files import Mesh
from splatapp.formats.packing import to_bytes
from splatapp.simd.jit import kernel
from splatapp.simd.memory import next_task
from splatapp.simd.threads import run_tasks, task_count

_TEXELS_PER_TASK, _TEXELS_AT_ONCE = 1 << 16, 1 << 20
_HIDDEN, _EDGE = 0.99, 0.97  # ratios of inverse depth: to the mesh's in the pixel, and between neighbouring pixels
_FEATHER, _LEAST_TRUST = 0.015, 0.05  # a picture fades out over this share of its side, near an outline or its border
# Many photos would blur the texture, since the mesh is not exact, and one at a time would leave seams.
_SHARPNESS = 12


class Picture(NamedTuple):
    camera: Camera
    color: np.ndarray  # [H, W, 3] uint8
    usable: np.ndarray  # [H, W] bool


def bake(mesh: Mesh, side: int, pictures: Iterable[Picture]) -> np.ndarray:  # [side, side, 3] uint8
    """What no picture shows keeps the colours of the vertices."""
    assert mesh.uvs is not None and mesh.normals is not None
    places = np.column_stack([mesh.uvs * side, np.ones(len(mesh.uvs))])
    owners = rasterise(places, mesh.triangles, (side, side))[0]
    # A triangle that holds no texel's centre still needs the one nearest to it.
    across, down = places[mesh.triangles].mean(1)[:, :2].astype(np.int32).T
    spare = np.flatnonzero(owners[down, across] < 0)
    owners[down[spare], across[spare]] = spare
    texels = np.flatnonzero(owners >= 0).astype(np.int32)
    points, normals, sums = _interpolated(mesh, places[:, :2], owners, texels)
    best = np.zeros(len(texels), np.float32)
    for camera, color, usable in pictures:
        nearest = seen_from(mesh, camera)[1]
        view = camera.intrinsics @ camera.viewmat[:3], camera.position, float(np.sqrt(camera.fx * camera.fy))
        images = np.ascontiguousarray(color), nearest, _trust(nearest, usable)
        run_tasks(_add, task_count(len(texels), _TEXELS_PER_TASK), points, normals, *view, *images, best, sums)
    del points, normals, best
    texture = np.zeros((side, side, 3), np.uint8)
    texture.reshape(-1, 3)[texels] = to_bytes(sums[:, :3] / sums[:, 3:])
    # The gaps take the nearest chart's colour, or mipmaps would darken the seams.
    return texture[tuple(ndimage.distance_transform_edt(owners < 0, return_distances=False, return_indices=True))]


def _interpolated(mesh: Mesh, places: np.ndarray, owners: np.ndarray, texels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each texel's point [n, 3], normal [n, 3], and vertex colour with a weight of 1 [n, 4]."""
    assert mesh.normals is not None
    results = *(np.empty((len(texels), 3), np.float32) for _ in range(2)), np.ones((len(texels), 4), np.float32)
    for start in range(0, len(texels), _TEXELS_AT_ONCE):
        own = texels[part := slice(start, start + _TEXELS_AT_ONCE)]
        corners = mesh.triangles[owners.ravel()[own]]
        x, y = (places[corners] - (np.stack(np.divmod(own, len(owners))[::-1], axis=1) + 0.5)[:, None]).T  # [3, n]
        shares = np.abs(np.roll(x, -1, 0) * np.roll(y, -2, 0) - np.roll(y, -1, 0) * np.roll(x, -2, 0)) + 1e-12
        shares = (shares / shares.sum(0)).astype(np.float32)
        for result, values in zip(results, (mesh.vertices, mesh.normals, 255 * mesh.colors), strict=True):
            result[part, :3] = np.einsum("kn,nkc->nc", shares, values[corners])
    return results


def _trust(nearest: np.ndarray, usable: np.ndarray) -> np.ndarray:  # [H, W] each
    """Near an outline, a small error in the mesh would paint one thing on another."""
    smooth = ndimage.minimum_filter(nearest, 3, mode="constant") > _EDGE * ndimage.maximum_filter(nearest, 3)
    distances = ndimage.distance_transform_cdt(smooth & usable).astype(np.float32)
    return (distances / np.float32(_FEATHER * max(nearest.shape))).clip(_LEAST_TRUST, 1) * usable


@kernel
def _add(
    counter: np.ndarray,
    tasks: int,
    points: np.ndarray,  # [n, 3]
    normals: np.ndarray,  # [n, 3]
    m: np.ndarray,  # [3, 4] from the world to homogeneous pixels
    position: np.ndarray,  # [3]
    focal: float,
    color: np.ndarray,  # [H, W, 3]
    nearest: np.ndarray,  # [H, W]
    trust: np.ndarray,  # [H, W]
    best: np.ndarray,  # [n] the highest score so far, to which the weights in `sums` are relative
    sums: np.ndarray,  # [n, 4] colour, and weight
) -> None:
    height, width = nearest.shape
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for i in range(task * _TEXELS_PER_TASK, min((task + 1) * _TEXELS_PER_TASK, len(points))):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            dx, dy, dz = position[0] - x, position[1] - y, position[2] - z
            facing = normals[i, 0] * dx + normals[i, 1] * dy + normals[i, 2] * dz
            depth = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
            if facing <= 0 or depth <= 0:
                continue
            u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) / depth
            v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) / depth
            if (
                not (0.5 <= u < width - 0.5 and 0.5 <= v < height - 0.5)
                or _HIDDEN * nearest[int(v), int(u)] * depth > 1
            ):
                continue
            score = trust[int(v), int(u)] * focal * facing / (dx * dx + dy * dy + dz * dz)  # pixels to a unit length
            if score <= 0.5 * best[i] or score <= 0:
                continue
            fade = (best[i] / score) ** _SHARPNESS if score > best[i] else 1.0
            best[i] = max(best[i], score)
            weight, left, top = (score / best[i]) ** _SHARPNESS, int(u - 0.5), int(v - 0.5)
            across, down = u - 0.5 - left, v - 0.5 - top
            for channel in range(3):
                upper = (1 - across) * color[top, left, channel] + across * color[top, left + 1, channel]
                lower = (1 - across) * color[top + 1, left, channel] + across * color[top + 1, left + 1, channel]
                sums[i, channel] = fade * sums[i, channel] + weight * ((1 - down) * upper + down * lower)
            sums[i, 3] = fade * sums[i, 3] + weight
