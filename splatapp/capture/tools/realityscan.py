"""RealityScan's table of "Internal/External camera parameters"."""

import csv
import io
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from splatapp.capture.images.decode import read_header
from splatapp.capture.images.matching import UnusablePosesError
from splatapp.capture.lens import Lens
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import brown_lens, damaged
from splatapp.capture.tools.common import (
    Shot,
    capture_of_shots,
    checked_bytes,
    numbers,
    only_file,
    photo_folders,
    start_of,
    with_points_beside,
)
from splatapp.config.options import Config
from splatapp.core.errors import InputError

_NEEDED = ("x", "y", "alt", "heading", "pitch", "roll", "f")
_OPTIONAL = ("px", "py", "k1", "k2", "k3", "k4", "t1", "t2")
_RENAMED = {"z": "alt", "yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py"}  # by later versions
_FILM_MM = 36


def _recognises(file: Path) -> bool:
    """A flight log has the same columns, but for the lens's."""
    lines = start_of(file).decode("latin-1").splitlines()[:10] if file.suffix.lower() == ".csv" else []
    return any({"name", *_NEEDED} <= {_RENAMED.get(x, x) for x in re.findall(r"[a-z0-9_]+", line)} for line in lines)


def read_realityscan(root: Path, file: Path, config: Config) -> PosedCapture:
    from scipy.spatial.transform import Rotation  # it is slow to import

    shots, rows = [], _rows(file)
    for where, label, row in rows:
        turn = Rotation.from_euler("ZXY", [-row["heading"], row["pitch"], row["roll"]], degrees=True).as_matrix()
        matrix = np.column_stack([turn * [1, -1, -1], [row["x"], row["y"], row["alt"]]])
        shots.append(Shot(where, label, matrix, partial(_lens, where, row), list(row.values())))
    across, along, up = np.ptp([shot.matrix[:, 3] for shot in shots], axis=0)
    if max(across, along) < min(1.0, up / 20):
        raise UnusablePosesError(
            f"{file}: x and y seem to be longitude and latitude.\n"
            "Export the cameras again in a local or a projected coordinate system, such as UTM."
        )
    posed = with_points_beside(capture_of_shots(file, shots, photo_folders(root, config), config), file)
    if any(abs(row["k1"]) > 0.05 and not (row["k2"] or row["k3"]) for _, _, row in rows):
        text = "the lenses seem to have the Division model, which is read as Brown's and may be off at the edges"
        return replace(posed, warnings=(*posed.warnings, f"{file}: {text}. Align with Brown3, or export as COLMAP."))
    return posed


REALITYSCAN = PoseFormat(
    name="realityscan",
    title="RealityScan's CSV",
    find=partial(only_file, recognises=_recognises),
    read=read_realityscan,
    accepts_file=lambda file: file.suffix.lower() == ".csv",
    recognises=_recognises,
    needs_images_folder=True,
    since=2,
)


def _rows(file: Path) -> list[tuple[str, str, dict[str, float]]]:
    """Each row's place, label and numbers. A spreadsheet may have changed the separator and the decimal mark."""
    try:
        text = checked_bytes(file).decode("utf-8-sig")
        lines = csv.reader(io.StringIO(text, newline=None), delimiter=max(",;\t", key=text[:60].count))
        table = [(f"{file}, line {lines.line_num}", [cell.strip() for cell in row]) for row in lines]
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text.\nSave the file as UTF-8, or export it again.") from None
    except csv.Error as error:
        raise damaged(file, f"not a table ({error})") from None
    table = [(where, cells) for where, cells in table if any(cells)]
    heading, rows = list[str](), []
    for where, cells in table:
        if "name" not in heading:
            heading = [_RENAMED.get(name, name) for name in (cell.lstrip("# ").lower() for cell in cells)]
            continue
        if not set(_NEEDED) <= set(heading):
            break
        if len(cells) < len(heading) or any(cells[len(heading) :]):
            raise damaged(where, f"the row has {len(cells)} cells, and the heading has {len(heading)}")
        given = dict.fromkeys(_OPTIONAL, "0") | dict(zip(heading, cells, strict=False))
        row = {key: numbers(where, key, [given[key].replace(",", ".")], 1)[0] for key in _NEEDED + _OPTIONAL}
        rows.append((where, given["name"], row))
    if not rows:
        raise InputError(
            f"{file}: there are no rows under a heading of #name,{','.join(_NEEDED)}.\n"
            'In RealityScan, export the registration as "Internal/External camera parameters".'
        )
    return rows


def _lens(where: str, row: dict[str, float], photo: Path) -> Lens:
    """RealityScan's own export for OpenCV lists t2 before t1, so they are swapped."""
    width, height = size = read_header(photo).size
    focal, centre = (
        row["f"] * max(size) / _FILM_MM,
        (width / 2 + row["px"] * max(size), height / 2 + row["py"] * max(size)),
    )
    radial = [row[f"k{order}"] for order in range(1, 5)]
    return brown_lens(where, size, [focal, focal, *centre], radial, (row["t2"], row["t1"]))
