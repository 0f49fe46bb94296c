"""Makes a map's files from a model that has a scale."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.progress import Progress
from splatapp.export.maps import files
from splatapp.export.maps.extent import extent_of
from splatapp.export.maps.ground import Georeference, ground_of, photo_pixel
from splatapp.export.maps.preview import preview_of
from splatapp.export.maps.raster import TILE, Grid, drawn, tiles
from splatapp.render.engine import Engine
from splatapp.system.atomic import prepare_output, scratch_beside
from splatapp.system.claims import claimed

PREVIEW = "preview.jpg"
NAMES = (files.ORTHO, files.DSM, files.POINTS, PREVIEW)
_LONGEST_SIDE, _FILE_SIDE, _PREVIEW_SIDE = 100_000, 4000, 1000  # cells


@dataclass(frozen=True)
class MapSummary:
    grid: Grid
    metres: float  # the width of a cell
    photo_metres: float | None  # and of a photo's pixel
    square_metres: float  # that hold data
    points: int


def write_map(
    model: Model, reference: Georeference, folder: Path, metres: float | None, engine: Engine, progress: Progress
) -> MapSummary:
    """The files appear together, once all are whole. Without `metres`, a cell is about a pixel of the photos."""
    for name in NAMES:
        prepare_output(folder / name)
    ground, unit = ground_of(model, reference), reference.metres_per_map_unit
    low, high = (extent := extent_of(model, reference, ground, engine)).bounds()
    side, pixel = float((high - low).max()) * unit, photo_pixel(model)
    natural = pixel * reference.metres_per_unit if pixel else side / _FILE_SIDE
    metres = metres or float(f"{max(natural, 2 * side / _LONGEST_SIDE):.2g}")
    if side / metres > _LONGEST_SIDE:
        raise InputError(
            f"--resolution {metres:g} makes the map's {side:.4g} m over {_LONGEST_SIDE:,} pixels, which is the limit. "
            f"The photos resolve about {natural:.2g} m."
        )
    grid, cells = Grid.over(low, high, metres / unit), 0
    count = math.ceil(grid.width / TILE) * math.ceil(grid.height / TILE)
    with claimed(folder / files.ORTHO), scratch_beside(folder / "map") as work:
        with files.gdal_failures(folder):
            with files.MapFiles(work, grid, reference.crs, max(1, round(natural / metres))) as writer:
                for done, (column, row, tile) in enumerate(tiles(ground, grid, engine), 1):
                    writer.add(column, row, tile, valid := extent.holds(tile.grid) & np.isfinite(tile.heights))
                    cells += int(valid.sum())
                    progress("Drawing the map", done, count)
            for done, name in enumerate((files.ORTHO, files.DSM)):
                progress("Compressing", done, 2)
                files.optimise(work / name)
            progress("Compressing", 2, 2)
        small = drawn(ground, Grid.over(low, high, side / unit / _PREVIEW_SIDE), engine)
        valid = extent.holds(small.grid) & np.isfinite(small.heights)
        preview_of(small, valid, (unit, reference.metres_per_height_unit), has_north=reference.crs is not None).save(
            work / PREVIEW, quality=90
        )
        for name in NAMES:
            (work / name).replace(folder / name)
            (folder / f"{name}.aux.xml").unlink(missing_ok=True)  # A GIS's statistics of the last map would be wrong.
    return MapSummary(grid, metres, natural if pixel else None, cells * metres**2, writer.point_count)
