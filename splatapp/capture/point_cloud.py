"""Reads point clouds. Coordinates stay in float64, because survey coordinates are in the millions."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from splatapp.capture.colmap.text import read_points
from splatapp.capture.text_cloud.layout import find_layout
from splatapp.capture.text_cloud.pcd import read_pcd_header, unpacked_colors
from splatapp.capture.text_cloud.table import read_table, require_rows
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.ply.dialects import with_plain_names
from splatapp.formats.ply.layout import header_metadata, read_header, row_blocks, warn_of_surplus
from splatapp.system.open3d_loader import import_open3d

CLOUD_SUFFIXES = (".ply", ".las", ".laz", ".pcd", ".pts", ".xyz", ".xyzn", ".xyzrgb", ".csv", ".tsv", ".txt", ".asc")
MOST_POINTS = 10_000_000  # a larger cloud is subsampled evenly
_FARTHEST = 1e15
_COLOR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_LAS_BLOCK = 1 << 18
_MOST_POINTS_PER_BYTE = 20  # points per byte, which is more than a compressed PCD can hold


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray  # [P, 3] float64
    colors: np.ndarray | None  # [P, 3] uint8

    @property
    def colors_or_grey(self) -> np.ndarray:
        return np.full(self.points.shape, 128, np.uint8) if self.colors is None else self.colors

    def take(self, rows: np.ndarray) -> "Cloud":
        return Cloud(self.points[rows], None if self.colors is None else self.colors[rows])


def read_cloud(path: Path, warn: Warn) -> Cloud:
    suffix = path.suffix.lower()
    reader = {".ply": read_ply_cloud, ".las": _read_las, ".laz": _read_las, ".pcd": _read_pcd}.get(suffix, _read_text)
    cloud = reader(path, warn)
    if len(cloud.points) == 0:
        raise _damaged(path, "no points can be read from it")
    return cloud


def is_splat_ply(path: Path) -> bool:
    with path.open("rb") as file:
        vertex = with_plain_names(read_header(file, path)).elements.get("vertex")
    return vertex is not None and bool({"scale_0", "packed_scale"} & set(vertex.names))


def read_ply_cloud(path: Path, warn: Warn) -> Cloud:
    """Use our own PLY reader, because Open3D's makes up the points that a truncated file lacks."""
    with path.open("rb") as file:
        header = read_header(file, path)
        vertex = header.elements.get("vertex")
        if vertex is None or not {"x", "y", "z"} <= set(vertex.names):
            raise _damaged(path, "it has no vertices with x, y and z")
        channels = next((names for names in _COLOR_NAMES if set(names) <= set(vertex.names)), ())
        step, columns = -(-vertex.count // MOST_POINTS), ("x", "y", "z", *channels)
        with np.errstate(invalid="ignore"):
            blocks = [
                np.stack([block[name][::step] for name in columns], axis=1, dtype=np.float64)
                for block in row_blocks(file, header, "vertex")
            ]
        warn_of_surplus(file, header, warn)
    rows = np.concatenate([np.zeros((0, len(columns))), *blocks])
    points = rows[:, :3] + header_metadata(header).get("origin", 0.0)
    in_bytes = vertex.row is not None and all(vertex.row[name].itemsize == 1 for name in channels)
    return _finite(path, points, rows[:, 3:] if channels else None, warn, 255 if in_bytes else None)


def _read_las(path: Path, warn: Warn) -> Cloud:
    import laspy

    blocks, count = [], 0
    try:
        with laspy.open(path, read_evlrs=False) as file:
            stated, colored = file.header.point_count, "red" in file.header.point_format.dimension_names
            columns, step = ("x", "y", "z", *("red", "green", "blue") * colored), -(-stated // MOST_POINTS)
            for block in file.chunk_iterator(_LAS_BLOCK):
                blocks.append(np.stack([np.asarray(block[name])[::step] for name in columns], axis=1))
                count += len(block)
    except (laspy.LaspyException, ValueError, RuntimeError, EOFError, OverflowError) as error:
        raise _damaged(path, f"not a LAS file, or one that is damaged or cut short ({error})") from None
    if count < stated:
        raise _damaged(path, f"the file is cut short: it holds {count:,} of its {stated:,} points")
    rows = np.concatenate([np.zeros((0, len(columns))), *blocks])
    return _finite(path, rows[:, :3], rows[:, 3:] if rows[:, 3:].any() else None, warn)


def _read_text(path: Path, warn: Warn) -> Cloud:
    if path.name.lower() == "points3d.txt":  # COLMAP's rows end in tracks of any length
        return Cloud(*read_points(path))
    rows, _ = read_table(path, partial(find_layout, path, warn=warn), MOST_POINTS)
    return _finite(path, rows[:, :3], rows[:, 3:] if rows[:, 3:].any() else None, warn)


def _read_pcd(path: Path, warn: Warn) -> Cloud:
    header = read_pcd_header(path)
    if layout := header.text_layout:
        rows, count = read_table(path, lambda _: layout, MOST_POINTS)
        require_rows(path, header.count, count)
        return _finite(path, rows[:, :3], unpacked_colors(rows[:, 3]) if rows.shape[1] > 3 else None, warn, 255)
    # Open3D allocates whatever a header asks for, so the count is checked first.
    require_rows(path, header.count, path.stat().st_size * _MOST_POINTS_PER_BYTE)
    open3d = import_open3d()
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        cloud = open3d.io.read_point_cloud(str(path), format="pcd")
    require_rows(path, header.count, len(cloud.points))
    return _finite(path, np.array(cloud.points), np.array(cloud.colors) if cloud.has_colors() else None, warn, 1)


def _finite(path: Path, points: np.ndarray, levels: np.ndarray | None, warn: Warn, white: int | None = None) -> Cloud:
    """A cloud of the finite points. By default `white` is the least of 1, 255 and 65535 that fits most levels."""
    colors = None
    if levels is not None:
        levels = np.nan_to_num(levels, posinf=0, neginf=0)
        typical = np.median(lit) if (lit := levels[levels > 0]).size else 0
        white = white or next((limit for limit in (1, 255) if typical <= limit), 65535)
        if beyond := ((levels < 0) | (levels > white)).any(1).sum():
            warn(f"{path}: {beyond:,} points have a colour beyond the others' range of 0 to {white}, which is clipped.")
        colors = np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8)
    finite = (np.abs(points) <= _FARTHEST).all(axis=1)
    if not finite.all():
        warn(f"{path}: {len(finite) - finite.sum():,} points have no finite position, and are left out.")
    return Cloud(points, colors).take(finite)


def _damaged(where: object, cause: str) -> InputError:
    return InputError(f"{where}: {cause}.\nCopy or export the point cloud again.")
