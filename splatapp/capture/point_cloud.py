"""Reads point clouds. Coordinates stay in float64, because survey coordinates are in the millions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.ply.dialects import with_plain_names
from splatapp.formats.ply.layout import header_metadata, read_header, row_blocks
from splatapp.system.open3d_loader import import_open3d

CLOUD_SUFFIXES = (".ply", ".las", ".laz", ".pcd", ".pts", ".xyz", ".xyzn", ".xyzrgb")
MOST_POINTS = 10_000_000  # a larger PLY or LAS file is subsampled evenly
_FARTHEST = 1e15
_COLOR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_LAS_BLOCK = 1 << 18
_LONGEST_LINE = 1 << 16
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
    reader = {".ply": read_ply_cloud, ".las": _read_las, ".laz": _read_las}.get(suffix, _read_with_open3d)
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
    rows = np.concatenate([np.zeros((0, len(columns))), *blocks])
    points = rows[:, :3] + header_metadata(header).get("origin", 0.0)
    in_bytes = vertex.row is not None and all(vertex.row[name].itemsize == 1 for name in channels)
    return _finite(path, points, rows[:, 3:] if channels else None, warn, 255 if in_bytes else None)


def _read_las(path: Path, warn: Warn) -> Cloud:
    import laspy  # type: ignore[import-untyped]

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


def _read_with_open3d(path: Path, warn: Warn) -> Cloud:
    """Open3D allocates whatever a header asks for and fills in missing rows, so the count is checked first."""
    kind = path.suffix[1:].lower()
    with TemporaryDirectory() as folder:
        copy = Path(folder, f"cloud.{kind}")
        source, rows = _checked_pcd(path, copy) if kind == "pcd" else (copy, _copy_rows(path, copy, kind == "pts"))
        open3d = import_open3d()
        with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
            cloud = open3d.io.read_point_cloud(str(source), format=kind)
    if len(cloud.points) < rows:
        raise _damaged(path, f"only {len(cloud.points):,} of its {rows:,} rows have the columns of a .{kind} file")
    return _finite(path, np.array(cloud.points), np.array(cloud.colors) if cloud.has_colors() else None, warn)


def _checked_pcd(path: Path, copy: Path) -> tuple[Path, int]:
    """The file to give to Open3D, and its count of points."""
    with path.open("rb") as file:
        start = file.read(4096)
    if not (found := re.search(rb"^POINTS[ \t]+(\d{1,30})", start, re.MULTILINE)):
        raise _damaged(path, "its header gives no count of points")
    if re.search(rb"^DATA[ \t]+binary", start, re.MULTILINE):
        _require_rows(path, int(found[1]), path.stat().st_size * _MOST_POINTS_PER_BYTE)
        return path, int(found[1])
    rows = 0
    with copy.open("w", encoding="utf-8") as target:
        for _, line in _lines(path):
            target.write(line + "\n")
            rows += line[0] in "+-.0123456789" or line.lower().startswith("nan")
    _require_rows(path, int(found[1]), rows)
    return copy, int(found[1])


def _copy_rows(path: Path, copy: Path, counted: bool) -> int:
    """Copy the rows in the form that Open3D needs, and return how many there are.

    The copy has spaces between fields and, if `counted`, starts with one count of all the rows, as PTS does.
    """
    rows = stated = 0
    with copy.open("w", encoding="utf-8") as target:
        target.write(f"{0:<20}\n" * counted)
        for number, line in _lines(path):
            fields = line.replace(",", ".").split(";") if ";" in line else line.split("," if "," in line else None)
            numbers = sum(map(_is_number, fields[:3]))
            if numbers == 3:
                target.write(" ".join(fields) + "\n")
                rows += 1
            elif re.fullmatch("[0-9]{1,30}", line) and (counted or not rows):
                stated += int(line)  # a PTS file has one before each scan
            elif not rows and numbers < 2 and re.search("[A-Za-z]", line):
                continue  # a heading
            elif line.strip(",; \t") and not line.startswith(("#", "//")):
                raise _damaged(f"{path}, line {number}", f"expected numbers x y z, but found {line[:60]!r}")
        if counted:
            target.seek(0)
            target.write(str(rows))
    _require_rows(path, stated, rows)
    return rows


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _require_rows(path: Path, stated: int, rows: int) -> None:
    if stated > rows:
        raise _damaged(path, f"the file is cut short: its header promises {stated:,} points")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines, without the byte-order mark and the blank lines that Open3D fails on."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), start=1):
            if len(line) == _LONGEST_LINE:
                raise _damaged(path, "it is not a text file of points")
            if line := line.strip():
                yield number, line


def _finite(path: Path, points: np.ndarray, levels: np.ndarray | None, warn: Warn, white: int | None = None) -> Cloud:
    """A cloud of the finite points. If `white` is not given, it is the least of 1, 255 and 65535 that fits `levels`."""
    colors = None
    if levels is not None:
        levels = np.nan_to_num(levels, posinf=0, neginf=0)
        white = white or next((limit for limit in (1, 255) if levels.max(initial=0) <= limit), 65535)
        colors = np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8)
    finite = (np.abs(points) <= _FARTHEST).all(axis=1)
    if not finite.all():
        warn(f"{path}: {len(finite) - finite.sum():,} points have no finite position, and are left out.")
    return Cloud(points, colors).take(finite)


def _damaged(where: object, cause: str) -> InputError:
    return InputError(f"{where}: {cause}.\nCopy or export the point cloud again.")
