"""The header of the Point Cloud Library's PCD files, and their packed colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from splatapp.capture.text_cloud.cells import Dialect
from splatapp.capture.text_cloud.layout import Layout
from splatapp.core.errors import InputError

_LONGEST_HEADER, _MOST_LINES = 1 << 16, 200


@dataclass(frozen=True)
class PcdHeader:
    count: int
    text_layout: Layout | None  # None if the rows are binary. A fourth used column is the packed colour.


def read_pcd_header(path: Path) -> PcdHeader:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_LONGEST_HEADER).lower().split("\n")
    entries: dict[str, list[str]] = {}
    for number, line in enumerate(islice(lines, _MOST_LINES), 1):
        key, *words = line.split() or [""]
        entries[key] = words
        if key == "data":
            try:
                is_text = entries["data"][0] == "ascii"
                layout = _layout(entries["fields"], entries.get("count"), number + 1) if is_text else None
                return PcdHeader(int(entries["points"][0]), layout)
            except (LookupError, ValueError):
                break
    raise InputError(
        f"{path}: its header does not give FIELDS with x, y and z, a count of POINTS, and DATA.\n"
        "Copy or export the point cloud again."
    )


def _layout(fields: Sequence[str], counts: Sequence[str] | None, first_line: int) -> Layout:
    *starts, width = accumulate(map(int, counts or "1" * len(fields)), initial=0)
    places = dict(zip(fields, starts, strict=True))
    used = (*(places[axis] for axis in "xyz"), *[places[name] for name in ("rgb", "rgba") if name in places][:1])
    if not 0 <= min(used) <= max(used) < width < _LONGEST_HEADER:
        raise ValueError
    return Layout(Dialect(None, "."), first_line, width, width, used)


def unpacked_colors(packed: np.ndarray) -> np.ndarray:  # [P] -> [P, 3]
    """Colours from their 32 bits, written as an integer or, by older programs, as the float that they spell."""
    is_integer = (packed == np.rint(packed)) & (np.abs(packed) < 2**32)
    with np.errstate(invalid="ignore", over="ignore"):
        bits = np.where(is_integer, packed.astype(np.int64), packed.astype(np.float32).view(np.uint32))
    return bits[:, None] >> np.array([16, 8, 0]) & 255
