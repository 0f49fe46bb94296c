"""A map's GeoTIFFs and its LAZ, written a tile at a time. It needs the `maps` extra."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import laspy
import numpy as np
import rasterio
import rasterio.shutil
from pyproj import CRS
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.transform import Affine
from rasterio.windows import Window

from splatapp.core.errors import SplatError
from splatapp.export.maps.raster import Grid, Tile
from splatapp.simd.threads import thread_count

ORTHO, DSM, POINTS = "ortho.tif", "dsm.tif", "points.laz"
_NO_DATA, _BLOCK, _CACHE_BYTES = -9999.0, 512, 256 << 20
_PLAN = 'LOCAL_CS["Local plan",UNIT["metre",1],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'


@contextmanager
def gdal_failures(folder: Path) -> Iterator[None]:
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise SplatError(f"{folder}: the map could not be written: {error.__cause__ or error}") from None


class MapFiles(ExitStack):
    """A Cloud-Optimised GeoTIFF can only be copied from a whole raster, so the tiles first go into drafts."""

    def __init__(self, folder: Path, grid: Grid, crs: CRS | None, point_stride: int) -> None:
        super().__init__()
        self._stride, self.point_count = point_stride, 0
        profile = {
            "width": grid.width,
            "height": grid.height,
            "crs": crs.to_2d().to_wkt() if crs else _PLAN,
            "transform": Affine(grid.cell, 0, grid.west, 0, -grid.cell, grid.north),
            "bigtiff": "yes",
            "sparse_ok": True,
        } | {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "compress": "zstd", "zstd_level": 1}
        colors = {"count": 4, "dtype": "uint8", "photometric": "rgb", "alpha": "yes"}
        heights = {"count": 1, "dtype": "float32", "nodata": _NO_DATA}
        self._ortho = self.enter_context(rasterio.open(_draft(folder / ORTHO), "w", "GTiff", **profile, **colors))
        self._dsm = self.enter_context(rasterio.open(_draft(folder / DSM), "w", "GTiff", **profile, **heights))
        self._dsm.units = [crs.axis_info[-1].unit_name if crs else "metre"]
        header = laspy.LasHeader(version="1.4", point_format=7)
        header.offsets, header.generating_software = np.array([grid.west, grid.north, 0]).round(), "splatapp"
        header.scales = np.full(3, min(1e-3, 10 ** np.floor(np.log10(grid.cell * point_stride / 4))))
        header.global_encoding.wkt = True
        if crs:
            header.add_crs(crs.to_2d())
        self._points = self.enter_context(laspy.open(folder / POINTS, "w", header=header))

    def add(self, column: int, row: int, tile: Tile, valid: np.ndarray) -> None:  # [H, W] bool
        if not valid.any():
            return
        window = Window(column, row, tile.grid.width, tile.grid.height)
        self._ortho.write(
            np.stack([*tile.color.transpose(2, 0, 1), np.full_like(valid, 255, np.uint8)]) * valid, window=window
        )
        self._dsm.write(np.where(valid, tile.heights, np.float32(_NO_DATA)), 1, window=window)
        first = -row % self._stride, -column % self._stride
        rows, columns = np.nonzero(valid[first[0] :: self._stride, first[1] :: self._stride])
        rows, columns = first[0] + rows * self._stride, first[1] + columns * self._stride
        points = laspy.ScaleAwarePointRecord.zeros(len(rows), header=self._points.header)
        points.x, points.y = tile.grid.eastings()[columns], tile.grid.northings()[rows]
        points.z = tile.heights[rows, columns].astype(float)
        points.red, points.green, points.blue = 257 * tile.color[rows, columns].T.astype(np.uint16)
        points.return_number = points.number_of_returns = np.ones(len(rows), np.uint8)
        self._points.write_points(points)
        self.point_count += len(rows)


def optimise(path: Path) -> None:
    """Turns the draft of `path` into it, with overviews."""
    options = {"compress": "deflate", "level": 4, "predictor": "yes", "bigtiff": "if_safer", "resampling": "average"}
    rasterio.shutil.copy(_draft(path), path, "COG", blocksize=_BLOCK, num_threads=thread_count(), **options)
    _draft(path).unlink()


def _draft(path: Path) -> Path:
    return path.with_suffix(".draft.tif")
