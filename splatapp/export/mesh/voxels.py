"""Chooses sparse voxel grids: as fine as the photos resolve, and as coarse as the memory budget demands."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from splatapp.core.progress import Progress
from splatapp.export.mesh.depth_maps import DepthMaps
from splatapp.export.regions import Ball, Region

BLOCK = 8  # voxels a side
# A voxel takes 20 bytes in the grid and 16 in marching cubes. The rest is its share of the mesh and the hash map.
BLOCK_BYTES = 48 * BLOCK**3
_MOST_BLOCKS = 2**31 // (4 * BLOCK**3) - 1  # keeps the places in marching cubes' scratch space within int32
_SUBJECT_PIXELS, _SURROUNDINGS_PIXELS = 2.0, 4.0  # a voxel's side in pixels, at the median depth of each part
_REACH = 4  # surfaces beyond this many times the median depth are too uncertain to mesh
_DEPTH_NOISE, _LEAST_TRUNCATION = 0.035, 4.0  # as a share of the depth, and in voxels
_LEAST_SHARE_FOR_OWN_GRID = 0.05  # of the certain pixels
_SAMPLED_POINTS, _FINEST_STRIDE = 2_000_000, 3
_CELLS_PER_BLOCK = 4  # per side; a view supports a block when its surface comes within one cell of it
_KEY_BITS = 21


@dataclass(frozen=True)
class Grid:
    voxel: float  # a voxel's side, in the capture's units
    finest: float  # the smallest side that the photos resolve
    truncation: float  # in voxels; depths that differ by less are averaged into one surface
    blocks: np.ndarray  # [B, 3] int32


@dataclass(frozen=True)
class _Sample:
    """Points sampled from the depth maps."""

    points: np.ndarray  # [n, 3]
    widths: np.ndarray  # [n] the width of a pixel at each point
    depths: np.ndarray  # [n]
    views: np.ndarray  # [n] the index of each point's view, ascending

    def where(self, mask: np.ndarray) -> "_Sample":
        return _Sample(self.points[mask], self.widths[mask], self.depths[mask], self.views[mask])


def plan_grids(
    depth_maps: DepthMaps, subject: Ball | None, crop: Region | None, budget_bytes: float, progress: Progress
) -> list[Grid]:
    """One grid for everything, or a grid for the subject and a coarser one for its surroundings.

    There is none if nothing is solid. One voxel size for both parts would spend most of the memory on a background that
    the photos barely resolve. The grids are fused in turn, so each may take the whole budget.
    """
    sample = _sample_surface(depth_maps, progress)
    if crop is not None:
        sample = sample.where(crop.holds(sample.points))
    if len(sample.points) == 0:
        return []
    inside = subject.holds(sample.points) if subject else np.ones(len(sample.points), bool)
    most = min(max(budget_bytes / BLOCK_BYTES, 64), _MOST_BLOCKS)
    is_chosen = crop is not None and not isinstance(crop, Ball)  # by its numbers, so all of it is wanted
    if is_chosen or not _LEAST_SHARE_FOR_OWN_GRID < inside.mean() < 1 - _LEAST_SHARE_FOR_OWN_GRID:
        return [_fit_grid(sample, _SUBJECT_PIXELS, most, math.inf if is_chosen else _REACH)]
    return [
        _fit_grid(sample.where(inside), _SUBJECT_PIXELS, most, math.inf),
        _fit_grid(sample.where(~inside), _SURROUNDINGS_PIXELS, most, _REACH),
    ]


def _sample_surface(depth_maps: DepthMaps, progress: Progress) -> _Sample:
    pixels = sum(camera.width * camera.height for camera in depth_maps.cameras)
    stride = min(max(_FINEST_STRIDE, math.ceil(math.sqrt(pixels / _SAMPLED_POINTS))), BLOCK)
    parts = []
    for index, camera in enumerate(depth_maps.cameras):
        points, depths = depth_maps[index].points(stride)
        widths = depths / math.sqrt(camera.fx * camera.fy)
        parts.append((points, widths, depths, np.full(len(points), index, np.int32)))
        progress("Rendering depth", index + 1, len(depth_maps))
    return _Sample(*map(np.concatenate, zip(*parts, strict=True)))


def _fit_grid(sample: _Sample, pixels_per_voxel: float, most_blocks: float, reach: float) -> Grid:
    width, noise = float(np.median(sample.widths)), _DEPTH_NOISE * float(np.median(sample.depths))
    sample = sample.where(sample.widths <= reach * width)
    by_view = np.split(sample.points, np.flatnonzero(np.diff(sample.views)) + 1)
    finest = pixels_per_voxel * width
    voxel = max(finest, float(np.ptp(sample.points, axis=0).max()) / 2**_KEY_BITS)
    while True:
        blocks, supporters = _distinct(np.concatenate([_blocks_near(points, voxel) for points in by_view]))
        blocks = blocks[supporters >= min(2, len(by_view))]  # what only one view puts there is noise
        if len(blocks) <= most_blocks:
            return Grid(voxel, finest, max(_LEAST_TRUNCATION, noise / voxel), blocks)
        voxel *= max(1.03, math.sqrt(len(blocks) / most_blocks))  # the count of blocks falls with the side squared


def _blocks_near(points: np.ndarray, voxel: float) -> np.ndarray:  # [n, 3] -> [B, 3] int32
    cells, _ = _distinct(np.floor(points / (voxel * BLOCK / _CELLS_PER_BLOCK)).astype(np.int32))
    corners = np.array(list(product((-1, 1), repeat=3)), np.int32)
    return _distinct((cells[:, None] + corners).reshape(-1, 3) // _CELLS_PER_BLOCK)[0]


def _distinct(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [n, 3] int32 -> [d, 3], counts [d]
    """The distinct rows and their counts. Each row becomes one integer, which sorts many times faster."""
    low = cells.min(0)
    shape = tuple((cells.max(0) - low + 1).tolist())
    keys, counts = np.unique(np.ravel_multi_index(tuple((cells - low).T), shape), return_counts=True)
    return np.column_stack(np.unravel_index(keys, shape)).astype(np.int32) + low, counts
