"""Geotags in a CSV file whose header names its columns."""

import math
import re

from splatapp.core.errors import InputError
from splatapp.export.aligning.tables import Line, is_number

# Where a file has several columns for one thing, the first pattern that matches wins.
_COLUMNS = {
    "name": ["(image|photo|file|source)?(file)?(name)?|label"],
    "longitude": ["(gps|x)?(longitude|long?|lng)(deg|degrees?|decimaldegrees)?"],
    "latitude": ["(gps|y)?(latitude|lat)(deg|degrees?|decimaldegrees)?"],
    "height": [
        f"{word}(m|metres?|meters?|ft|feet)?"
        for word in ("(gps|absolute|z)(altitude|alt)", "(altitude|alt|elevation)", "(ellipsoid|ellipsoidal|z)height")
    ],
}
_NEGATIVE = {"longitude": ("w",), "latitude": ("s",), "height": ("1", "below")}
_FOOT = 0.3048


def is_header(line: Line) -> bool:
    return any(re.fullmatch(_COLUMNS["latitude"][0], title) for title in _titles(line))


def csv_rows(header: Line, lines: list[Line]) -> list[tuple[Line, str, list[float]]]:
    """The name, and the longitude, latitude and height, of each row that has a fix."""
    titles, rows = _titles(header), []
    found = {key: _column(header, titles, key) for key in _COLUMNS}
    if found["height"] is None and "height" in titles and "width" not in titles:  # Else it is the photo's.
        found["height"] = titles.index("height")
    if missing := [key for key, index in found.items() if index is None and key != "height"]:
        raise InputError(f"{header.where}: no column is called {missing[0]}.")
    for line in lines:
        if len(cells := line.cells(_delimiter(header))) != len(titles):
            raise InputError(f"{line.where}: this has {len(cells)} columns, and the header has {len(titles)}.")
        named = dict(zip(titles, cells, strict=True))
        name, *given = ("" if index is None else cells[index] for index in found.values())
        if any(" deg " in cell for cell in given):
            raise InputError(f"{line.where}: give decimal degrees. exiftool writes those with -n.")
        if not (given[0] or given[1]):
            continue
        row = [*line.numbers(given[: 2 + bool(given[2])]), math.nan][:3]
        for axis, (key, negative) in enumerate(_NEGATIVE.items()):
            title = "" if (index := found[key]) is None else titles[index]
            if named.get(f"{title}ref", "").lower().startswith(negative):
                row[axis] = -abs(row[axis])
            row[axis] *= _FOOT if title.endswith(("ft", "feet")) else 1
        rows.append((line, name, row))
    return rows


def lacks_header(line: Line) -> bool:
    words = line.words()
    return len(words) > 2 and is_number(words[-1]) and is_number(words[-2])


def _delimiter(header: Line) -> str:
    return max("\t;,", key=header.text.count)


def _titles(header: Line) -> list[str]:
    return [re.sub("[^a-z]", "", word.lower()) for word in header.cells(_delimiter(header))]


def _column(header: Line, titles: list[str], key: str) -> int | None:
    for pattern in _COLUMNS[key]:
        matches = [index for index, title in enumerate(titles) if title and re.fullmatch(pattern, title)]
        if len(matches) > 1 and key != "name":
            raise InputError(f"{header.where}: {len(matches)} columns could be the {key}. Keep one.")
        if matches:
            return matches[0]
    return None
