"""Chooses a sparse voxel grid: as fine as the photos resolve, and as coarse as the memory budget demands."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.progress import Progress
from splatapp.export.regions import Ball, Box
from splatapp.export.scans import Scans

BLOCK = 8  # voxels a side
# A voxel's 20 bytes in the grid and 16 in marching cubes, and its share of the mesh and of the hash map.
BLOCK_BYTES = 52 * BLOCK**3
_MOST_BLOCKS = 2**31 // (4 * BLOCK**3) - 1  # Open3D's marching cubes indexes its scratch space with int32
_PIXELS_PER_VOXEL = 1.5  # at the median depth
_REACH = 4  # times the median depth. Beyond it, depth is too vague for voxels of that size.
_SAMPLED_POINTS, _FINEST_STRIDE = 2_000_000, 3
_CELLS_PER_BLOCK = 4  # a side. A block is used when the surface comes within one cell of it.
_KEY_BITS = 21


@dataclass(frozen=True)
class VoxelPlan:
    voxel: float  # its side, in the capture's units
    finest: float  # what the photos resolve
    blocks: np.ndarray  # [B, 3] int32


def plan_voxels(scans: Scans, region: Box | Ball | None, budget_bytes: float, progress: Progress) -> VoxelPlan:
    points, footprint = _sample_surface(scans, region, progress)
    most = min(max(budget_bytes / BLOCK_BYTES, 8), _MOST_BLOCKS)
    voxel = finest = _PIXELS_PER_VOXEL * footprint
    voxel = max(voxel, float(np.ptp(points, axis=0).max()) / 2**_KEY_BITS)
    while len(blocks := _blocks_near(points, voxel)) > most:
        voxel *= max(1.03, math.sqrt(len(blocks) / most))  # a surface's blocks go with the square
    return VoxelPlan(voxel, finest, blocks)


def _sample_surface(scans: Scans, region: Box | Ball | None, progress: Progress) -> tuple[np.ndarray, float]:
    """Points [n, 3] on it, and the width of a pixel there."""
    pixels = sum(camera.width * camera.height for camera in scans.cameras)
    stride = min(max(_FINEST_STRIDE, math.ceil(math.sqrt(pixels / _SAMPLED_POINTS))), BLOCK)
    samples, widths = [], []
    for index, camera in enumerate(scans.cameras):
        points, depths = scans[index].points(stride)
        inside = slice(None) if region is None else region.holds(points)
        samples.append(points[inside])
        widths.append(depths[inside] / np.float32(math.sqrt(camera.fx * camera.fy)))
        progress("Rendering depth", index + 1, len(scans))
    points, footprints = np.concatenate(samples), np.concatenate(widths)
    if len(points) == 0:
        raise no_surface(region)
    footprint = float(np.median(footprints))
    return (points if isinstance(region, Box) else points[footprints <= _REACH * footprint]), footprint


def no_surface(region: Box | Ball | None) -> InputError:
    if region is not None:
        return InputError("the photos show no solid surface inside the crop. Widen it.")
    return InputError("the model has no solid surface that several photos agree on. Train it for longer.")


def _blocks_near(points: np.ndarray, voxel: float) -> np.ndarray:  # [n, 3] -> [B, 3] int32
    cells = _distinct(np.floor(points / (voxel * BLOCK / _CELLS_PER_BLOCK)).astype(np.int32))
    corners = np.array(list(product((-1, 1), repeat=3)), np.int32)
    return _distinct(np.concatenate([_distinct((cells + corner) // _CELLS_PER_BLOCK) for corner in corners]))


def _distinct(cells: np.ndarray) -> np.ndarray:  # [n, 3] int32
    """Through one integer key each, which sorts many times faster than rows do."""
    low = cells.min(0)
    shape = tuple((cells.max(0) - low + 1).tolist())
    keys = np.sort(np.ravel_multi_index(tuple((cells - low).T), shape))
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    return np.column_stack(np.unravel_index(keys, shape)).astype(np.int32) + low
