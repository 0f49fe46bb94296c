"""Which ground the photos saw well enough to map."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from splatapp.core.camera import locate
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.export.maps.ground import Georeference, Ground
from splatapp.export.maps.raster import Grid, drawn
from splatapp.render.engine import Engine

_SIDE, _SMOOTHING, _BAYS = 400, 5, 15  # cells
_STRAYS, _MARGIN, _ISLAND = 0.002, 0.1, 0.02


@dataclass(frozen=True)
class Extent:
    grid: Grid
    shares: np.ndarray  # [H, W] of the cells round each that are well seen

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:  # [2] south-west, [2] north-east
        rows, columns = np.nonzero(self.shares > 0.5)
        places = np.column_stack([self.grid.eastings()[columns], self.grid.northings()[rows]])
        return places.min(0) - self.grid.cell, places.max(0) + self.grid.cell

    def holds(self, grid: Grid) -> np.ndarray:  # [H, W] bool
        zoom, own = grid.cell / self.grid.cell, self.grid
        corner = [(own.north - grid.northings()[0]) / own.cell - 0.5, (grid.eastings()[0] - own.west) / own.cell - 0.5]
        return ndimage.affine_transform(self.shares, [zoom, zoom], corner, (grid.height, grid.width), order=1) > 0.5


def extent_of(model: Model, reference: Georeference, ground: Ground, engine: Engine) -> Extent:
    """Found once, coarsely, so that its edge is smooth and the same at any resolution."""
    low, high = np.quantile(ground.centres[:, :2], [_STRAYS, 1 - _STRAYS], axis=0)
    side = max(float((high - low).max()), 1e-6)
    grid = Grid.over(low - _MARGIN * side, high + _MARGIN * side, side / _SIDE)
    seen = np.isfinite(heights := drawn(ground, grid, engine).heights)
    if cameras := [view.camera for view in model.views if not view.held_out]:
        rows, columns = np.nonzero(seen)
        places = np.column_stack([grid.eastings()[columns], grid.northings()[rows], heights[seen]])
        points = reference.roughly_unmapped(places)
        counts = np.zeros(seen.shape, int)
        counts[rows, columns] = sum(locate(camera, points)[2] for camera in cameras)
        # Two photos fix a height, but at the rim they are too like each other to be trusted without a third.
        padded = np.pad(counts >= 3, _BAYS)
        within = ndimage.binary_fill_holes(ndimage.binary_closing(padded, np.ones((3, 3)), _BAYS))
        seen = within[_BAYS:-_BAYS, _BAYS:-_BAYS] & (counts >= 2)
    shares = ndimage.uniform_filter(seen.astype(np.float32), _SMOOTHING)
    pieces, count = ndimage.label(shares > 0.5)
    if not count:
        raise InputError("seen from above, nothing of the scene is both solid and in three photos or more.")
    areas = np.bincount(pieces.ravel())
    shares[(pieces > 0) & (areas[pieces] < _ISLAND * areas[1:].max())] = 0
    return Extent(grid, shares)
