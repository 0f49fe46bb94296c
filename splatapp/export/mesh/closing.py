"""Makes a solid for printing: all that no view saw to be empty, above a flat base."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from splatapp.core.model import Vector
from splatapp.core.progress import Progress
from splatapp.export.mesh.depth_maps import DepthMaps
from splatapp.export.mesh.edits import without_islands
from splatapp.export.mesh.fusion import fused, surface_of
from splatapp.export.mesh.voxels import BLOCK, BLOCK_BYTES, Grid
from splatapp.export.regions import Ball, Box, Region
from splatapp.formats.mesh_files import Mesh
from splatapp.system.open3d_loader import import_open3d

_MOST_BLOCKS = 40_000  # about 270 voxels a side
_UNDER_BASE, _MARGIN = 0.01, 3  # of the open mesh's vertices, and in voxels
_NEVER_ZERO = 0.02  # keeps each vertex off the voxels' corners, where several would coincide
_SMALLEST_PIECE = 0.02


def closed(
    open_mesh: Mesh,
    depth_maps: DepthMaps,
    grid: Grid,
    region: Region | None,
    up: Vector | None,
    memory_bytes: float,
    progress: Progress,
) -> Mesh | None:
    """The solid within the bounds of `open_mesh`, which `grid` gave."""
    low, high = open_mesh.vertices.min(0).astype(float), open_mesh.vertices.max(0).astype(float)
    most = min(_MOST_BLOCKS, max(memory_bytes / BLOCK_BYTES / 2, 64))
    voxel = max(grid.voxel, float(np.prod(high - low) / most) ** (1 / 3) / BLOCK)
    first, last = (
        np.floor((x / voxel + side * _MARGIN) / BLOCK).astype(np.int32) for x, side in ((low, -1), (high, 1))
    )
    counts = tuple(last - first + 1)
    blocks = np.ascontiguousarray(np.indices(counts, np.int32).reshape(3, -1).T + first)
    whole = replace(grid, voxel=voxel, truncation=max(3.0, grid.truncation * grid.voxel / voxel), blocks=blocks)
    volume = fused(depth_maps, whole, "Closing", progress, carve=True)

    keys = import_open3d().core.Tensor.from_numpy(blocks)
    is_new = volume.hashmap().activate(keys)[1].numpy()
    rows = volume.hashmap().find(keys)[0].numpy()
    distances, weights = (volume.attribute(name).numpy() for name in ("tsdf", "weight"))  # [B, z, y, x, 1], shared
    weights[rows[is_new]] = 0
    field = _dense(np.where(weights[rows] > 0, distances[rows], np.float32(-1)), counts)

    field = ndimage.gaussian_filter(field, 1.0)  # what few views saw is riddled with tunnels a voxel wide
    x, y, z = (((BLOCK * start + np.arange(BLOCK * n)) * voxel) for start, n in zip(first, counts, strict=True))
    places = np.ix_(*(each.astype(np.float32) for each in (x, y, z)))
    for outside in _limits(places, Box(low - voxel, high + voxel), region, open_mesh, up):
        np.maximum(field, np.minimum(outside / np.float32(whole.truncation * voxel), 1), out=field)
    field[ndimage.binary_fill_holes(field < 0) & (field >= 0)] = -1
    field = np.where(field < 0, field.clip(max=-_NEVER_ZERO), field.clip(min=_NEVER_ZERO))
    distances[rows], weights[rows] = _blocks(field, counts), 1
    if (solid := surface_of(volume, 1)) is None:
        return None
    solid = without_islands(solid, _SMALLEST_PIECE)
    return replace(solid, colors=open_mesh.colors[KDTree(open_mesh.vertices).query(solid.vertices)[1]])


def _limits(
    places: tuple[np.ndarray, ...], bounds: Box, region: Region | None, mesh: Mesh, up: Vector | None
) -> list[np.ndarray]:
    """How far the voxels are outside each thing that cuts the solid off. They broadcast to the grid."""
    boxes = [bounds, region] if isinstance(region, Box) else [bounds]
    limits = [np.maximum(box.low[axis] - x, x - box.high[axis]) for box in boxes for axis, x in enumerate(places)]
    if isinstance(region, Ball) and np.isfinite(region.radius):
        limits.append(np.sqrt(sum((x - at) ** 2 for x, at in zip(places, region.centre, strict=True))) - region.radius)
    if up is not None:  # no photo sees the underside, so it would hang down in a cone
        base = float(np.quantile(mesh.vertices @ up, _UNDER_BASE))
        limits.append(base - places[0] * up[0] - places[1] * up[1] - places[2] * up[2])
    return [limit.astype(np.float32, copy=False) for limit in limits]


def _dense(blocks: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:  # [B, z, y, x, 1] -> [X, Y, Z]
    return blocks.reshape(*counts, BLOCK, BLOCK, BLOCK).transpose(0, 5, 1, 4, 2, 3).reshape(np.multiply(counts, BLOCK))


def _blocks(field: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:  # [X, Y, Z] -> [B, z, y, x, 1]
    split = field.reshape(counts[0], BLOCK, counts[1], BLOCK, counts[2], BLOCK)
    return split.transpose(0, 2, 4, 5, 3, 1).reshape(-1, BLOCK, BLOCK, BLOCK, 1)
