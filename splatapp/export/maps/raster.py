"""Draws the ground from straight above, with no perspective, a tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from splatapp.core.camera import Camera
from splatapp.export.maps.ground import Ground
from splatapp.formats.packing import to_bytes
from splatapp.render import conventions as at
from splatapp.render.engine import Engine

TILE = 1024  # pixels
_SOLID = 0.5


@dataclass(frozen=True)
class Grid:
    """Square cells, counted from the north-west corner."""

    west: float
    north: float
    cell: float
    width: int
    height: int

    @staticmethod
    def over(low: np.ndarray, high: np.ndarray, cell: float) -> "Grid":  # [2] each
        """Its edges are at multiples of the cell, so that maps of one resolution line up."""
        (west, south), (east, north) = np.floor(low / cell).tolist(), np.ceil(high / cell).tolist()
        return Grid(west * cell, north * cell, cell, max(1, int(east - west)), max(1, int(north - south)))

    def part(self, column: int, row: int, width: int, height: int) -> "Grid":
        width, height = min(width, self.width - column), min(height, self.height - row)
        return Grid(self.west + column * self.cell, self.north - row * self.cell, self.cell, width, height)

    def eastings(self) -> np.ndarray:  # [width]
        return self.west + (np.arange(self.width) + 0.5) * self.cell

    def northings(self) -> np.ndarray:  # [height]
        return self.north - (np.arange(self.height) + 0.5) * self.cell


class Tile(NamedTuple):
    grid: Grid
    color: np.ndarray  # [H, W, 3] uint8
    heights: np.ndarray  # [H, W] float32, NaN where nothing is solid


def tiles(ground: Ground, grid: Grid, engine: Engine) -> Iterator[tuple[int, int, Tile]]:
    """Each with its first column and row."""
    for row in range(0, grid.height, TILE):
        strip = _reaching(ground, grid.part(0, row, grid.width, TILE))
        for column in range(0, grid.width, TILE):
            yield column, row, drawn(strip, grid.part(column, row, TILE, TILE), engine)


def drawn(ground: Ground, grid: Grid, engine: Engine) -> Tile:
    """A cell's height is that of the Gaussian that makes it half opaque, along that Gaussian's own slope."""
    ground, shape = _reaching(ground, grid), (grid.height, grid.width)
    if not len(ground.centres):
        return Tile(grid, np.zeros((*shape, 3), np.uint8), np.full(shape, np.nan, np.float32))
    splats2d = torch.from_numpy(_splats2d(ground, grid)).to(engine.device, engine.dtype)
    ids = torch.arange(len(splats2d), device=engine.device)
    canvas = Camera(viewmat=np.eye(4), fx=1, fy=1, cx=0, cy=0, width=grid.width, height=grid.height)
    frame, _ = engine.rasterise(splats2d, ids, canvas)
    assert frame.alpha is not None
    color = (frame.color / frame.alpha.clamp(min=_SOLID)).permute(1, 2, 0).contiguous().cpu().numpy()
    owners = engine.median_rows(splats2d, ids, canvas).cpu().numpy()
    east, north, heights = (ground.centres - (grid.west, grid.north, 0)).T.astype(np.float32)[:, owners]
    heights += ground.slopes[owners, 0] * ((grid.eastings() - grid.west).astype(np.float32) - east)
    heights += ground.slopes[owners, 1] * ((grid.northings() - grid.north).astype(np.float32)[:, None] - north)
    heights[owners < 0] = np.nan
    return Tile(grid, to_bytes(255 * color), heights)


def _reaching(ground: Ground, grid: Grid) -> Ground:
    halves = np.array([grid.width, grid.height]) * grid.cell / 2
    reach = at.MAX_SIGMAS * np.sqrt(ground.covariances[:, ::2]) + 2 * grid.cell
    away = np.abs(ground.centres[:, :2] - (grid.west + halves[0], grid.north - halves[1]))
    return ground.rows(np.flatnonzero((away < halves + reach).all(1) & (ground.opacities > at.MIN_ALPHA)))


def _splats2d(ground: Ground, grid: Grid) -> np.ndarray:  # [N, SPLAT2D_WIDTH]
    splats2d = np.zeros((len(ground.centres), at.SPLAT2D_WIDTH), np.float32)
    a, b, c = ground.covariances.T.astype(float) / grid.cell**2
    sharp = (a * c - b * b).clip(min=0)
    a, c = a + at.BLUR_VARIANCE, c + at.BLUR_VARIANCE
    blurred = sharp + at.BLUR_VARIANCE * (a + c - at.BLUR_VARIANCE)
    splats2d[:, at.CENTRES] = (ground.centres[:, :2] - (grid.west, grid.north)) / (grid.cell, -grid.cell)
    splats2d[:, at.CONICS] = np.column_stack([c, b, a]) / blurred[:, None]  # Rows run south, which flips b.
    splats2d[:, at.OPACITY], splats2d[:, at.COLORS] = ground.opacities, ground.colors
    splats2d[:, at.DEPTH] = 1 + ground.centres[:, 2].max() - ground.centres[:, 2]
    sigmas = np.sqrt(2 * np.log(ground.opacities / at.MIN_ALPHA)).clip(max=at.MAX_SIGMAS)
    splats2d[:, at.RADII] = np.ceil(sigmas[:, None] * np.sqrt(np.column_stack([a, c]))).clip(max=at.LARGEST_RADIUS)
    return splats2d
