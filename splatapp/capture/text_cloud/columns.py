"""Decides which columns of a table hold positions and colours: by its heading, or else by what they hold."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from splatapp.capture.text_cloud.cells import DELIMITERS, split

# The names of each role, in order of preference.
_AXES = (
    ("x", "points0", "easting", "east", "e"),
    ("y", "points1", "northing", "north", "n"),
    ("z", "points2", "elevation", "elev", "height", "altitude", "alt", "h"),
)
_CHANNELS = (("red", "r", "rf"), ("green", "g", "gf"), ("blue", "b", "bf"))
_UNIT = r"[mck]?m|ft|feet|(?:milli)?met(?:er|re)s?"
_FILLER = re.compile(rf"{_UNIT}|pos(?:ition)?|point|[ck]oord\w*|colou?r|diffuse|value")
_BRACKETED = re.compile(r" ?[(\[][^()\[\]]*[)\]]")
_PREFIX = re.compile(r"\A[#/ \ufeff]*(?:\w+: )?")
_UNITS_ROW = re.compile(rf"(?:[\W_]|{_UNIT})*+", re.IGNORECASE)
_FEWEST_COUNTED, _FEWEST_DISTINCT = 3, 20  # the rows that it takes to tell a column of ids from one of x
_MOST = 0.9  # the share of rows that must look like colours, so that one odd value does not hide them


def heading_names(line: str, delimiter: str | None) -> list[str]:
    """The names in a heading, without case, units or words such as "position". It may have a delimiter of its own."""
    text = _BRACKETED.sub("", _PREFIX.sub("", unicodedata.normalize("NFKC", line).casefold()))
    splits = [[_name(cell) for cell in split(text, each)] for each in (delimiter, *DELIMITERS)]
    return max(splits, key=lambda names: len(named_axes(names)))


def _name(cell: str) -> str:
    return "".join(word for word in re.findall(r"[^\W_]+", cell) if not _FILLER.fullmatch(word))


def is_units_row(line: str) -> bool:
    """Whether a line under a heading holds only units or a rule."""
    return _UNITS_ROW.fullmatch(line) is not None


def named_axes(names: Sequence[str]) -> dict[int, int]:
    """The column of each axis that the heading names, by the axis's number."""
    return _named(names, _AXES)


def named_colors(names: Sequence[str]) -> list[int]:
    return list(found.values()) if len(found := _named(names, _CHANNELS)) == 3 else []


def _named(names: Sequence[str], roles: Sequence[Sequence[str]]) -> dict[int, int]:
    found = ((role, next((name for name in known if name in names), None)) for role, known in enumerate(roles))
    return {role: names.index(name) for role, name in found if name}


def starts_with_ids(values: np.ndarray) -> bool:  # [rows, columns]
    """Whether the first column numbers the rows. The x of a grid counts up too, but its y then stays the same."""
    if values.shape[1] < 4 or len(values) < _FEWEST_COUNTED or not _is_whole(values[:, 0]).all():
        return False
    if (values[:, 1] == values[0, 1]).all():
        return False
    distinct = len(np.unique(values[:, 0])) == len(values) >= _FEWEST_DISTINCT
    return bool((np.diff(values[:, 0]) == 1).all() or (distinct and not _is_whole(values[:, 1:4]).all(0).any()))


def likely_colors(rest: np.ndarray, suffix: str) -> list[list[int]]:  # [rows, columns after z]
    """Each three of these columns that may be colours. Exporters put an intensity or normals before or after them."""
    places = list(range(rest.shape[1]))
    if suffix in (".xyzrgb", ".xyzn"):
        return [places[:3]] if suffix == ".xyzrgb" and len(places) >= 3 else []
    for start in reversed(range(len(places) - 2)):
        if np.allclose(np.linalg.norm(rest[:, start : start + 3].clip(-2, 2), axis=1), 1, atol=0.02):
            del places[start : start + 3]  # normals
            break
    if suffix == ".pts" and len(places) >= 4:  # its fourth column is always an intensity
        return [places[1:4]]
    triples = (places[start : start + 3] for start in (0, 1))
    return [triple for triple in triples if len(triple) == 3 and _look_like_colors(rest[:, triple])]


def _look_like_colors(levels: np.ndarray) -> bool:  # [rows, 3]
    """Whether all three are on one scale: fractions of 1, bytes or 16-bit numbers."""
    whole, peaks = _is_whole(levels), np.nan_to_num(levels).max(0)
    scales = [levels <= 1, whole & (levels <= 255), whole & (levels <= 65535) & (peaks > 255).all()]
    return any((fits & (levels >= 0)).all(1).mean() >= _MOST for fits in scales)


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values == np.rint(values))
